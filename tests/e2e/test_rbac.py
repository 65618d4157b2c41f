"""What the API server lets each component do. The other tests show that it is enough."""

import json

import pytest

from address import Address
from kube import Refused

READ = "get list watch"
# Server-side apply is a patch, which needs `create` as well for an object that is not there yet.
APPLY = f"{READ} create patch"

OPERATOR = {
    "multicastaddresses.topicmesh.io": READ,
    "multicastaddresses/status.topicmesh.io": "patch",
    "secrets": APPLY,
    "services": APPLY,
    "serviceaccounts": APPLY,
    "roles.rbac.authorization.k8s.io": APPLY,
    "rolebindings.rbac.authorization.k8s.io": APPLY,
    "poddisruptionbudgets.policy": APPLY,
    "statefulsets.apps": f"{APPLY} delete",  # Replaced when its volumes grow.
    "networkpolicies.networking.k8s.io": f"{APPLY} delete",  # Goes with its field.
    "pods": "list watch patch delete",  # Refreshing their Secrets, and rolling.
    "persistentvolumeclaims": f"{READ} patch delete",  # Growing, and scaling down.
    "events.events.k8s.io": "create patch",
    "events": "list",  # Why a pod was refused.
    "nodes": "get",  # Why a shard is away.
    "namespaces": "get",  # Which group OpenShift has given out.
}
ELECTION = {
    "leases.coordination.k8s.io": "create",
    "leases.coordination.k8s.io topicmesh-operator": "get update",
}
REGISTRY = {
    "durablesubscriptions.topicmesh.io": f"{READ} create patch delete",
    "durablesubscriptions/status.topicmesh.io": "patch",
    "multicastaddresses.topicmesh.io": READ,
    "multicastaddresses/status.topicmesh.io": "patch",
    "namespaces": "get",
    "customresourcedefinitions.apiextensions.k8s.io multicastaddresses.topicmesh.io": "get",
    "customresourcedefinitions.apiextensions.k8s.io durablesubscriptions.topicmesh.io": "get",
    "events.events.k8s.io": "create patch",
}
SHARD = {"pods": "list watch", "persistentvolumeclaims data-prices-0": "get"}


def as_account(home, name):
    return f"--as=system:serviceaccount:{home.name}:{name}"


def rights(home, account, within):
    """Each (what, verb) that an account of `home` has in a namespace, beyond any account's."""

    def granted(name):
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
        review["spec"] = {"namespace": within.name}
        command = "create", "--filename=-", "--validate=false", "--output=json"
        reply = home.kubectl(*command, as_account(home, name), stdin=json.dumps(review))
        status = json.loads(reply)["status"]
        urls = status["nonResourceRules"]
        return {(url, v) for r in urls for url in r["nonResourceURLs"] for v in r["verbs"]} | {
            (f"{resource}.{group}".rstrip(".") + f" {named}".rstrip(), verb)
            for rule in status["resourceRules"]
            for group in rule["apiGroups"]
            for resource in rule["resources"]
            for named in rule.get("resourceNames", [""])
            for verb in rule["verbs"]
        }

    return granted(account) - granted("nobody")


def pairs(table):
    return {(what, verb) for what, verbs in table.items() for verb in verbs.split()}


def test_each_component_has_the_rights_that_it_uses_and_no_other(namespace, installation):
    Address(namespace).apply(shards=0).wait("Parked")
    system = installation.namespace
    for home, account, at_home, elsewhere in [
        (system, "topicmesh-operator", OPERATOR | ELECTION, OPERATOR),
        (system, "topicmesh-registry", REGISTRY, REGISTRY),
        (namespace, "prices-shard", SHARD, {}),
    ]:
        other = namespace if home is system else system
        assert rights(home, account, home) == pairs(at_home), account
        assert rights(home, account, other) == pairs(elsewhere), account


def test_the_operator_cannot_hand_out_rights_that_it_lacks(namespace, installation):
    operator = as_account(installation.namespace, "topicmesh-operator")
    for attempt in [
        ("role", "more", "--verb=create", "--resource=pods/exec"),
        ("rolebinding", "more", "--clusterrole=admin", "--user=ada"),
    ]:
        with pytest.raises(Refused, match="not currently held"):
            namespace.kubectl("create", *attempt, operator)


def test_a_namespaces_usual_roles_cover_its_addresses(namespace):
    def may(role, verb, *what):
        try:
            return namespace.kubectl("auth", "can-i", verb, *what, f"--as={role}").strip() == "yes"
        except Refused:
            return False

    for role in "admin", "view":
        namespace.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    for kind in "multicastaddresses", "durablesubscriptions":
        assert [may(role, "list", kind) for role in ("admin", "view")] == [True, True]
        assert [may(role, "create", kind) for role in ("admin", "view")] == [True, False]
        assert not may("admin", "patch", kind, "--subresource=status")
    assert may("admin", "patch", "multicastaddresses", "--subresource=scale")
