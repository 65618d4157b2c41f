"""What the console shows is true, and says so when it is stale or partial."""

import re

from playwright.sync_api import expect

from console_tools import fail, press, rows
from pika_tools import await_get, declare, publish

# Far below the 20 s after which a request is given up.
SOON_MS = 10_000


def reject(channel, queue, body, **headers):
    publish(channel, "", queue, body, headers=headers)
    channel.basic_reject(await_get(channel, queue, auto_ack=False)[0].delivery_tag, False)


def test_values_are_shown_as_they_are(visit, feed, channel, name):
    queue = declare(channel, f"{name}\u202eabc ")
    headers = {"big": 9007199254741745, "number": 7, "text": "7", "odd": "a\0b\r", "eur": "eur "}
    reject(channel, queue, b"\x08\x01\x12\x03abc", **headers)
    page = visit(feed, "Dead letters", f"{name}⟨U+202E⟩abc␣")
    rows(page).filter(has_text="binary").get_by_role("button").click()
    pairs = ["big=9007199254741745", 'eur="eur "', "number=7", 'text="7"']
    for text in [*pairs, 'odd="a\\u0000b\\r"', "08 01 12 03 61 62 63"]:
        expect(page.get_by_role("dialog")).to_contain_text(text)
    page.get_by_text("As text").click()
    expect(page.locator("details pre")).to_have_text("␈␁␒␃abc")
    shown = feed.run("dead-letters", "show", "--queue", queue).stdout
    assert all(f"  {pair}\n" in shown for pair in pairs) and f'"{name}\\u{{202e}}abc "' in shown


def test_a_search_finds_what_the_page_writes_in_any_case(visit, feed, channel, name):
    fail(channel, name, "other")
    reject(channel, name, "Äpfel", order=4711, region="EU-west", code="12")
    page = visit(feed, "Dead letters", name)
    for text in ["4711", "order=4711", "REGION=eu-", 'code="12"', "äPFEL"]:
        page.get_by_role("searchbox").fill("nothing at all")
        expect(page.get_by_role("main")).to_contain_text("Nothing matches")
        page.get_by_role("searchbox").fill(text)
        expect(rows(page)).to_have_text([re.compile("Äpfel")])
        assert len(feed.ask("dead-letters", "list", "--queue", name, "--search", text)) == 1
    assert "matches" in feed.run("dead-letters", "list", "--queue", name, "--search=zz").stderr
    page.get_by_role("link", name="Dead letters").click()
    page.get_by_role("searchbox").fill("nothing at all")
    expect(page.get_by_role("main")).to_contain_text("No queue with dead letters has that")


def test_a_frozen_shard_shows_within_seconds(visit, start_cluster, channel_to):
    cluster = start_cluster({"shards": 3})
    channel_to(cluster.urls[2], name="far away")
    page = visit(cluster)
    expect(page.get_by_text("Healthy")).to_be_visible()
    with cluster.paused(0):
        expect(page.get_by_role("alert")).to_contain_text("What is shown is from", timeout=SOON_MS)
        expect(page.get_by_text("Healthy")).to_be_hidden()
        expect(page.locator("#view")).to_have_css("filter", "grayscale(1)")
    expect(page.get_by_text("Healthy")).to_be_visible()

    page.get_by_role("link", name="Connections").click()
    expect(rows(page)).to_contain_text(["far away"])
    with cluster.paused(2):
        missing = "Shard 2 does not answer, so its connections"
        expect(page.get_by_text(missing)).to_be_visible(timeout=SOON_MS)
        assert missing in cluster.run("connections", "list").stderr


def test_search_order_and_page_are_in_the_url(visit, feed, channel, name):
    for number in range(55):
        declare(channel, f"{name}.{number:02}", *["waiting"] * (number % 2))
    page = visit(feed, "Subscriptions", shard=1)
    page.get_by_role("searchbox").fill(name)
    page.wait_for_url(f"**{name}")
    page.get_by_label("Order").select_option("backlog")
    expect(rows(page).first).to_contain_text(f"{name}.01")
    page.get_by_role("searchbox").focus()
    for key in ["Tab", "Tab", "Enter"]:
        page.keyboard.press(key)

    def expect_second_page():
        expect(rows(page)).to_contain_text([f"{name}.{number}" for number in range(46, 55, 2)])
        expect(rows(page)).to_have_count(5)
        expect(page.get_by_role("searchbox")).to_have_value(name)
        expect(page.get_by_label("Order")).to_have_value("backlog")

    expect_second_page()
    page.reload()
    expect_second_page()
    page.get_by_role("link", name=f"{name}.54").click()
    page.go_back()
    expect_second_page()
    press(page, "Previous")
    expect(rows(page)).to_have_count(50)
    listed = feed.run("subs", "list", "--search", name, "--sort=backlog", "--limit=50")
    assert f"--after 0:{name}.44" in listed.stderr


def test_a_phone_shows_the_backlog_and_little_menu(visit, feed, channel, name):
    declare(channel, name * 8, "waiting")
    page = visit(feed, "Subscriptions")
    page.set_viewport_size({"width": 375, "height": 667})
    expect(page.get_by_role("columnheader", name="Backlog")).to_be_in_viewport(ratio=1)
    assert page.locator("aside").bounding_box()["height"] < 667 * 0.15
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
