"""A MulticastAddress, as its users and its administrators see it."""

import base64
import contextlib
import http.client
import json
import socket
import ssl
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pika
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError, ProbableAuthenticationError

from harness import BINARY, spawn
from kube import condition, containers, eventually, is_ready

_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_SIGKILL_EXIT = 137
_REFUSALS = ProbableAuthenticationError, ssl.SSLCertVerificationError


def http_get(target, path, headers=None):
    request = urllib.request.Request("http://{}:{}".format(*target) + path, headers=headers or {})
    with _http.open(request, timeout=10) as reply:
        return reply.read().decode()


def https_get(target, host, ca, path, headers):
    """`target` may be a tunnel, so the name that the certificate must have is given apart."""
    context = ssl.create_default_context(cadata=ca)
    with contextlib.closing(http.client.HTTPConnection(host)) as connection:
        plain = socket.create_connection(target, timeout=10)
        connection.sock = context.wrap_socket(plain, server_hostname=host)
        connection.request("GET", path, headers=headers)
        reply = connection.getresponse()
        if reply.status != 200:
            raise urllib.error.HTTPError(path, reply.status, reply.reason, reply.headers, None)
        return reply.read().decode()


def basic(user, password):
    return {"Authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"}


def series(page):
    """The samples of a /metrics page, by name and labels."""
    lines = (line.rsplit(" ", 1) for line in page.splitlines() if not line.startswith("#"))
    return {name: float(value) for name, value in lines}


def subscribe(channel, queue, key, exchange="prices", **arguments):
    channel.queue_declare(queue, durable=True, arguments=arguments)
    channel.queue_bind(queue, exchange, key)


def publish(channel, key, bodies, exchange="prices", **headers):
    properties = pika.BasicProperties(delivery_mode=2, headers=headers)
    for body in bodies:
        channel.basic_publish(exchange, key, str(body).encode(), properties)


def take(channel, queue, count):
    """Consumes and acks this many messages, and returns their bodies."""
    bodies = []
    channel.basic_qos(prefetch_count=count)
    for method, _, body in channel.consume(queue, inactivity_timeout=60):
        assert method, f"only {len(bodies)} of {count} messages came from {queue}"
        bodies.append(body.decode())
        if len(bodies) == count:
            channel.basic_ack(method.delivery_tag, multiple=True)
            channel.cancel()
            return bodies
    raise AssertionError(f"the broker cancelled the consumer of {queue}")


def numbers(start, end):
    return [str(number) for number in range(start, end)]


class Address:
    def __init__(self, namespace, name="prices"):
        self.namespace = namespace
        self.name = name
        self.selector = f"topicmesh.io/address={name}"

    def apply(self, **spec):
        self.namespace.apply("MulticastAddress", self.name, spec)
        return self

    def change(self, **spec):
        self.namespace.patch("multicastaddresses", self.name, {"spec": spec})
        return self

    def annotate(self, name, value):
        patch = {"metadata": {"annotations": {name: value}}}
        self.namespace.patch("multicastaddresses", self.name, patch)

    def scale(self, shards):
        self.namespace.kubectl("scale", f"multicastaddress/{self.name}", f"--replicas={shards}")
        return self

    def get(self):
        return self.namespace.get("multicastaddresses", self.name)

    def wait(self, reason="Ready", saying=""):
        self.await_condition(reason, saying)
        if reason == "Ready":
            # DNS and tunnels follow a new pod a moment after it is ready.
            for shard in range(self.get()["spec"]["shards"]):
                eventually(f"the way to shard {shard}", lambda s=shard: self.answers(s, "/livez"))
        return self

    def await_condition(self, reason, saying=""):
        """Waits for the Ready condition of the current spec to have this reason and text."""

        def is_so():
            address = self.get()
            ready = condition(address)
            is_current = ready.get("observedGeneration") == address["metadata"]["generation"]
            return is_current and ready["reason"] == reason and saying in ready["message"]

        eventually(f"{self.name} to be {reason} {saying}", is_so)

    def view(self):
        return self.get().get("status", {}).get("membership", {}).get("active")

    def volumes(self):
        """The members of the view, by shard."""
        members = self.get()["status"]["membership"]["members"]
        return {member["ordinal"]: member["volume"] for member in members}

    def await_members(self, shards):
        eventually(f"a view of {shards}", lambda: set(self.volumes()) == set(shards))
        return self

    def pods(self):
        return self.namespace.list("pods", self.selector)

    def pod(self, shard):
        return self.namespace.get("pods", f"{self.name}-{shard}")

    def claims(self):
        return self.namespace.names("persistentvolumeclaims", self.selector)

    def incarnations(self):
        """Changes when a pod is replaced or a container restarts."""
        return {status.get("containerID") for pod in self.pods() for status in containers(pod)}

    @contextlib.contextmanager
    def replacing(self, shard):
        """Deletes a pod, and at the end waits for its successor."""
        old = self.pod(shard)["metadata"]
        self.namespace.delete("pods", old["name"])
        yield
        eventually(
            f"a new {old['name']}",
            lambda: is_ready(pod := self.pod(shard)) and pod["metadata"]["uid"] != old["uid"],
        )
        self.wait()

    @contextlib.contextmanager
    def paused(self):
        self.annotate("topicmesh.io/paused", "true")
        try:
            yield self.wait("Paused")
        finally:
            self.annotate("topicmesh.io/paused", None)

    def assert_no_crash(self):
        for pod in self.pods():
            for status in containers(pod):
                ended = status.get("lastState", {}).get("terminated")
                assert not ended or ended["exitCode"] == _SIGKILL_EXIT, ended

    def secret(self, suffix="credentials"):
        data = self.namespace.get("secrets", f"{self.name}-{suffix}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def host(self, shard):
        return f"{self.name}-{shard}.{self.name}-peers.{self.namespace.name}.svc.cluster.local"

    def reach(self, shard, port):
        return self.namespace.reach(f"{self.name}-{shard}", port, self.host(shard))

    def url(self, shard, scheme="amqp"):
        host, port = self.reach(shard, 5672 if scheme == "amqp" else 5671)
        return f"{scheme}://admin:{self.secret()['password']}@{host}:{port}"

    @contextlib.contextmanager
    def channel(self, shard, login=None, ca=None, vhost="/"):
        """A channel with confirms. It has TLS if it is given a CA."""
        tls = ca and pika.SSLOptions(ssl.create_default_context(cadata=ca), self.host(shard))
        credentials = pika.PlainCredentials(*(login or ("admin", self.secret()["password"])))

        def connect():
            host, port = self.reach(shard, 5671 if tls else 5672)
            options = pika.ConnectionParameters(host, port, vhost, credentials, ssl_options=tls)
            try:
                return pika.BlockingConnection(options)
            except _REFUSALS:
                raise
            except (OSError, AMQPError, AMQPConnectorException):
                return None  # DNS and tunnels follow a new pod a moment after it is ready.

        with eventually(f"a connection to shard {shard}", connect) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            yield channel

    def admin(self, shard, path, login=None):
        secret = self.secret()
        headers = basic(*(login or ("admin", secret["password"])))
        where = self.reach(shard, 8443), self.host(shard), secret["ca.crt"]
        return json.loads(https_get(*where, f"/api/v1{path}", headers))

    def command(self, *arguments):
        """The command line for an admin verb."""
        where = "--context", self.namespace.kube.context, "--namespace", self.namespace.name
        return [BINARY, *arguments, *where, "--address", self.name]

    def console_page(self):
        """What a browser gets from the link that `topicmesh console` prints."""
        with spawn(self.command("console", "--no-open"), stdout=subprocess.PIPE) as console:
            try:
                link = urllib.parse.urlsplit(console.stdout.readline().decode())
                assert (link.scheme, link.hostname) == ("http", "127.0.0.1")
                return http_get((link.hostname, link.port), "/")
            finally:
                console.terminate()

    def metric(self, shard, name):
        """One of a broker's series, or `None` while the broker or the series is not there."""
        with contextlib.suppress(OSError):
            page = http_get(self.reach(shard, 8080), "/metrics")
            return series(page).get(f"topicmesh_broker_{name}")

    def answers(self, shard, probe):
        with contextlib.suppress(OSError):
            http_get(self.reach(shard, 8080), probe)
            return True
        return False

    def subscription(self, queue):
        every = self.namespace.list("durablesubscriptions")
        return next((each for each in every if each["spec"].get("queue") == queue), None)

    def home(self, queue):
        def home():
            return (self.subscription(queue) or {}).get("status", {}).get("home")

        return int(eventually(f"the home of {queue}", home).rpartition("-")[2])
