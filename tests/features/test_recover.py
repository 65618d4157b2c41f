"""An address that has lost too many volumes halts, and goes on only when it is told to."""

import json
import shutil
from urllib.error import HTTPError

import pytest

from harness import secret, wait_for
from pika_tools import declare, drain, exists, publish
from upheavals import STAY_DEAD

EVERYONE = [0, 1, 2]


def restart_without(cluster, *shards):
    """Starts `up` again with these shards' directories gone, and waits for it to say so."""
    cluster.stop()
    for shard in shards:
        (cluster.data_dir / f"shard-{shard}").rename(cluster.directory / f"lost-{shard}")
    cluster.launch()
    remedy = f"topicmesh recover --data-dir {cluster.data_dir}"
    wait_for("`up` to give the remedy", lambda: remedy in cluster.log())
    assert not (cluster.data_dir / "cluster.json").exists()


def filled(start_cluster, open_channel, shards, **options):
    """Every shard holds two messages of the queue `jobs`."""
    cluster = start_cluster({"shards": shards, **options.pop("spec", {})}, **options)
    declare(open_channel(cluster, 0), "jobs", "a", "b")
    for shard in range(shards):
        # A new connection has caught up, and this confirm follows what it has caught up with.
        publish(open_channel(cluster, shard), "amq.direct", "nobody", "")
    return cluster


def test_after_the_only_volume_is_gone_it_says_so_asks_and_starts_empty(
    start_cluster, open_channel
):
    cluster = filled(start_cluster, open_channel, 1)
    halted = cluster.wait_view([0])["name"]
    assert "nothing to recover" in cluster.run("recover", "--yes", status=1).stderr
    restart_without(cluster, 0)
    assert any("halted" in p and halted in p for p in cluster.ask("status")["problems"])

    plan = cluster.ask("recover", "--dry-run")["plan"]
    assert (plan["view"], plan["missing"]) == (halted, [0])
    for answer in "n\n", "":
        refused = cluster.run("recover", input=answer, status=1).stderr
        assert refused.index(plan["loss"]) < refused.index("[y/N]")
        assert "nothing was changed" in refused
    assert "serves from shard 0" in cluster.run("recover", input="y\n").stdout

    cluster.wait_started()
    assert not exists(channel := open_channel(cluster, 0), "jobs")
    assert drain(channel, declare(channel, "jobs", "c")) == ["c"]


@pytest.mark.parametrize("survivor", [0, 2])
def test_after_two_of_three_are_gone_it_goes_on_from_the_third(
    start_cluster, open_channel, survivor
):
    cluster = filled(start_cluster, open_channel, 3)
    lost = [shard for shard in EVERYONE if shard != survivor]
    restart_without(cluster, *lost)
    wait_for("the survivor to halt", lambda: "halted" in cluster.run("status").stdout)
    done = cluster.ask("recover", "--yes", "--shard", lost[0])
    assert (done["plan"]["survivors"], done["plan"]["missing"]) == ([survivor], lost)

    cluster.wait_started()
    cluster.wait_view(EVERYONE)
    assert cluster.ask("status")["copies"] == 2
    assert drain(open_channel(cluster, lost[0]), "jobs") == ["a", "b"]


def test_volumes_that_come_back_end_a_halt_and_nothing_is_lost(start_cluster, open_channel):
    cluster = filled(start_cluster, open_channel, 3)
    restart_without(cluster, 0, 1)
    cluster.stop()
    shutil.rmtree(cluster.data_dir / "shard-1")
    (cluster.directory / "lost-1").rename(cluster.data_dir / "shard-1")
    cluster.start()
    assert drain(open_channel(cluster, 0), "jobs") == ["a", "b"]


def test_a_volume_that_was_given_up_never_serves_again(start_cluster, open_channel):
    cluster = filled(start_cluster, open_channel, 2)
    restart_without(cluster, 0, 1)
    cluster.run("recover", "--yes")
    cluster.wait_started()
    cluster.wait_view([0, 1])
    with cluster.paused(1):
        shutil.rmtree(cluster.data_dir / "shard-1")
        (cluster.directory / "lost-1").rename(cluster.data_dir / "shard-1")
        cluster.kill(1)
    wait_for(
        "the shard to say why",
        lambda: "cannot go on by itself" in cluster.log().rpartition("broker-1 ended")[2],
    )
    with pytest.raises(HTTPError, match="503"):
        cluster.get(1, "/readyz")
    cluster.wait_view([0])
    assert "nothing to recover" in cluster.run("recover", "--yes", status=1).stderr
    assert not exists(open_channel(cluster, 0), "jobs")


def test_only_an_administrator_recovers_and_only_from_the_view_that_was_shown(
    start_cluster, open_channel, monkeypatch
):
    ann = {"name": "ann", "passwordSecretRef": {"name": "ann"}, "admin": ["jobs"]}
    options = {"spec": {"users": [ann]}, "documents": [secret("ann", password="sesame")]}
    cluster = filled(start_cluster, open_channel, 3, flags=STAY_DEAD, **options)
    with cluster.paused(0), cluster.paused(1):
        cluster.kill(0)
        cluster.kill(1)
    plan = wait_for("the halt", lambda: cluster.api(2, "/recovery")["plan"])
    assert "topicmesh_broker_halted 1\n" in cluster.get(2, "/metrics")

    monkeypatch.setenv("TOPICMESH_PASSWORD", "sesame")
    assert "no admin right" in cluster.run("recover", "--yes", "--user", "ann", status=1).stderr
    with pytest.raises(HTTPError, match="409") as caught:
        cluster.api(2, "/recovery/begin", post={"plan": f"{plan['view']}-from-1.2"})
    assert plan["name"] in json.load(caught.value)["error"]

    done = cluster.run("recover", "--yes")
    assert "serves from shard 2." in done.stdout and "Confirms wait until" in done.stderr
    assert drain(open_channel(cluster, 2), "jobs") == ["a", "b"]


def test_up_goes_on_with_fewer_shards_once_their_directories_are_removed(
    start_cluster, open_channel
):
    cluster = filled(start_cluster, open_channel, 3)
    for shards in 2, 1:
        cluster.stop()
        shutil.rmtree(cluster.data_dir / f"shard-{shards}")
        cluster.spec["shards"] = shards
        cluster.start()
        cluster.wait_view(EVERYONE[:shards])
        publish(open_channel(cluster, 0), "", "jobs", f"of {shards}")
    assert drain(open_channel(cluster, 0), "jobs") == ["a", "b", "of 2", "of 1"]
