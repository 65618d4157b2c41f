"""The relay and gRPC ports serve only the shards of the same address."""

import contextlib
import json
import socket
import ssl

import pytest
import trustme

from harness import BINARY, DEADLINE, spawn, wait_for

ADDRESS = {
    "apiVersion": "topicmesh.io/v1alpha1",
    "kind": "MulticastAddress",
    "metadata": {"name": "prices"},
    "spec": {},
}
OURS, THEIRS = (f"{name}.default.shards.topicmesh.io" for name in ("prices", "orders"))


@pytest.fixture
def start_broker(tmp_path):
    """Runs a lone broker. Gives its ports, and a way to read its log."""

    def start(ordinal, token, *flags):
        home = tmp_path / str(ordinal)
        home.mkdir()
        (home / "token").write_text(token)
        (home / "users.json").write_text('{"version": 1, "users": []}')
        command = [BINARY, "run", "broker", f"--address={json.dumps(ADDRESS)}", *flags]
        command += [f"--ordinal={ordinal}", f"--data-dir={home}/data", f"--secrets-dir={home}"]
        command += [f"--{port}=127.0.0.1:0" for port in ("amqp", "relay", "grpc", "http")]
        with open(home / "log", "wb") as log:
            process = stack.enter_context(spawn([*command, f"--run-dir={tmp_path}"], stderr=log))
        stack.callback(process.kill)
        ports = tmp_path / f"shard-{ordinal}.json"
        wait_for("the broker", ports.exists)
        return json.loads(ports.read_text()), (home / "log").read_text

    with contextlib.ExitStack() as stack:
        yield start


def test_a_broker_with_another_token_gets_no_session(start_broker):
    start_broker(0, "ours")
    _, log = start_broker(1, "theirs")
    wait_for("the refusal", lambda: "does not carry this address's token" in log())


def test_the_relay_port_wants_this_addresss_certificate(start_broker, tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert(OURS)
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    certificate.private_key_pem.write_to_path(tmp_path / "tls.key")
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
