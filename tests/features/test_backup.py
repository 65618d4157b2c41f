"""Backups and volume snapshots that are taken under load, and what comes back from them."""

import contextlib
import shutil
import subprocess
import threading

import pytest

from harness import BINARY, Cluster, secret, wait_for
from pika_tools import Consumer, declare, drain, publish
from upheavals import SMALL

AUDIT = {
    "apiVersion": "topicmesh.io/v1alpha1",
    "kind": "DurableSubscription",
    "metadata": {"name": "audit"},
    "spec": {"address": "prices", "bindings": [{"routingKey": "order"}]},
}
CLERK = {"name": "clerk", "passwordSecretRef": {"name": "clerk"}, "admin": ["prices"]}


@contextlib.contextmanager
def load(cluster, open_channel):
    """Numbered orders, among filler that has segments come and go. Gives the confirmed ones."""
    stop, confirmed = threading.Event(), []

    def run():
        channel = open_channel(cluster, 0)
        while not stop.is_set():
            publish(channel, "prices", "order", str(len(confirmed)))
            confirmed.append(str(len(confirmed)))
            publish(channel, "prices", "filler", bytes(64 << 10))

    thread = threading.Thread(target=run)
    thread.start()
    try:
        wait_for("some orders", lambda: len(confirmed) > 100)
        yield confirmed
    finally:
        stop.set()
        thread.join()


def assert_has(cluster, open_channel, confirmed):
    channel = open_channel(cluster, 0)
    found = Consumer(channel, "audit", auto_ack=True).wait(len(confirmed))
    assert found == [str(n) for n in range(len(found))]


def restore(file, data_dir):
    return subprocess.run(
        [BINARY, "restore", file, "--data-dir", data_dir], capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def source(shared_cluster):
    return shared_cluster(
        {**SMALL, "users": [CLERK]}, documents=[AUDIT, secret("clerk", password="clerk")]
    )


@pytest.fixture
def backup(source, open_channel, tmp_path):
    channel = open_channel(source, 1)
    channel.queue_purge("audit")
    channel.queue_delete("declared")
    declare(channel, "declared", "kept")
    with load(source, open_channel) as confirmed:
        before = list(confirmed)
        assert "Backed up prices" in source.run("backup", tmp_path / "file", "--shard=2").stdout
    return tmp_path / "file", before


def test_a_backup_fills_a_directory_for_fewer_shards(backup, open_channel, tmp_path):
    file, confirmed = backup
    assert file.stat().st_mode & 0o077 == 0
    assert "topicmesh up" in restore(file, tmp_path / "data").stdout
    assert "is not empty" in restore(file, tmp_path / "data").stderr
    with pytest.raises(AssertionError, match='backup of the address "prices", not "other"'):
        Cluster(tmp_path, {"shards": 1}, name="other").start()
    with Cluster(tmp_path, {**SMALL, "shards": 2}, documents=[AUDIT]) as restored:
        assert_has(restored, open_channel, confirmed)
        assert drain(open_channel(restored, 1), "declared") == ["kept"]


def test_a_backup_replaces_an_address_that_runs_and_is_empty(backup, start_cluster, open_channel):
    file, confirmed = backup
    target = start_cluster(SMALL, documents=[AUDIT])
    channel = open_channel(target, 1)
    declare(channel, "new", "precious")
    assert "holds 1 messages" in target.run("restore", file, status=1).stderr
    assert drain(channel, "new") == ["precious"]
    target.wait_backlog("new", 0)
    wait_for(
        "every shard to know",
        lambda: all(target.subscription("new", s)["backlog"] == 0 for s in range(3)),
    )

    # One shard cannot give way, so the backup must not get in beside its old log.
    (obstacle := target.data_dir / "shard-2.incoming").touch()
    assert "nothing was restored" in target.run("restore", file, "--shard=1", status=1).stderr
    obstacle.unlink()
    wait_for("shard 0 to start again", lambda: "replacing this shard's log" in target.log())
    target.wait_ready(0)
    target.wait_view([0, 1, 2])

    assert "Restored prices" in target.run("restore", file, "--shard=1").stdout
    target.wait_view([0, 1, 2])
    target.kill(1)
    target.wait_view([0, 1, 2])
    assert_has(target, open_channel, confirmed)


def test_what_is_no_whole_backup_is_refused_and_changes_nothing(source, start_cluster, tmp_path):
    source.run("backup", tmp_path / "file")
    whole, target = (tmp_path / "file").read_bytes(), start_cluster({"shards": 1})
    view = target.wait_view([0])
    for content, why in [
        (whole[:-9], "cut short or damaged"),
        (whole[:-20] + bytes([whole[-20] ^ 1]) + whole[-19:], "cut short or damaged"),
        (whole.replace(b'"snapshot.a"', b'"../escaped"', 1), "cut short or damaged"),
        (whole.replace(b"backup 1", b"backup 2", 1), "has format 2"),
        (b"", "not a file that `topicmesh backup` wrote"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        for data_dir in tmp_path / "data", target.data_dir:
            assert why in restore(tmp_path / "bad", data_dir).stderr
    assert list((tmp_path / "data").iterdir()) == []
    assert target.wait_view([0]) == view


def test_a_backup_takes_the_rights_to_every_queue(source, tmp_path):
    done = source.run(
        "backup", tmp_path / "file", "--user=clerk", env={"TOPICMESH_PASSWORD": "clerk"}, status=1
    )
    assert "no admin right on '*'" in done.stderr and list(tmp_path.iterdir()) == []


def test_one_shards_snapshot_restores(source, open_channel, tmp_path):
    open_channel(source, 1).queue_purge("audit")
    with load(source, open_channel) as confirmed, source.paused(0):
        # The copy is of one moment, at which a shard has all that was confirmed through it.
        before = list(confirmed)
        shutil.copytree(source.data_dir / "shard-0", tmp_path / "data/shard-0")
    restored = Cluster(tmp_path, SMALL, documents=[AUDIT])
    try:
        restored.launch()
        wait_for("the halt", lambda: "is halted" in restored.log())
        wait_for(
            "a recovery", lambda: subprocess.run(restored.command("recover", "-y")).returncode == 0
        )
        restored.wait_started()
        assert_has(restored, open_channel, before)
    finally:
        restored.stop()


def test_a_restore_that_was_cut_short_is_not_taken_for_an_empty_address(source, tmp_path):
    source.run("backup", tmp_path / "file")
    (tmp_path / "data/shard-0.incoming").mkdir(parents=True)
    with pytest.raises(AssertionError, match="was cut short"):
        Cluster(tmp_path, SMALL).start()
    assert restore(tmp_path / "file", tmp_path / "data").returncode == 0


def test_an_interrupted_backup_leaves_no_file(source, tmp_path):
    with source.paused(2):
        command = source.command("backup", tmp_path / "file", "--shard=2")
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as backup:
            wait_for("its draft", lambda: list(tmp_path.iterdir()))
            backup.terminate()
            assert "interrupted" in backup.stderr.read()
    assert list(tmp_path.iterdir()) == []
