"""Short ways to call a broker's HTTP port, and to give an address users and certificates."""

import base64
import http.client
import json
from urllib.parse import urlencode, urlsplit

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import DEADLINE, secret, wait_for


def basic(user, password=None):
    """In these tests a password is the user's name, unless it is given."""
    return "Basic " + base64.b64encode(f"{user}:{password or user}".encode()).decode()


def send(base, method, path, body=None, headers=None):
    """(status, headers, body)"""
    connection = http.client.HTTPConnection(urlsplit(base).netloc, timeout=DEADLINE)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.headers, response.read()
    finally:
        connection.close()


class Api:
    """One shard's admin routes, as one user."""

    def __init__(self, cluster, shard=0, authorization=None):
        self.base = cluster.http(shard)
        self.authorization = authorization or basic("guest")

    def call(self, method, path, fields=None, headers=None):
        """(status, reply)"""
        headers = {"Authorization": self.authorization, **(headers or {})}
        if method == "GET":
            path, body = f"{path}?{urlencode(fields or {})}", None
        else:
            body = json.dumps(fields or {})
            headers.setdefault("Content-Type", "application/json")
        status, _, reply = send(self.base, method, "/api/v1" + path, body, headers)
        return status, json.loads(reply)

    def get(self, path, **fields):
        return self._succeed("GET", path, fields)

    def post(self, path, **fields):
        return self._succeed("POST", path, fields)

    def all(self, path, **fields):
        """The items of every page."""
        page = self.get(path, **fields)
        items = page["items"]
        while page["next"] is not None:
            page = self.get(path, **fields, after=page["next"])
            items += page["items"]
        return items

    def wait_queue(self, queue, **expected):
        """A queue's figures reach the other shards with its next checkpoint."""

        def attempt():
            shown = self.get("/subscriptions/show", queue=queue)
            return expected.items() <= shown.items() and shown

        return wait_for(f"{queue} to have {expected}", attempt)

    def _succeed(self, method, path, fields):
        status, reply = self.call(method, path, fields)
        assert status == 200, reply
        return reply


def metrics(cluster, shard):
    """Each sample's value by (name, label values...), without the prefix."""
    families = text_string_to_metric_families(cluster.get(shard, "/metrics"))
    return {
        (sample.name.removeprefix("topicmesh_broker_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def with_users(spec, **rights):
    """The arguments for a cluster with more users: `with_users({}, ann={"admin": ["*"]})`."""
    users = [
        {"name": name, "passwordSecretRef": {"name": "passwords", "key": name}, **theirs}
        for name, theirs in rights.items()
    ]
    passwords = secret("passwords", **{name: name for name in rights})
    return {"spec": {**spec, "users": users}, "documents": [passwords]}


def write_certificate(certificate, directory):
    """Saves one of `trustme`'s as a broker expects it."""
    certificate.private_key_pem.write_to_path(directory / "tls.key")
    certificate.cert_chain_pems[0].write_to_path(directory / "tls.crt")


def edit_users(cluster, edit):
    """Lets `edit` change the users, by name, and swaps the file in as Kubernetes does."""
    path = cluster.data_dir / "secrets/users.json"
    content = json.loads(path.read_text())
    users = {user["name"]: user for user in content["users"]}
    edit(users)
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps({**content, "users": list(users.values())}))
    draft.replace(path)
