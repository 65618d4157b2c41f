"""The admin routes over TLS, and what is left of the plain port once plaintext is off."""

import contextlib
import http.client
import ssl

import pytest
import trustme

from broker_tools import basic, write_certificate
from harness import DEADLINE, wait_for

# Still loopback, but to the broker it is another pod.
ELSEWHERE, OWN_POD = "127.0.0.6", "127.0.0.1"


@pytest.fixture
def start(start_broker, cluster, tmp_path):
    """Runs a broker with these ports, and gives a way to get the status of a request to it."""
    authority = trustme.CA()
    write_certificate(authority.issue_cert("127.0.0.1"), tmp_path)
    context = ssl.create_default_context()
    authority.configure_trust(context)
    guest = (cluster.data_dir / "secrets/users.json").read_text()

    def start(*wanted):
        ports, _ = start_broker(0, "t", f"--client-tls-dir={tmp_path}", ports=wanted, users=guest)

        def status(scheme, path, source=ELSEWHERE, password="guest"):
            options = {"timeout": DEADLINE, "source_address": (source, 0)}
            if scheme == "https":
                connection = http.client.HTTPSConnection(ports[scheme], context=context, **options)
            else:
                connection = http.client.HTTPConnection(ports[scheme], **options)
            with contextlib.closing(connection):
                connection.request("GET", path, headers={"Authorization": basic("guest", password)})
                return connection.getresponse().status

        wait_for("the shard", lambda: status("http", "/metrics") == 200)
        return status

    return start


def test_both_ports_take_logins_while_plaintext_is_allowed(start):
    status = start("amqp", "amqps", "https")
    assert status("https", "/metrics") == 404, "a LoadBalancer leads to this port"
    for scheme in "http", "https":
        for path in "/", "/api/v1/subscriptions", "/api/overview":
            assert status(scheme, path) == 200
        assert status(scheme, "/api/v1/subscriptions", password="wrong") == 401


def test_without_plaintext_the_network_gets_only_probes_and_metrics_in_the_clear(start):
    status = start("amqps", "https")
    for path in "/", "/api/v1/subscriptions":
        assert status("http", path) == status("http", path, password="wrong") == 403
        assert status("https", path) == status("http", path, source=OWN_POD) == 200
    assert status("http", "/livez") == 200
    assert status("http", "/readyz") == status("https", "/readyz")


def test_a_broker_that_has_no_https_port_keeps_its_admin_routes(start):
    assert start("amqps")("http", "/api/v1/subscriptions") == 200
