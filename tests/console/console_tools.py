"""What the console's tests share."""

from playwright.sync_api import expect

from pika_tools import await_get, declare


def fail(channel, queue, *bodies):
    declare(channel, queue, *bodies)
    for _ in bodies:
        channel.basic_reject(await_get(channel, queue, auto_ack=False)[0].delivery_tag, False)


def rows(page):
    return page.locator("tbody tr")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def log_in(page, url, user="clerk", password="pässword"):
    page.goto(url)
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
    expect(page.get_by_role("navigation")).to_contain_text("Overview")
