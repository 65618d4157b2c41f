"""Certificates, users, and the walls between addresses."""

import contextlib
import json
import os
import socket
import ssl
import subprocess
import urllib.error

import h2.connection
import h2.events
import pika
import pytest
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker

from address import Address, basic, http_get, publish, subscribe, take
from kube import IS_OWN, Refused, eventually, run
from load import under_load

PERMISSION_DENIED = "7"
# The second field of a WatchRequest.
FORMAT_2 = bytes([2 << 3, 2])


def as_a_shard_of(address, directory):
    """A TLS client with the certificate that the address's shards have."""
    secret, pem = address.secret("internal"), directory / f"{address.name}.pem"
    pem.write_text(secret["shard.crt"] + secret["shard.key"])
    context = ssl.create_default_context(cadata=secret["ca.crt"])
    context.load_cert_chain(pem)
    return context


def self_signed(directory, names):
    """Writes tls.key and tls.crt, and gives the latter."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop"
    extensions = ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
    files = ["-keyout", directory / "tls.key", "-out", directory / "tls.crt"]
    run(*command.split(), *extensions, *files)
    return (directory / "tls.crt").read_text()


def field(number, value):
    """A protobuf field of fewer than 128 bytes."""
    return bytes([number << 3 | 2, len(value)]) + value


def grpc_status(target, context, server_name, method, message):
    """The status of a call that fails at once, or "0" if the server takes it."""
    client = h2.connection.H2Connection()
    client.initiate_connection()
    head = {":method": "POST", ":scheme": "http", ":authority": server_name, ":path": method}
    client.send_headers(1, [*head.items(), ("content-type", "application/grpc")])
    client.send_data(1, len(message).to_bytes(5) + message, end_stream=True)
    with context.wrap_socket(
        socket.create_connection(target, 30), server_hostname=server_name
    ) as s:
        s.sendall(client.data_to_send())
        while data := s.recv(65536):
            for event in client.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived):
                    return dict(event.headers).get(b"grpc-status", b"0").decode()
    raise ConnectionResetError


def test_a_shard_of_one_address_has_no_way_into_another(prices, installation, tmp_path):
    namespace = prices.namespace
    other = Address(namespace, "other").apply(shards=0).wait("Parked")
    own, foreign = as_a_shard_of(prices, tmp_path), as_a_shard_of(other, tmp_path)
    anonymous = ssl.create_default_context(cadata=prices.secret()["ca.crt"])
    shard_name = f"prices.{namespace.name}.shards.topicmesh.io"

    def registry(context, method):
        target = installation.namespace.reach(installation.pod_names("registry")[0], 5674)
        name = f"topicmesh-registry.{installation.namespace.name}.svc"
        request = field(1, field(1, namespace.name.encode()) + field(2, b"prices"))
        request += FORMAT_2 if method == "Watch" else b""
        return grpc_status(target, context, name, f"/topicmesh.v1.Registry/{method}", request)

    def relay(context):
        login = pika.PlainCredentials("forwarder", prices.secret("internal")["token"])
        tls = pika.SSLOptions(context, shard_name)
        options = pika.ConnectionParameters(*prices.reach(0, 5673), "/", login, ssl_options=tls)
        pika.BlockingConnection(options).close()

    with under_load(prices):
        assert registry(own, "Watch") == "0"
        for method in "Watch", "SwapViews", "Mirror", "Remove", "Report":
            assert registry(foreign, method) == PERMISSION_DENIED
        session = shard_name, "/topicmesh.peer.Shard/Meet", b""
        assert grpc_status(prices.reach(0, 5674), foreign, *session) == PERMISSION_DENIED
        relay(own)
        for context in foreign, anonymous:
            with pytest.raises((AMQPConnectionError, OSError)):
                relay(context)
        with pytest.raises(OSError):
            registry(anonymous, "Watch")


def test_passwords_and_rights_change_without_a_restart_and_never_show(prices, installation):
    def may(action, password):
        with (
            contextlib.suppress(AMQPConnectionError, ChannelClosedByBroker),
            prices.channel(1, ("ada", password)) as channel,
        ):
            action(channel)
            return True
        return False

    def send(channel):
        publish(channel, "oil", ["1"])

    def listen(channel):
        subscribe(channel, "ada.inbox", "#")

    namespace, before = prices.namespace, prices.incarnations()
    ada = {"name": "ada", "passwordSecretRef": {"name": "ada"}, "publish": ["pri*"]}
    with under_load(prices):
        prices.change(users=[ada]).wait("SecretNotUsable", "until the Secret ada exists")
        namespace.set_secret("ada", {"password": "first-secret"})
        eventually("the user", lambda: may(send, "first-secret"))
        assert not may(send, "wrong-secret") and not may(listen, "first-secret")

        prices.change(users=[{**ada, "publish": [], "subscribe": ["ada.*"]}])
        namespace.set_secret("ada", {"password": "second-secret"})
        eventually("the change", lambda: may(listen, "second-secret"))
        assert not may(listen, "first-secret") and not may(send, "second-secret")
    assert prices.incarnations() == before

    assert prices.admin(1, "/connections")
    assert http_get(prices.reach(1, 8080), "/api/v1/status", basic("ada", "second-secret"))
    with pytest.raises(urllib.error.HTTPError, match="401"):
        http_get(prices.reach(1, 8080), "/api/v1/connections")
    with pytest.raises(urllib.error.HTTPError, match="403"):
        prices.admin(1, "/connections", ("ada", "second-secret"))

    shown = [prices.get(), prices.pods(), namespace.list("events"), namespace.logs()]
    shown = json.dumps([*shown, installation.namespace.logs()])
    secrets = [prices.secret()["password"], prices.secret("internal")["token"], "PRIVATE KEY"]
    secrets += ["first-secret", "second-secret", "wrong-secret"]
    assert [secret for secret in secrets if secret in shown] == []


def test_a_network_policy_comes_and_goes_with_its_field(prices):
    """The test cluster enforces no policy, so this shows only what Kubernetes is told."""
    clients = [{"podSelector": {"matchLabels": {"app": "shop"}}}]
    prices.change(networkPolicy={"clients": clients}).wait()
    rules = prices.namespace.get("networkpolicies", "prices")["spec"]["ingress"]
    sources = {port["port"]: rule["from"] for rule in rules for port in rule["ports"]}
    assert sources[5671] == sources[5672] == clients
    assert sources[8080] == sources[8443] == [{"podSelector": {}}]
    shards = prices.namespace.get("statefulsets", "prices")["spec"]["selector"]
    assert sources[5673] == [{"podSelector": shards}]
    prices.change(networkPolicy=None).wait()
    assert not prices.namespace.list("networkpolicies")


def test_clients_get_tls_from_the_operator_or_the_user_and_plaintext_can_go(namespace, tmp_path):
    def works(ca):
        with contextlib.suppress(ssl.SSLError), prices.channel(0, ca=ca) as channel:
            subscribe(channel, "secure", "#")
            publish(channel, "oil", ["1"])
            return take(channel, "secure", 1) == ["1"]

    prices = Address(namespace).apply(tls={"allowPlaintext": False}).wait()
    issued, before = prices.secret()["ca.crt"], prices.incarnations()
    assert prices.secret()["uri"].startswith("amqps://") and works(issued)
    assert [port["port"] for port in namespace.get("services", "prices")["spec"]["ports"]] == [
        5671,
        15671,
    ]
    with pytest.raises(AMQPConnectionError):
        pika.BlockingConnection(pika.URLParameters(prices.url(0)))
    assert prices.admin(0, "/status")["shards"] and "<html" in prices.console_page()

    key, certificate = tmp_path / "tls.key", tmp_path / "tls.crt"
    own = self_signed(tmp_path, f"DNS:{prices.host(0)}" + ("" if IS_OWN else ",IP:127.0.0.1"))
    namespace.set_secret("own", {"tls.key": key.read_text(), "tls.crt": own, "ca.crt": own})
    prices.change(tls={"secretName": "own"})
    eventually("the user's certificate", lambda: works(own))
    assert prices.secret()["ca.crt"] == own and not works(issued)
    with under_load(prices, [0], ca_file=certificate):
        assert prices.admin(0, "/status")["shards"] and "<html" in prices.console_page()
        assert prices.incarnations() == before


@pytest.mark.own_cluster
def test_without_plaintext_no_port_takes_a_password_from_the_pod_network(namespace):
    prices = Address(namespace).apply(tls={"allowPlaintext": False}).wait()
    login = basic("admin", prices.secret()["password"])
    for path in "/", "/api/v1/status":
        with pytest.raises(urllib.error.HTTPError, match="403"):
            http_get(prices.reach(0, 8080), path, login)
    assert prices.metric(0, "ready") == 1 and prices.answers(0, "/readyz")


def test_the_command_line_checks_the_shards_certificate(prices, tmp_path):
    namespace, ours = prices.namespace, prices.secret()["ca.crt"]
    assert "serving" in run(*prices.command("status"))
    with prices.paused():
        namespace.set_secret("prices-credentials", {"ca.crt": self_signed(tmp_path, "DNS:a")})
        with pytest.raises(Refused, match="invalid peer certificate"):
            run(*prices.command("status"))
    eventually("the repair", lambda: prices.secret()["ca.crt"] == ours)


def test_the_command_line_needs_no_right_to_secrets_with_a_login_of_its_own(prices, tmp_path):
    namespace = prices.namespace
    rights = "--verb=get,list,create", "--resource=pods,pods/portforward"
    namespace.kubectl("create", "role", "forwarding", *rights)
    namespace.kubectl("create", "rolebinding", "forwarding", "--role=forwarding", "--user=ada")
    config = json.loads(namespace.kubectl("config", "view", "--minify", "--flatten", "-o=json"))
    config["users"][0]["user"]["as"] = "ada"
    (tmp_path / "config").write_text(json.dumps(config))
    command = prices.command("status", "--kubeconfig", tmp_path / "config")

    with pytest.raises(Refused, match="use --user and TOPICMESH_PASSWORD"):
        run(*command)
    environment = os.environ | {"TOPICMESH_PASSWORD": prices.secret()["password"]}
    assert b"serving" in subprocess.check_output([*command, "--user=admin"], env=environment)
