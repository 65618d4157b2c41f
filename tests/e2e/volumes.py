"""Copies of volumes, in place of the snapshots that tests/testcluster lacks."""

import json

from kube import eventually, run


def _directory(namespace, claim):
    def volume():
        return namespace.get("persistentvolumeclaims", claim)["spec"].get("volumeName")

    path = f"/api/v1/persistentvolumes/{eventually(f'a volume for {claim}', volume)}"
    return json.loads(namespace.kube.request("GET", path))["spec"]["local"]["path"]


def save(namespace, claim, backups):
    run("cp", "--archive", _directory(namespace, claim), backups / claim)


def discard(namespace, claim):
    namespace.delete("persistentvolumeclaims", claim)
    eventually(f"{claim} to go", lambda: not namespace.get("persistentvolumeclaims", claim))


def restore(namespace, claim, backups):
    metadata = {"name": claim, "labels": {"topicmesh.io/address": "prices"}}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
    path = namespace.path("persistentvolumeclaims")
    namespace.kube.request("POST", path, {"metadata": metadata, "spec": spec})
    run("cp", "--archive", "--no-target-directory", backups / claim, _directory(namespace, claim))
