"""An address under `topicmesh up`, for the tests that are written in Python."""

import base64
import contextlib
import ctypes
import json
import os
import signal
import subprocess
import time
import urllib.parse
import urllib.request
from pathlib import Path

DEFAULT_BINARY = Path(__file__).parent.parent / "target/debug/topicmesh"
BINARY = Path(os.environ.get("TOPICMESH_BIN", DEFAULT_BINARY)).absolute()
# Generous, since it matters only when something is broken or the machine is very busy.
DEADLINE = 60

_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)
_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(what, attempt, deadline=DEADLINE):
    """Calls `attempt` until it gives something true, and returns that."""
    give_up = time.monotonic() + deadline
    while not (result := attempt()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def spawn(command, **options):
    """A `Popen` that gets SIGTERM when the tests end, however they end."""
    return subprocess.Popen(
        command, preexec_fn=lambda: _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM), **options
    )


def secret(name, /, **passwords):
    """A Secret for a `Cluster`'s `documents`. A user's key in it is `password` by default."""
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name},
        "stringData": passwords,
    }


class Cluster:
    """Runs in `directory`, on loopback. `documents` are more resources for the manifest."""

    def __init__(self, directory, spec, *, name="prices", documents=(), flags=(), port=0):
        self.name = name
        self.spec = spec
        self.documents = list(documents)
        self.flags = ["--port", str(port), *flags]
        self.directory = Path(directory)
        self.data_dir = self.directory / "data"
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Starts on whatever data is there. The system picks new ports each time."""
        self.launch()
        self.wait_started()

    def launch(self):
        """As `start`, without waiting for the address to be ready."""
        address = {
            "apiVersion": "topicmesh.io/v1alpha1",
            "kind": "MulticastAddress",
            "metadata": {"name": self.name},
            "spec": self.spec,
        }
        manifest = self.directory / "manifest.yaml"
        manifest.write_text("".join(f"---\n{json.dumps(d)}\n" for d in [address, *self.documents]))
        (self.data_dir / "cluster.json").unlink(missing_ok=True)
        with open(self.directory / "up.log", "ab") as log:
            command = [BINARY, "up", manifest, "--data-dir", self.data_dir, *self.flags]
            self.process = spawn(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait_started(self):
        ready = self.data_dir / "cluster.json"
        wait_for("the address", lambda: ready.exists() or self.process.poll() is not None)
        assert self.process.poll() is None, f"`up` ended:\n{self.log()}"

    def stop(self):
        if self.process is None:
            return
        self.process.terminate()
        try:
            self.process.wait(DEADLINE)
        finally:
            self.process.kill()

    def crash(self):
        """Kills `up` and everything under it, in the same instant. `start` brings it back."""
        state = self.state()
        pids = [shard[role] for shard in state["shards"] for role in ("brokerPid", "forwarderPid")]
        pids = [self.process.pid, *filter(None, [*pids, state["registryPid"]])]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        for pid in reversed(pids):
            os.kill(pid, signal.SIGKILL)
        self.process.wait()
        wait_for("the processes to die", lambda: not any(map(_is_alive, pids)))

    def state(self):
        return json.loads((self.data_dir / "cluster.json").read_text())

    @property
    def urls(self):
        """Each shard's `amqp://guest:guest@host:port`."""
        return [shard["amqp"] for shard in self.state()["shards"]]

    def http(self, shard):
        """A broker's `http://host:port`."""
        return self.state()["shards"][shard]["http"]

    def get(self, shard, path):
        with _http.open(self.http(shard) + path, timeout=DEADLINE) as response:
            return response.read().decode()

    def api(self, shard, path, post=None, **query):
        """Calls an admin route as `guest`."""
        request = urllib.request.Request(
            f"{self.http(shard)}/api/v1{path}?{urllib.parse.urlencode(query)}",
            data=None if post is None else json.dumps(post).encode(),
            headers={
                "Authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}",
                "Content-Type": "application/json",
            },
        )
        with _http.open(request, timeout=DEADLINE) as response:
            return json.load(response)

    def subscription(self, queue, shard=0):
        """A queue's home, backlog and so on, as that shard sees them."""
        return self.api(shard, "/subscriptions/show", queue=queue)

    def command(self, *arguments):
        """The command line for an admin verb."""
        return [BINARY, *map(str, arguments), "--data-dir", self.data_dir]

    def run(self, *arguments, input="", status=0, **options):
        """Runs an admin verb, which must exit with `status`."""
        done = subprocess.run(
            self.command(*arguments),
            input=input,
            text=isinstance(input, str),
            capture_output=True,
            timeout=DEADLINE,
            **options,
        )
        assert done.returncode == status, done
        return done

    def ask(self, *arguments, **options):
        """What an admin verb prints with `-o json`."""
        return json.loads(self.run(*arguments, "-o", "json", **options).stdout)

    def pid(self, shard):
        """The broker's, or `None` while it is dead."""
        return self.state()["shards"][shard].get("brokerPid")

    def peak_heap_bytes(self, shard):
        """A broker's peak memory, less the program, which debug builds inflate."""
        lines = Path(f"/proc/{self.pid(shard)}/status").read_text().splitlines()
        fields = {line.split(":")[0]: line.split()[1:] for line in lines}
        return (int(fields["VmHWM"][0]) - int(fields["RssFile"][0])) << 10

    def kill(self, shard, number=signal.SIGKILL):
        """Ends a broker with a signal. It comes back, unless the flags have `--no-restart`."""
        old = self.pid(shard)
        os.kill(old, number)
        wait_for(f"`up` to notice shard {shard}", lambda: self.pid(shard) != old)

    def paused(self, shard):
        """Stops a broker's process for as long as the block lasts."""
        return _paused(self.pid(shard))

    def without_service(self):
        """Stops the subscription service for as long as the block lasts."""
        return _paused(self.state()["registryPid"])

    def wait_ready(self, shard):
        def is_ready():
            try:
                self.get(shard, "/readyz")
            except OSError:
                return False
            return True

        wait_for(f"shard {shard} to be ready", is_ready)

    def wait_view(self, members):
        """Waits until just `members` make up the view, and all of them serve."""

        def attempt():
            with contextlib.suppress(OSError):
                status = self.api(members[0], "/status")
                reports = {each["ordinal"]: each["report"] or {} for each in status["shards"]}
                serve = all(reports.get(member, {}).get("phase") == "serving" for member in members)
                return serve and status["view"]["members"] == members and status["view"]

        return wait_for(f"a view of {members}", attempt)

    def wait_backlog(self, queue, count):
        wait_for(f"a backlog of {count}", lambda: self.subscription(queue)["backlog"] == count)

    def log(self):
        return (self.directory / "up.log").read_text(errors="replace")


@contextlib.contextmanager
def _paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(f"process {pid} to stop", lambda: _state(pid) == "T")
        yield
    finally:
        # The block may have killed it.
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def _is_alive(pid):
    return _state(pid) not in ("Z", None)


def _state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return None
