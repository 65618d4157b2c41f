"""Follows the Dockerfile without Docker, on exactly the files that `docker build` would send.

`cargo check` stands in for `cargo build --release`. The argument is the checkout's target
directory, where `make lint` has left the dependencies checked.
"""

import glob
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import docker.utils
from dockerfile_parse import DockerfileParser

CHECKOUT = Path(__file__).resolve().parent.parent


def send_context(destination):
    lines = [line.strip() for line in (CHECKOUT / ".dockerignore").read_text().splitlines()]
    patterns = [line for line in lines if line and not line.startswith("#")]
    with (
        docker.utils.tar(str(CHECKOUT), exclude=patterns) as sent,
        tarfile.open(fileobj=sent) as archive,
    ):
        archive.extractall(destination)


def build_stage():
    """The first stage's instructions, each with its words."""
    with open(CHECKOUT / "Dockerfile", "rb") as file:
        lines = DockerfileParser(fileobj=file).structure
    steps = [line for line in lines if line["instruction"] != "COMMENT"]
    for step in steps[1:]:
        if step["instruction"] == "FROM":
            return
        yield step["instruction"], shlex.split(step["value"])


def copy(context, pattern, destination, is_directory):
    sources = [context / name for name in glob.glob(pattern, root_dir=context, include_hidden=True)]
    if not sources:
        sys.exit(f"COPY finds no {pattern} among the files that .dockerignore lets through")
    (destination if is_directory else destination.parent).mkdir(parents=True, exist_ok=True)
    # The copies are new files, so that cargo takes nothing from an earlier check for granted.
    for source in sources:
        if source.is_dir():
            shutil.copytree(source, destination, copy_function=shutil.copy, dirs_exist_ok=True)
        else:
            shutil.copy(source, destination)


def check(arguments, directory, target):
    # With the features that clippy had, the dependencies need no second check.
    arguments = [word for word in arguments if word != "--release"] + ["--all-features"]
    # Cargo files a workspace's crates under their wrapper. This one changes nothing else, and
    # keeps the results for the copy apart from those for the checkout.
    settings = {"CARGO_TARGET_DIR": str(target), "RUSTC_WORKSPACE_WRAPPER": shutil.which("env")}
    command = ["cargo", "check", *arguments]
    if subprocess.run(command, cwd=directory, env=os.environ | settings).returncode:
        sys.exit("The image would not compile. If the checkout does, see .dockerignore and COPY.")


def main(target, scratch):
    context, root = scratch / "context", scratch / "root"
    send_context(context)
    workdir, has_compiled = Path("/"), False

    def in_image(path):
        return root / (workdir / path).relative_to("/")

    for instruction, words in build_stage():
        match instruction, words:
            case "WORKDIR", [path]:
                workdir /= path
            case "COPY", [*patterns, path] if not patterns[0].startswith(("--", "[")):
                for pattern in patterns:
                    copy(context, pattern, in_image(path), path.endswith(("/", ".")))
            case "RUN", ["cargo", "build", *arguments]:
                check(arguments, in_image("."), target)
                has_compiled = True
            case _:
                sys.exit(f"Teach {__file__} to follow: {instruction} {shlex.join(words)}")
    if not has_compiled:
        sys.exit("The Dockerfile's first stage has no `RUN cargo build`.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(scratch))
