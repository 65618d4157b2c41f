"""A question names exactly what will happen, and only that happens."""

import json

from playwright.sync_api import expect

from console_tools import fail, press, rows
from harness import wait_for
from pika_tools import Consumer, declare, drain, publish


def bury(cluster, channel, queue, count):
    declare(channel, queue)
    cluster.run("publish", queue, "--exchange=", input="".join(f"{n}\n" for n in range(count)))
    consumer = Consumer(channel, queue)
    consumer.wait(count)
    channel.basic_nack(0, multiple=True, requeue=False)
    channel.basic_cancel(consumer.tag)
    wait_for("the rows", lambda: cluster.subscription(queue)["deadLetters"] == count)


def test_one_row_of_a_group_counts_as_the_group(visit, feed, channel, name):
    declare(channel, name, group_mode="complete")
    for number in range(1, 6):
        publish(channel, "", name, "piece", headers={"JMSXGroupID": "g", "JMSXGroupSeq": number})
    feed.run("groups", "fail", name, "g")
    page = visit(feed, "Dead letters", name)
    rows(page).first.get_by_role("checkbox").check()
    press(page, "Redrive")
    press(page.get_by_role("dialog", name="Redrive 5 dead letters?"), "Cancel")
    press(page, "Purge")
    question = page.get_by_role("dialog", name=f"Purge 5 dead letters of {name}?")
    expect(question).to_contain_text("The other 4 failed in the same group")
    press(question, "Purge")
    expect(page.get_by_role("status")).to_have_text("Purged 5 dead letters.")


def test_ticks_outlast_a_page_and_never_turn_into_all(visit, feed, channel, name):
    bury(feed, channel, name, 60)
    page = visit(feed, "Dead letters", name)
    purge = page.get_by_role("button", name="Purge")
    expect(purge).to_be_disabled()
    for index in range(2):
        rows(page).nth(index).get_by_role("checkbox").check()
    first, second = (rows(page).nth(n).get_by_role("button").inner_text() for n in range(2))
    press(page, "Next")
    expect(rows(page)).to_have_count(10)
    purge.click()
    press(page.get_by_role("dialog", name="Purge 2 dead letters"), "Cancel")

    feed.run("dead-letters", "purge", "--queue", name, first, "--yes")
    purge.click()
    expect(page.get_by_role("dialog", name="Purge 1 dead letter ")).to_contain_text("1 more that")
    press(page.get_by_role("dialog"), "Cancel")
    feed.run("dead-letters", "purge", "--queue", name, second, "--yes")
    purge.click()
    expect(page.get_by_role("status")).to_contain_text("has been redriven or purged since")
    expect(purge).to_be_disabled()
    assert feed.subscription(name)["deadLetters"] == 58


def test_a_redrive_that_stops_says_how_many_moved(visit, feed, channel, name):
    bury(feed, channel, name, 1010)
    page, calls = visit(feed, "Dead letters", name), []

    def second_fails(route):
        calls.append(route)
        route.continue_() if len(calls) == 1 else route.abort()

    page.route("**/dead-letters/redrive*", second_fails)
    page.get_by_label("All that match").check()
    press(page, "Redrive")
    press(page.get_by_role("dialog", name="Redrive 1,010 dead letters?"), "Redrive")
    expect(page.get_by_role("status")).to_contain_text("Stopped after 1,000 dead letters")


def test_a_restart_gives_no_other_client_an_id_and_keeps_the_pages_port(
    visit, start_cluster, channel_to
):
    cluster = start_cluster({"shards": 1})
    channel_to(cluster.urls[0], name="first")
    page, url = visit(cluster, "Connections"), cluster.http(0)
    press(page, "Close")
    cluster.kill(0)
    cluster.wait_ready(0)
    others = [channel_to(cluster.urls[0]) for _ in range(5)]
    press(page.get_by_role("dialog", name="Close first at"), "Close")
    expect(page.get_by_role("status")).to_contain_text("there is no connection")
    expect(rows(page)).to_have_count(len(others))
    assert cluster.http(0) == url


def test_a_double_click_publishes_once_to_one_queue_with_typed_headers(visit, feed, channel, name):
    declare(channel, name)
    page = visit(feed, "Publish")
    page.get_by_label("Or to one queue alone").fill(name)
    lines = ["n=7", 'text:="7"', "big=9007199254741745", "yes=true", "list:=[1]", "word=07"]
    page.get_by_label("Headers").fill("\n".join(lines))
    page.get_by_role("button", name="Publish").dblclick(delay=200)
    expect(page.get_by_role("status")).to_have_text("Confirmed.")
    feed.run("publish", name, "", "--exchange=", *(f"--header={line}" for line in lines))
    ours, theirs = (channel.basic_get(name, auto_ack=True)[1].headers for _ in range(2))
    assert json.dumps(ours) == json.dumps(theirs) and ours["big"] == 9007199254741745
    assert drain(channel, name) == []


def test_a_question_goes_with_its_page(visit, feed, channel, name):
    fail(channel, name, "kept")
    page = visit(feed, "Subscriptions", name)
    press(page, "Delete")
    expect(page.get_by_role("dialog", name="0 messages and 1 dead letter")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert feed.subscription(name)["deadLetters"] == 1
