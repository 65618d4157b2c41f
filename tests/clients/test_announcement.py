"""What the server calls itself, as the clients that act on it read it."""

import subprocess

import kombu

from harness import BINARY


def test_the_server_has_a_version_of_rabbitmq_and_its_own_beside_it(cluster):
    with kombu.Connection(cluster.urls[0]) as connection:
        properties = connection.connection.server_properties
        # Only then does Celery ask for a prefetch that it can raise later.
        assert not connection.qos_semantics_matches_spec
    # NServiceBus parses it as numbers, and refuses less.
    assert tuple(map(int, properties["version"].split("."))) >= (3, 10, 0)
    own = subprocess.run([BINARY, "--version"], capture_output=True, text=True, check=True).stdout
    assert own.split() == [properties["implementation"], properties["implementation_version"]]
