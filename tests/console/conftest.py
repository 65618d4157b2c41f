"""Headless Chromium, pointed at a real address."""

import pytest
from playwright.sync_api import expect, sync_playwright

import chromium
from harness import DEADLINE, secret

CLERK = {"name": "clerk", "passwordSecretRef": {"name": "clerk"}, "admin": ["clerk.*"]}
CLERK_SECRET = secret("clerk", password="pässword")


@pytest.fixture(scope="module")
def feed(shared_cluster):
    spec = {
        "shards": 3,
        "lastValue": {"missingKey": "Deliver", "allowDurable": True},
        "retention": {},
    }
    return shared_cluster({**spec, "users": [CLERK]}, documents=[CLERK_SECRET])


@pytest.fixture
def channel(feed, open_channel):
    return open_channel(feed, 1)


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=DEADLINE * 1000)
    with sync_playwright() as playwright:
        yield chromium.launch(playwright)


@pytest.fixture
def page(browser):
    """A new tab. Its script must not fail, break its own policy, or call another host."""
    context = browser.new_context(viewport={"width": 1280, "height": 860})
    context.set_default_timeout(DEADLINE * 1000)
    page, complaints, urls = context.new_page(), [], []
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on(
        "console", lambda line: "Content Security" in line.text and complaints.append(line.text)
    )
    page.on("request", lambda request: urls.append(request.url))
    yield page
    context.close()
    assert complaints == []
    assert [url for url in urls if not url.startswith("http://127.0.0.1:")] == []


@pytest.fixture
def visit(page):
    """Logs in as `topicmesh console` does, and follows the links with these names."""

    def visit(cluster, *links, shard=0):
        page.goto(cluster.ask("console", "--no-open", "--shard", shard)["url"])
        expect(page.get_by_role("navigation")).to_contain_text("Overview")
        for link in links:
            page.get_by_role("link", name=link).first.click()
        return page

    return visit
