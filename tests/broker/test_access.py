"""Logins and rights, over HTTP and AMQP, and how they change while the address runs."""

import base64
import re
from pathlib import Path

import pika
import pytest

from broker_tools import Api, basic, edit_users, metrics, send, with_users
from harness import Cluster, wait_for

REFERENCE = (Path(__file__).parents[2] / "docs/admin-api.md").read_text()
ROUTES = re.findall(r"^\| `(GET|POST) (/\S+)`", REFERENCE, re.MULTILINE)
RIGHTS = {
    "writer": {"publish": ["prices"]},
    "reader": {"subscribe": ["billing.*"]},
    "keeper": {"admin": ["billing.*"]},
}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with Cluster(directory, **with_users({"shards": 2}, **RIGHTS)) as cluster:
        yield cluster


def test_every_documented_route_needs_a_login(guarded):
    assert len(ROUTES) == 37
    for method, path in ROUTES:
        for headers in ({}, {"Authorization": "Bearer x.y"}):
            status, answer, _ = send(guarded.http(0), method, "/api/v1" + path, None, headers)
            assert (status, answer["WWW-Authenticate"]) == (401, None), path


def test_a_wrong_password_is_refused_even_after_the_right_one(guarded, channel_to):
    before = metrics(guarded, 0)["logins_refused_total",]
    Api(guarded).get("/status")
    for user in ("guest", "nobody"):
        assert Api(guarded, 0, basic(user, "hunter2")).call("GET", "/status")[0] == 401
        with pytest.raises(pika.exceptions.ProbableAuthenticationError):
            channel_to(guarded.urls[0], user, "hunter2")
    assert metrics(guarded, 0)["logins_refused_total",] == before + 4
    assert "hunter2" not in guarded.log()


def test_a_ticket_buys_a_token_that_every_shard_takes(guarded):
    ticket = Api(guarded, 0, basic("keeper")).post("/login", ticket=True)["token"]
    holder = Api(guarded, 1, f"Bearer {ticket}")
    assert holder.call("GET", "/status")[0] == 401
    assert holder.call("POST", "/login", {"ticket": True})[0] == 401
    session = holder.post("/login")
    assert (session["user"], session["address"]) == ("keeper", "prices")
    for shard in (0, 1):
        api = Api(guarded, shard, f"Bearer {session['token']}")
        assert api.get("/status")["servedBy"] == shard
        assert api.call("POST", "/login")[0] == 401

    claims, signature = session["token"].split(".")
    claims = base64.urlsafe_b64decode(claims + "==").replace(b"keeper", b"guest")
    altered = f"Bearer {base64.urlsafe_b64encode(claims).decode().rstrip('=')}.{signature}"
    assert Api(guarded, 0, altered).call("GET", "/status")[0] == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
    ],
)
def test_another_site_changes_nothing_even_with_the_password(guarded, headers, status):
    assert Api(guarded).call("POST", "/publish", {"messages": []}, headers)[0] == status


def test_routes_follow_the_rights(guarded, channel_to):
    channel = channel_to(guarded.urls[0])
    for queue in ("billing.eu", "audit"):
        channel.queue_declare(queue, durable=True)
    users = {user: Api(guarded, 1, basic(user)) for user in RIGHTS}
    assert [q["name"] for q in users["keeper"].all("/subscriptions")] == ["billing.eu"]
    assert users["reader"].all("/subscriptions") == []

    def allowed(method, path, **fields):
        statuses = {user: api.call(method, path, fields)[0] for user, api in users.items()}
        assert set(statuses.values()) <= {200, 403, 404}, statuses
        return [user for user, status in statuses.items() if status != 403]

    for queue, who in [("billing.eu", ["keeper"]), ("audit", [])]:
        for path in ("/subscriptions/show", "/subscriptions/consumers", "/subscriptions/peek"):
            assert allowed("GET", path, queue=queue) == who
        for path in ("/groups", "/dead-letters"):
            assert allowed("GET", path, queue=queue) == who
        assert allowed("GET", "/dead-letters/show", queue=queue, id="0000000000000001-1") == who
        for path in ("/dead-letters/redrive", "/dead-letters/purge"):
            assert allowed("POST", path, queue=queue, ids=[]) == who
        for path in ("/subscriptions/purge", "/subscriptions/delete"):
            assert allowed("POST", path, queue=queue) == who
    assert allowed("POST", "/dead-letters/redrive", queue="billing.eu", ids=[], to="audit") == []
    assert allowed("POST", "/publish", messages=[]) == ["writer"]
    assert allowed("POST", "/publish", messages=[], exchange="") == []
    assert allowed("POST", "/tails", pattern="#") == ["reader"]
    assert allowed("POST", "/tails", pattern="#", queue="audit") == []
    assert allowed("GET", "/connections") == allowed("POST", "/connections/close", id="0.1") == []
    assert allowed("GET", "/last-values") == allowed("GET", "/last-values/show", key="k") == []
    assert allowed("POST", "/last-values/remove", key="k") == []
    assert allowed("POST", "/last-values/flush") == allowed("POST", "/compact") == []

    tail = Api(guarded, 1).post("/tails", pattern="#")["id"]
    assert users["reader"].call("POST", "/tails/close", {"id": tail, "handled": 0})[0] == 404


def test_amqp_follows_the_rights(guarded, channel_to):
    def bind_private_queue(channel):
        channel.queue_bind(channel.queue_declare("", exclusive=True).method.queue, "prices", "#")

    for act, who in [
        (lambda channel: channel.basic_publish("prices", "key", ""), ["writer"]),
        (lambda channel: channel.basic_publish("", "audit", ""), []),
        (lambda channel: channel.queue_declare("billing.us", durable=True), ["reader", "keeper"]),
        (lambda channel: channel.queue_declare("audit", durable=True), []),
        (bind_private_queue, ["reader"]),
        (lambda channel: channel.exchange_delete("billing.old"), ["keeper"]),
    ]:
        allowed = []
        for user in RIGHTS:
            try:
                act(channel_to(guarded.urls[0], user))
                allowed.append(user)
            except pika.exceptions.ChannelClosedByBroker as error:
                assert error.reply_code == 403
        assert allowed == who


def test_changed_users_take_effect_without_a_restart(start_cluster, channel_to):
    cluster = start_cluster(**with_users({}, **RIGHTS))
    [url], pid = cluster.urls, cluster.pid(0)
    writer, reader, keeper = (channel_to(url, user) for user in RIGHTS)
    writer.basic_publish("prices", "key", "")
    token = "Bearer " + Api(cluster, 0, basic("keeper")).post("/login")["token"]

    def edit(users):
        users["writer"]["publish"] = []
        users["keeper"]["passwordHash"] = users.pop("reader")["passwordHash"]

    edit_users(cluster, edit)
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="user was removed"):
        wait_for("the close", reader.connection.process_data_events)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
        writer.basic_publish("prices", "key", "")
    keeper.basic_qos()
    for old in (token, basic("keeper")):
        assert Api(cluster, 0, old).call("GET", "/status")[0] == 401
    channel_to(url, "keeper", "reader")

    (cluster.data_dir / "secrets/users.json").write_text("{")
    wait_for("the complaint", lambda: "keeping the previous contents" in cluster.log())
    channel_to(url, "keeper", "reader")
    assert cluster.pid(0) == pid
