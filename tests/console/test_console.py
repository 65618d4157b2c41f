"""The web console, as somebody on call uses it."""

import http.server
import re
import threading
from urllib.parse import quote

import pika
import pytest
from pamqp.commands import Channel, Queue
from playwright.sync_api import expect

from console_tools import fail, press, rows
from harness import DEADLINE, wait_for
from pika_tools import Consumer, await_get, declare, drain, exists, publish
from wire import Wire, method_frame

MARKUP = "<img src=x onerror=alert(1)><b>&amp;?#/"


def test_a_login_is_needed_and_brings_its_own_rights(page, feed, channel, name):
    declare(channel, "clerk.invoices")
    declare(channel, name)
    page.goto(feed.http(2) + "/#/subscriptions")
    for password in ["wrong", "pässword"]:
        page.get_by_label("User").fill("clerk")
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        if password == "wrong":
            expect(page.get_by_role("alert")).not_to_be_empty()
    expect(rows(page)).to_have_text([re.compile("clerk.invoices")])
    page.goto(f"{feed.http(2)}/#/subscriptions?queue={name}")
    expect(page.get_by_role("alert")).to_contain_text("clerk")
    press(page, "Log out")
    page.reload()
    expect(page.get_by_label("Password")).to_be_visible()


def test_a_new_address_explains_each_empty_page(visit, start_cluster):
    page = visit(start_cluster({}))
    assert "ticket" not in page.url
    for link, text in [
        ("Overview", "Healthy"),
        ("Subscriptions", "topicmesh tail --durable"),
        ("Dead letters", "when a consumer rejects it"),
        ("Groups", "x-group-mode"),
        ("Last values", "spec.lastValue"),
        ("Connections", "No client is connected"),
    ]:
        page.get_by_role("link", name=link).click()
        expect(page.get_by_role("main")).to_contain_text(text)


def test_the_overview_shows_traffic_and_then_a_lost_shard(visit, start_cluster, open_channel):
    cluster = start_cluster({"shards": 3}, flags=["--no-restart"])
    page = visit(cluster, shard=1)
    expect(page.locator(".node.good")).to_have_count(3)
    expect(page.locator(".link")).to_have_count(6)
    channel = open_channel(cluster, 0)
    declare(channel, "slow", "a", "b")
    expect(page.get_by_role("region", name="Messages waiting")).to_contain_text("Backlog 2")

    def shows_flow():
        publish(channel, "amq.direct", "nobody", "traffic")
        text = page.get_by_role("region", name="Messages a second").inner_text()
        return re.search("Published [1-9]", text) and page.locator(".link.flowing").count() >= 2

    wait_for("the traffic to show", shows_flow)
    cluster.kill(2)
    expect(page.locator(".node.bad")).to_contain_text("unreachable")
    expect(page.locator(".link.broken")).to_have_count(2)
    expect(page.get_by_role("list")).to_contain_text("shard 2")
    cluster.kill(1)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.get_by_text("Healthy")).to_be_hidden()


def test_a_subscription_says_why_it_is_behind_and_can_be_emptied(visit, feed, channel, name):
    declare(channel, name, "oldest", "newest")
    page = visit(feed, "Subscriptions")
    listed = re.compile(r"durable\s*–\s*shard \d\s*none\s*2\s*0\s*\d+ s ago")
    expect(rows(page).filter(has_text=name)).to_contain_text(listed, use_inner_text=True)
    page.get_by_role("link", name=name).click()
    expect(page.get_by_role("list")).to_contain_text("no consumer")
    expect(rows(page)).to_contain_text(["oldest", "newest"])
    press(page, "Purge")
    press(page.get_by_role("dialog", name=f"Purge 2 messages of {name}?"), "Purge")
    expect(page.get_by_role("main")).to_contain_text("Nothing is waiting")
    press(page, "Delete")
    press(page.get_by_role("dialog", name="with 0 messages and 0 dead letters"), "Delete")
    expect(page.get_by_role("heading", level=1)).to_have_text("Subscriptions")
    assert not exists(channel, name)


def test_a_queue_that_is_not_there_offers_nothing_to_press(visit, feed, name):
    page = visit(feed)
    page.goto(f"{feed.http(0)}/#/dead-letters?queue={name}")
    expect(page.get_by_role("alert").locator("code")).to_have_text("topicmesh subscriptions list")
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    page.get_by_role("link", name="Connections").click()
    expect(page.get_by_role("heading", name="Connections")).to_be_focused()


def test_a_consumer_that_holds_messages_is_named_and_can_be_closed(visit, feed, channel_to, name):
    stuck = channel_to(feed.urls[2], name="stuck worker")
    Consumer(stuck, declare(stuck, name, "a", "b")).wait(2)
    page = visit(feed, "Subscriptions", name)
    consumers = page.get_by_role("region", name="Consumers")
    expect(rows(consumers).locator("td")).to_contain_text(["stuck worker", "2", "no limit"])
    press(consumers, "Close")
    press(page.get_by_role("dialog", name="Close stuck worker at 127.0.0.1"), "Close")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        stuck.connection.sleep(DEADLINE)
    expect(consumers).to_contain_text("No consumer is connected")


def test_dead_letters_are_searched_inspected_redriven_and_purged(visit, feed, channel, name):
    fail(channel, name, "red apple", "green apple", "pear", b"\xff\xfeplum")
    page = visit(feed, "Dead letters", name, shard=2)
    expect(rows(page)).to_have_count(4)
    rows(page).filter(has_text="binary").get_by_role("button").click()
    expect(page.get_by_role("dialog")).to_contain_text("ff fe 70 6c 75 6d")
    press(page.get_by_role("dialog"), "Close")

    page.get_by_role("searchbox").fill("apple")
    expect(rows(page)).to_have_count(2)
    page.get_by_label("All that match").check()
    press(page, "Redrive")
    press(page.get_by_role("dialog", name="Redrive 2 dead letters?"), "Redrive")
    expect(page.get_by_role("status")).to_contain_text("Sent 2 dead letters")
    assert [await_get(channel, name)[2] for _ in range(2)] == [b"red apple", b"green apple"]

    page.get_by_role("searchbox").fill("")
    expect(rows(page)).to_have_count(2)
    rows(page).filter(has_text="pear").get_by_role("checkbox").check()
    for answer in ["Cancel", "Purge"]:
        press(page, "Purge")
        press(page.get_by_role("dialog", name="Purge 1 dead letter"), answer)
    expect(page.get_by_role("status")).to_have_text("Purged 1 dead letter.")
    expect(rows(page)).to_have_text([re.compile("binary")])


def test_a_test_publish_shows_among_the_last_values(visit, feed, channel, name):
    page = visit(feed, "Publish")
    channel.queue_bind(declare(channel, name), "prices", name)
    page.get_by_label("Routing key").fill(name)
    page.get_by_label("Headers").fill(f"LVCacheKey={name}\nlots=3")
    page.get_by_label("Body").fill("1.08")
    press(page, "Publish")
    expect(page.get_by_role("status")).to_have_text("Confirmed.")
    assert await_get(channel, name)[1].headers == {"LVCacheKey": name, "lots": 3}
    page.get_by_role("link", name="Last values").click()
    expect(rows(page).filter(has_text=name)).to_contain_text("1.08")
    press(page, name)
    press(page.get_by_role("dialog"), "Remove")
    press(page.get_by_role("dialog", name="Remove the key"), "Remove")
    expect(rows(page).filter(has_text=name)).to_have_count(0)


def test_open_groups_show_their_gaps(visit, feed, channel, name):
    declare(channel, name, group_mode="complete")
    for number in [1, 3]:
        headers = {"JMSXGroupID": "job", "JMSXGroupSeq": number, "x-group-size": 6}
        publish(channel, "", name, "piece", headers=headers)
    cells = rows(visit(feed, "Groups", name)).locator("td")
    expect(cells).to_contain_text(["job", "2, 4-6", "2 of 6"])


def test_names_and_bodies_stay_text(visit, feed, channel, name):
    fail(channel, name + MARKUP, MARKUP)
    page = visit(feed, "Dead letters", name)
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    rows(page).filter(has_text=MARKUP).get_by_role("button").click()
    expect(page.locator("pre")).to_have_text(MARKUP)
    expect(page.locator("main img, dialog img, main b, dialog b")).to_have_count(0)


def test_the_keyboard_alone_can_redrive_while_the_page_refreshes(visit, feed, channel, name):
    fail(channel, name, "again")
    page = visit(feed)

    def tab_to(target, key="Tab"):
        expect(target).to_be_visible()
        for _ in range(40):
            if target.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press(key)
        pytest.fail(f"{key} never reaches {target}")

    tab_to(page.get_by_role("navigation").get_by_role("link", name="Dead letters"), "Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Dead letters")).to_be_focused()
    page.keyboard.type(f"/{name}")
    expect(rows(page)).to_have_text([re.compile(name)])
    tab_to(page.get_by_role("link", name=name))
    fail(channel, name, "and again")
    expect(rows(page).locator("td").last).to_have_text("2")
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("All that match"))
    page.keyboard.press("Space")
    tab_to(page.get_by_role("button", name="Redrive"))
    page.keyboard.press("Enter")
    expect(page.get_by_label("To the queue")).to_be_focused()
    page.keyboard.press("Enter")
    assert Consumer(channel, name).wait(2) == ["again", "and again"]


def test_it_follows_the_systems_theme_until_told_otherwise(visit, feed):
    page, light, dark = visit(feed), "rgb(245, 246, 250)", "rgb(14, 17, 24)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    press(page, "Light or dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_another_site_cannot_trigger_a_change(visit, feed, channel, name):
    declare(channel, name, "kept")
    page = visit(feed)
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), http.server.BaseHTTPRequestHandler
    ) as site:
        threading.Thread(target=site.serve_forever).start()
        try:
            page.goto(f"http://127.0.0.1:{site.server_port}/")
        finally:
            site.shutdown()
    try_both = """async ([url, queue]) => {
        const request = {method: "POST", credentials: "include", body: JSON.stringify({queue})};
        const headers = {authorization: `Basic ${btoa("guest:guest")}`,
                         "content-type": "application/json"};
        const plain = await fetch(url, {...request, mode: "no-cors"});
        return [plain.type, await fetch(url, {...request, headers}).catch(() => "blocked")];
    }"""
    url = f"{feed.http(0)}/api/v1/subscriptions/purge"
    assert page.evaluate(try_both, [url, name]) == ["opaque", "blocked"]
    assert drain(channel, name) == ["kept"]


def test_ten_thousand_subscriptions_are_loaded_a_page_at_a_time(visit, start_cluster, request):
    cluster = start_cluster({})
    wire = Wire(cluster.urls[0]).open()
    request.addfinalizer(wire.close)
    # A channel declares one queue at a time, so many channels share the waits for the disk.
    channels = range(2, 1002)
    wire.write(b"".join(method_frame(Channel.Open(), channel) for channel in channels))
    for number in range(10_000):
        declaration = Queue.Declare(queue=f"queue-{number:05}", exclusive=True)
        wire.send(declaration, channels[number % len(channels)])
    assert {wire.receive().name for _ in range(11_000)} == {"Channel.OpenOk", "Queue.DeclareOk"}
    page, sizes = visit(cluster), []
    page.on("response", lambda response: sizes.append(int(response.headers["content-length"])))
    page.get_by_role("link", name="Subscriptions 10K").click()
    expect(rows(page)).to_have_count(50)
    press(page, "Next")
    expect(rows(page).first).to_contain_text("queue-00050")
    page.get_by_role("searchbox").fill("09999")
    expect(rows(page)).to_have_text([re.compile("queue-09999")])
    assert max(sizes) < 20_000


def test_a_virtual_host_has_its_own_queues_policies_and_moves(visit, start_cluster, channel_to):
    cap = {
        "name": "cap",
        "virtualHost": MARKUP,
        "pattern": "^jobs",
        "definition": {"max-length": 7, "dead-letter-exchange": "amq.fanout"},
    }
    cluster = start_cluster({"shards": 1, "virtualHosts": [MARKUP], "policies": [cap]})
    declare(channel_to(cluster.urls[0]), "outside")
    channel = channel_to(f"{cluster.urls[0]}/{quote(MARKUP, safe='')}")
    channel.queue_bind(declare(channel, "failed"), "amq.fanout")
    fail(channel, "jobs", "again")
    page = visit(cluster, "Subscriptions")
    expect(rows(page)).to_contain_text(["outside"])

    page.get_by_label("Virtual host").select_option(label=MARKUP)
    page.get_by_role("link", name="jobs").click()
    expect(page.locator("#view")).to_contain_text(
        re.compile("Policy.*cap.*In force.*x-max-length.*7")
    )
    page.get_by_role("link", name="Subscriptions").click()
    page.get_by_role("link", name="failed").click()
    expect(page.locator("#view")).to_contain_text("again")
    press(page, "Move")
    press(page.get_by_role("dialog"), "Count")
    press(page.get_by_role("dialog", name="Move 1 message of failed back"), "Move")
    expect(page.locator("#toast")).to_have_text("Moved 1 message.")
    assert (drain(channel, "jobs"), drain(channel, "failed")) == (["again"], [])


def test_delayed_messages_are_shown_apart_and_purged_apart(visit, feed, channel, name):
    channel.exchange_declare(name, "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.queue_bind(declare(channel, name, "ready"), name)
    publish(channel, name, "", "tomorrow", headers={"x-delay": 86_400_000})
    page = visit(feed, "Subscriptions")
    page.get_by_role("link", name=name).click()
    due = page.get_by_role("region", name="Due next")
    expect(rows(due)).to_have_text([re.compile(r"in 2\d h.*tomorrow")])
    press(page, "Purge delayed")
    press(page.get_by_role("dialog", name=f"Purge 1 delayed message of {name}?"), "Purge")
    expect(due).to_have_count(0)
    assert drain(channel, name) == ["ready"]


def test_a_rewind_says_how_many_will_come_again(visit, feed, channel, name):
    assert drain(channel, declare(channel, name, "a", "b")) == ["a", "b"]
    page = visit(feed, "Subscriptions")
    page.get_by_role("link", name=name).click()
    press(page, "Rewind")
    page.get_by_label("Back to").fill("1h")
    press(page, "Count")
    press(page.get_by_role("dialog", name="2 messages will come again"), "Rewind")
    expect(page.locator("#toast")).to_contain_text("Rewound")
    assert drain(channel, name) == ["a", "b"]


def test_a_stuck_group_can_be_failed(visit, feed, channel, name):
    declare(channel, name, group_mode="complete")
    publish(channel, "", name, "piece", headers={"JMSXGroupID": "job", "JMSXGroupSeq": 2})
    page = visit(feed, "Groups")
    page.get_by_role("link", name=name).click()
    press(page, "Fail")
    press(page.get_by_role("dialog"), "Fail")
    expect(page.get_by_role("main")).to_contain_text("No group is open")
    assert feed.subscription(name, 1)["deadLetters"] == 1
