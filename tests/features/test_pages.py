"""Runs what the README and the feature pages show, block by block, as a reader would.

A comment on the line before a block changes what happens to it:

- `<!-- tested by: FILE -->`: not run, since it needs a build, a cluster or a person.
- `<!-- output -->`: what the block before it must print, but for ids, ages and spacing.
"""

import contextlib
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness import BINARY, DEADLINE, spawn, wait_for

ROOT = Path(__file__).parents[2]
FEATURES = ["cli", "last-values", "groups", "dead-letters", "virtual-hosts", "management-api"]
FEATURES += ["delays", "deduplication", "replay", "backup"]
PAGES = ["README.md", *(f"docs/{page}.md" for page in FEATURES)]
BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
UP = re.compile(r"^(topicmesh up .*)$", re.MULTILINE)
FIRST_PORTS = {"amqp": 5672, "http": 15672}


class Reader:
    """A directory with the examples in it, and at most one address running there."""

    def __init__(self, directory):
        self.directory = directory
        self.up = None
        self.ports = {}
        path = [BINARY.parent, Path(sys.executable).parent, os.environ["PATH"]]
        self.environment = {"PATH": os.pathsep.join(map(str, path)), "KUBECONFIG": "/nonexistent"}
        for name in ["examples", "deploy"]:
            (directory / name).symlink_to(ROOT / name)

    def shell(self, block):
        printed = ""
        for index, part in enumerate(UP.split(block)):
            if index % 2:
                self.start(shlex.split(part)[1:])
            else:
                printed += self.run(["bash", "-e", "-o", "pipefail", "-c"], part)
        return printed

    def run(self, program, text):
        # The ports that the page names may be somebody else's on this machine.
        text = re.sub(r"\b\d+\b", lambda it: str(self.ports.get(it[0], it[0])), text)
        done = subprocess.run(
            [*program, text],
            cwd=self.directory,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=3 * DEADLINE,
        )
        assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def start(self, arguments):
        self.close()
        data_dir = dict(itertools.pairwise(arguments)).get("--data-dir", ".topicmesh")
        ready = self.directory / data_dir / "cluster.json"
        self.up = spawn([BINARY, *arguments, "--port", "0"], cwd=self.directory)
        wait_for("the address", lambda: ready.exists() or self.up.poll() is not None)
        assert ready.exists(), f"`up` refused {arguments}"
        self.ports = {
            str(first + ordinal): urlsplit(shard[kind]).port
            for ordinal, shard in enumerate(json.loads(ready.read_text())["shards"])
            for kind, first in FIRST_PORTS.items()
        }

    def close(self):
        if self.up:
            self.up.terminate()
            self.up.wait(DEADLINE)


def comparable(text):
    return re.sub(r"\b[0-9a-f]{16}-\d+\b|\b\d+s\b", "*", text).split()


@pytest.mark.parametrize("page", PAGES)
def test_the_page_works_as_written(page, tmp_path):
    printed = None
    with contextlib.closing(Reader(tmp_path)) as reader:
        if page != "README.md":
            # What the README has left behind by the time that somebody gets here.
            reader.start(["up", "deploy/examples/prices.yaml"])
            reader.close()
        for comment, language, block in BLOCK.findall((ROOT / page).read_text()):
            if comment.startswith("tested by: "):
                assert (ROOT / comment.removeprefix("tested by: ")).exists()
            elif comment == "output":
                assert comparable(printed) == comparable(block), printed
            elif language == "sh":
                printed = reader.shell(block)
            elif language == "python":
                printed = reader.run([sys.executable, "-c"], block)
    assert printed is not None, "nothing on the page was run"
