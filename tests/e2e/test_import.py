"""What `topicmesh import` prints, applied as the guide says, and then changed."""

import json
from urllib.parse import urlsplit

import pytest

from address import Address, numbers, publish, take
from harness import BINARY
from kube import IS_OWN, Refused, condition, eventually, run
from management import Api

SHOP = {"vhost": "shop"}
DEFINITIONS = {
    "vhosts": [{"name": "shop"}],
    # RabbitMQ's guide to passwords gives this as the hash of test12.
    "users": [{"name": "ann", "password_hash": "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"}],
    "permissions": [{**SHOP, "user": "ann", "configure": ".*", "write": ".*", "read": ".*"}],
    "policies": [{**SHOP, "name": "cap", "pattern": "^Jobs", "definition": {"max-length": 3}}],
    "exchanges": [{**SHOP, "name": "events", "type": "topic"}],
    "queues": [{**SHOP, "name": "Jobs"}, {"vhost": "/", "name": "Jobs"}],
    "bindings": [
        {
            **SHOP,
            "source": "events",
            "destination": "Jobs",
            "destination_type": "queue",
            "routing_key": "#",
        }
    ],
}


def test_an_imported_estate_runs_and_follows_its_spec(namespace):
    manifests = run(BINARY, "import", "-", "--name", "prices", stdin=json.dumps(DEFINITIONS))
    namespace.kubectl("apply", "--server-side", "--filename=-", stdin=manifests)
    prices = Address(namespace).wait()
    namespace.kubectl(
        "wait", "--for=condition=Ready", "durablesubscriptions", "--all", "--timeout=2m"
    )
    with prices.channel(1, ("ann", "test12"), vhost="shop") as channel:
        publish(channel, "any", range(5), "events")
        assert take(channel, "Jobs", 3) == numbers(2, 5)
        channel.queue_declare("declared", durable=True)

    def resources():
        specs = {
            it["metadata"]["name"]: it["spec"] for it in namespace.list("durablesubscriptions")
        }
        return {(spec.get("virtualHost"), spec["queue"]): name for name, spec in specs.items()}

    eventually(
        "a mirror",
        lambda: set(resources()) == {(None, "Jobs"), ("shop", "Jobs"), ("shop", "declared")},
    )
    with pytest.raises(Refused, match="virtualHost"):
        namespace.patch(
            "durablesubscriptions", resources()[None, "Jobs"], {"spec": {"virtualHost": "shop"}}
        )

    secret = prices.secret()
    service = urlsplit(secret["httpUri"])
    host, port = (service.hostname, service.port) if IS_OWN else prices.reach(2, 8080)
    api = Api(f"http://{host}:{port}", service.username, service.password)
    assert api.get("queues/shop/Jobs")["policy"] == "cap"

    def applied():
        return condition(prices.get(), "DefinitionsApplied")

    eventually("the definitions", lambda: applied().get("status") == "True")
    before = prices.incarnations()
    prices.change(
        virtualHosts=["shop", "new"],
        policies=[{"name": "bad", "pattern": "", "definition": {"colour": 1}}],
    )
    eventually(
        "the refusal",
        lambda: "spec.policies[0]" in applied()["message"] and "colour" in applied()["message"],
    )
    assert api.get("policies") == [] and api.get("vhosts/new")["name"] == "new"
    assert prices.incarnations() == before
