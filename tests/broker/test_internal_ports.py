"""The relay and gRPC ports serve only the shards of the same address."""

import json
import socket
import ssl

import trustme

from broker_tools import write_certificate
from harness import DEADLINE, wait_for

OURS, THEIRS = (f"{name}.default.shards.topicmesh.io" for name in ("prices", "orders"))


def test_a_broker_with_another_token_gets_no_session(start_broker):
    start_broker(0, "ours")
    _, log = start_broker(1, "theirs")
    wait_for("the refusal", lambda: "does not carry this address's token" in log())


def test_a_peer_of_another_release_is_named_in_the_log(start_broker, cluster, tmp_path):
    # Like a broker from before views, the subscription service has gRPC and no `Meet`.
    stranger = json.loads((cluster.data_dir / "run/registry.json").read_text())
    (tmp_path / "shard-0.json").write_text(json.dumps({**stranger, "relay": "", "http": ""}))
    _, log = start_broker(1, "ours")
    wait_for("the error", lambda: "start them on the same release" in log())


def test_the_relay_port_wants_this_addresss_certificate(start_broker, tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert(OURS)
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    write_certificate(certificate, tmp_path)
    ports, log = start_broker(0, "ours", f"--tls-dir={tmp_path}")

    def is_greeted(certificate):
        context = ssl.create_default_context()
        authority.configure_trust(context)
        if certificate:
            certificate.configure_cert(context)
        with socket.create_connection(ports["relay"].split(":"), DEADLINE) as plain:
            try:
                with context.wrap_socket(plain, server_hostname=OURS) as secure:
                    secure.sendall(b"AMQP\x00\x00\x09\x01")
                    return secure.recv(1) == b"\x01"
            except (ssl.SSLError, ConnectionError):
                return False

    assert is_greeted(certificate)
    for stranger in (None, authority.issue_cert(THEIRS), trustme.CA().issue_cert(OURS)):
        assert not is_greeted(stranger)
    wait_for("the reason", lambda: f"the certificate is not for {OURS}" in log())
