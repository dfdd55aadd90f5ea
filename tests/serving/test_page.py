"""The page, in a real browser."""

import pytest
from playwright.sync_api import expect

from poi_dagster.live.received import Received
from poi_dagster.store.home import Home
from tests.support.browser import browser_page
from tests.support.service import checkin, new_place, serving

MARKUP = '<img src=x onerror="document.title=1"><b>Café</b>'
KEY = "a-key-that-is-long-enough"
expect.set_options(timeout=60_000)


@pytest.fixture
def browser(village):
    with browser_page() as page:
        yield page.context.browser


def opened(browser, client, width):
    page, fetched = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("pageerror", lambda error: fetched.append(f"error: {error}"))
    page.goto(client.url)
    return page, fetched


def test_a_story_with_markup_in_a_name_at_phone_width(village, browser):
    with serving() as client:
        users = ("user-0", "user-1", f"user-{MARKUP}")
        client.check_in(*(checkin(u, "cafe", **new_place(name=MARKUP, category=MARKUP)) for u in users))
        stored, (page, fetched) = Received(Home(), "village").state(), opened(browser, client, 360)
        suggestions, visits = page.locator("#suggestions button"), page.locator("#visits li")
        expect(suggestions).to_have_count(5)
        expect(visits.first).to_contain_text(MARKUP)
        first = client.ask(user_id="user-0").json()[0]
        expect(suggestions.first).to_contain_text(first["reason"])
        expect(page.locator("#when")).to_contain_text(first["expected_time"][11:16])
        expect(page.locator(".markers button")).to_have_count(5)

        suggestions.first.click()
        expect(visits.first).to_contain_text(first["poi_id"])
        page.get_by_text("Undo").click()
        expect(visits.first).to_contain_text(MARKUP)
        page.get_by_label("At a time").check()
        expect(page.locator("#when")).to_be_empty()
        page.get_by_label("Somewhere new").check()
        expect(suggestions.last).to_contain_text("new to you")
        page.get_by_label("User").fill("user-2")
        page.get_by_text("Show").click()
        expect(visits.first).not_to_contain_text(MARKUP)
        page.get_by_text("Filters and method").click()
        page.get_by_label("Category").select_option(MARKUP)
        expect(suggestions).to_have_count(1)
        expect(suggestions).to_contain_text(MARKUP)
        page.get_by_label("User").fill("<i>nobody")
        page.get_by_text("Show").click()
        expect(page.get_by_role("alert")).to_contain_text("no user '<i>nobody'")

        assert page.locator("img").count() == 0 and page.title() == "Where next?"
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert (
            all(url.startswith(client.url) for url in fetched)
            and Received(Home(), "village").state() == stored
        )


def test_a_key_tiles_and_a_history_made_by_clicking(village, browser, server):
    with serving(key=KEY, tiles=server.url + "/{z}/{x}/{y}.png") as client:
        page, fetched = opened(browser, client, 1280)
        page.get_by_label("API key").fill(KEY)
        page.get_by_text("Use key").click()
        expect(page.locator("#suggestions button")).to_have_count(5)
        page.get_by_text("Start empty").click()
        expect(page.locator("#rest")).to_contain_text("popular")
        # With the markers out of the way, a click where one stood meets the place's own dot.
        box = page.locator(".markers button").last.bounding_box()
        name = page.locator("#suggestions b").first.inner_text()
        page.evaluate("document.querySelector('.markers').hidden = true")
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(page.locator("#visits li span")).to_have_text([name])
        expect(page.locator("#rest")).not_to_contain_text("popular")
        assert server.requests and all(url.startswith((client.url, server.url)) for url in fetched)
        assert not any("Authorization" in request.headers for request in server.requests)
