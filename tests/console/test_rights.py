"""What a user with few rights is shown, and when a login ends."""

import re
import urllib.error
import urllib.request

import pika
import pytest
from playwright.sync_api import expect

from console_tools import log_in, press, rows
from harness import DEADLINE
from pika_tools import Consumer, declare

AS_CLERK = {"env": {"TOPICMESH_PASSWORD": "pässword"}}


def test_a_queues_owner_sees_and_mends_that_queue_alone(page, feed, channel_to, name):
    stuck, other = channel_to(feed.urls[2], name="stuck"), channel_to(feed.urls[2], name="other")
    Consumer(stuck, declare(stuck, "clerk.jobs", "a", "b")).wait(2)
    Consumer(other, declare(other, name, "c")).wait(1)
    log_in(page, feed.http(0))
    menu = page.get_by_role("navigation").get_by_role("link")
    expect(menu).to_have_text(["Overview", "Subscriptions1", "Dead letters", "Groups"])
    expect(page.get_by_role("region", name="Messages waiting")).to_contain_text("Backlog 2")
    expect(page.get_by_role("main")).not_to_contain_text("Published")
    assert feed.ask("status", "--user=clerk", **AS_CLERK)["backlog"] == 2

    page.get_by_role("link", name="clerk.jobs").click()
    consumers = page.get_by_role("region", name="Consumers")
    expect(rows(consumers)).to_have_text([re.compile("stuck")])
    press(consumers, "Close")
    press(page.get_by_role("dialog"), "Close")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="'clerk'"):
        stuck.connection.sleep(DEADLINE)
    (theirs,) = (each["id"] for each in feed.ask("connections", "list") if each["name"] == "other")
    refusal = feed.run("connections", "close", theirs, "-y", "--user=clerk", status=1, **AS_CLERK)
    assert "has no admin right" in refusal.stderr


def status_with(token, url):
    request = urllib.request.Request(f"{url}/api/v1/status")
    request.add_header("Authorization", f"Bearer {token}")
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).status
    except urllib.error.HTTPError as error:
        return error.code


def test_a_link_works_once_and_a_logout_ends_the_token_everywhere(page, start_cluster):
    cluster = start_cluster({"shards": 2})
    link = cluster.ask("console", "--no-open", "--shard=0")["url"]
    page.goto(link)
    expect(page.get_by_text("Healthy")).to_be_visible()
    token = page.evaluate("sessionStorage.getItem('topicmesh-token')")
    assert status_with(token, cluster.http(1)) == 200
    with page.expect_navigation():
        press(page, "Log out")
    assert [status_with(token, cluster.http(shard)) for shard in (0, 1)] == [401, 401]

    for shard in 0, 1:
        page.goto(link.replace(cluster.http(0), cluster.http(shard)))
        expect(page.get_by_role("alert")).to_contain_text("has been used")
    cluster.kill(1)
    cluster.wait_ready(1)
    assert status_with(token, cluster.http(1)) == 401
