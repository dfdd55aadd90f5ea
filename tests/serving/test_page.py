"""The page, in a real browser, on a synthetic city whose places crowd together."""

import re
import shutil
from itertools import combinations

import pytest
from playwright.sync_api import expect

from poi_dagster.data.readers.demo import CENTRE
from poi_dagster.store.home import Home
from poi_dagster.store.received.log import Received
from tests.support.browser import browser_page
from tests.support.cities import simulated, write_checkins
from tests.support.commands import poi
from tests.support.service import checkin, new_place, serving

MARKUP = '<img src=x onerror="document.title=1"><b>Café</b>'
KEY = "a-key-that-is-long-enough"
LAPTOP, PHONE = 1280, 360
ANSWERS = "**/recommendations"
both_widths = pytest.mark.parametrize("width", [LAPTOP, PHONE])
expect.set_options(timeout=60_000)


def dense_checkins():
    """Nine places in ten stand in one block, and the rest are kilometres away. The ids are as long as real ones."""
    rows = simulated().checkins.copy()
    number = rows["poi_id"].str.removeprefix("place-").astype(int)
    for column, middle in zip(("latitude", "longitude"), CENTRE, strict=True):
        rows[column] = middle + (rows[column] - middle) * (number % 10 == 0).map({True: 5, False: 0.01})
    return rows.assign(poi_id=number.map("4b219d3af964a520f83e{:04}".format))


@pytest.fixture(scope="module")
def two_cities(built_once, built_home):
    def build(home):
        shutil.copytree(built_home("village"), home)
        file = write_checkins(home / "dense.csv", dense_checkins())
        poi("run", "dense", "--checkins", file, "--methods", "frequent,habit", home=home)

    return built_once("dense", build)


@pytest.fixture(scope="module")
def client(two_cities, tmp_path_factory):
    """One service for the tests that store nothing."""
    with serving("dense", shutil.copytree(two_cities, tmp_path_factory.mktemp("page") / "home")) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page.context.browser


@pytest.fixture
def opened(browser):
    """Opens the page. At the end, it must have had no script error and called no other site."""
    screens = []
    yield lambda *arguments, **options: screens.append(Screen(browser, *arguments, **options)) or screens[-1]
    for screen in screens:
        screen.page.close()
        assert not screen.errors and all(request.url.startswith(screen.sites) for request in screen.fetched)


class Screen:
    def __init__(self, browser, client, width=LAPTOP, other_sites=(), is_ready=True):
        self.page = page = browser.new_page(
            viewport={"width": width, "height": 800}, has_touch=width == PHONE
        )
        self.client, self.sites, self.fetched, self.errors = client, (client.url, *other_sites), [], []
        self.rows, self.markers = page.locator("#suggestions li"), page.locator(".pin")
        self.visits, self.alert = page.locator("#visits li"), page.get_by_role("alert")
        page.on("request", lambda request: self.fetched.append(request))
        page.on("pageerror", lambda error: self.errors.append(error))
        # A hidden page does not look for news, so nothing happens until a test makes it happen.
        page.add_init_script("Object.defineProperty(document, 'hidden', {get: () => !window.isWatched})")
        page.goto(client.url)
        if is_ready:
            expect(self.rows).to_have_count(5)
            page.get_by_text("Position, filters and method").click()

    def watch(self):
        self.page.evaluate("window.isWatched = true")

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def enter(self, label, text):
        self.page.get_by_label(label, exact=True).fill(text)
        self.page.keyboard.press("Enter")

    def hold(self, pattern=ANSWERS):
        """Keeps the next such request from the service. Returns a function that waits for it and gives its route."""
        held = []
        self.page.route(pattern, lambda route: held.append(route), times=1)

        def route():
            while not held:
                self.page.wait_for_timeout(20)
            return held[0]

        return route

    def expect_answer(self, client=None, **body):
        """The rows are the service's own for this request."""
        rows = (client or self.client).ask(**{"k": 5} | body).raise_for_status().json()
        patterns = [re.compile(f"{row['poi_id']}.*{re.escape(row['reason'])}") for row in rows]
        expect(self.rows).to_have_text(patterns)
        expect(self.markers).to_have_count(len(rows))
        return rows

    def expect_no_answer(self):
        expect(self.rows).to_have_count(0)
        expect(self.markers).to_have_count(0)
        expect(self.page.locator("#rest")).to_be_empty()

    def boxes(self, selector):
        return self.page.locator(selector).evaluate_all(
            "all => all.map(e => e.getBoundingClientRect().toJSON())"
        )


def overlap(a, b):
    return (
        a["left"] < b["right"]
        and b["left"] < a["right"]
        and a["top"] < b["bottom"]
        and b["top"] < a["bottom"]
    )


def assert_markers_stand_apart(screen):
    assert not any(overlap(a, b) for a, b in combinations(screen.boxes(".pin, .leaflet-control"), 2))


@both_widths
def test_markers_are_in_view_and_never_cover_each_other(client, opened, width):
    screen = opened(client, width)
    screen.enter("How many", "30")
    for user in ("user-1", "user-2"):
        screen.enter("User", user)
        screen.expect_answer(user_id=user, k=30)
        (frame,) = screen.boxes("#map")
        for box in screen.boxes(".pin"):
            assert frame["left"] <= box["left"] and box["right"] <= frame["right"]
            assert frame["top"] <= box["top"] and box["bottom"] <= frame["bottom"]
        assert_markers_stand_apart(screen)
    screen.click("Zoom out")
    assert_markers_stand_apart(screen)
    assert screen.page.evaluate("document.documentElement.scrollWidth") == width


@both_widths
def test_a_row_and_its_marker_point_to_each_other(client, opened, width):
    screen = opened(client, width)
    screen.enter("How many", "20")
    expect(screen.rows).to_have_count(20)
    pointed = screen.page.locator(".pointed .rank")
    (screen.markers.nth(17).tap if width == PHONE else screen.markers.nth(17).click)()
    expect(pointed).to_have_text(["18", "18"])
    expect(screen.rows.nth(17)).to_be_in_viewport(ratio=0.9)
    assert not overlap(*screen.boxes("#map, li.pointed"))
    row = screen.rows.nth(16).locator(".place")
    (row.tap if width == PHONE else row.hover)()
    expect(pointed).to_have_text(["17", "17"])
    expect(screen.markers.nth(16)).to_be_in_viewport()
    expect(screen.page.locator(".imagined")).to_have_count(0)


def test_the_keyboard_moves_the_map_and_keeps_its_place_after_a_choice(client, opened):
    screen = opened(client)
    page, imagined = screen.page, screen.page.locator(".imagined")
    screen.rows.first.locator(".go").press("Enter")
    expect(imagined).to_have_count(1)
    expect(screen.rows).to_have_count(5)
    page.keyboard.press("Tab")
    expect(screen.rows.first.locator(".place")).to_be_focused()
    expect(page.locator(".pin.pointed")).to_have_text("1")

    before = screen.markers.first.bounding_box()["x"]
    page.locator("#map").press("ArrowLeft")
    page.wait_for_function(
        "x => document.querySelector('.pin').getBoundingClientRect().x > x + 40", arg=before
    )
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Go here")).to_be_focused()
    page.keyboard.press("Enter")
    expect(imagined).to_have_count(2)
    expect(page.locator("#title")).to_be_focused()


@both_widths
def test_a_choice_adds_one_visit_at_its_own_time_and_can_be_undone(client, opened, width):
    screen = opened(client, width)
    rows = screen.expect_answer(user_id="user-0")
    expect(screen.rows.locator(".when")).to_have_text(
        [re.compile(f"2024 {row['expected_time'][11:16]}") for row in rows]
    )
    screen.rows.nth(1).locator(".go").dblclick()
    visit = {"poi_id": rows[1]["poi_id"], "time": rows[1]["expected_time"]}
    screen.expect_answer(user_id="user-0", checkins=[visit])
    # After a quick answer, the second half of a double click finds a new button in the same spot.
    screen.rows.nth(1).locator(".go").dispatch_event("click", {"detail": 2})
    imagined = screen.page.locator(".imagined")
    expect(imagined).to_have_text([re.compile(f"{visit['poi_id']}.* 2024 {visit['time'][11:16]}")])
    screen.click("Undo")
    screen.expect_answer(user_id="user-0")
    expect(imagined).to_have_count(0)


@both_widths
@pytest.mark.parametrize("change", ["user", "method", "city"])
def test_a_slow_or_failed_answer_never_leaves_the_last_one_on_screen(client, opened, width, change):
    screen = opened(client, width)
    held = screen.hold("**/places" if change == "city" else ANSWERS)
    if change == "user":
        screen.enter("User", "user-1")
    else:
        screen.page.locator(f"[name={change}], #{change}").select_option(
            "village" if change == "city" else "frequent"
        )
    route = held()
    expect(screen.page.get_by_role("status")).to_contain_text("Waiting")
    screen.expect_no_answer()
    if change == "city":
        expect(screen.visits).to_have_count(0)

    route.fulfill(status=502, body="<html>Bad Gateway</html>")
    expect(screen.alert).to_contain_text("could not answer (status 502)")
    screen.expect_no_answer()
    screen.click("Try again")
    body = {"user": {"user_id": "user-1"}, "method": {"method": "frequent"}, "city": {}}[change]
    with type(client)(client.base_url.port, "village" if change == "city" else "dense") as asked:
        screen.expect_answer(asked, **{"user_id": "user-0"} | body)
    expect(screen.alert).to_be_hidden()


@pytest.mark.parametrize("slow", [ANSWERS, "**/users/user-1"])
def test_a_late_reply_does_not_replace_a_newer_one(client, opened, slow):
    screen = opened(client)
    held = screen.hold(slow)
    screen.enter("User", "user-1")
    route = held()
    screen.enter("User", "user-2")
    screen.expect_answer(user_id="user-2")
    shown = screen.page.locator("#results").inner_text()
    route.continue_()
    screen.page.evaluate("fetch('cities').then(() => fetch('cities')).then(() => null)")
    assert screen.page.locator("#results").inner_text() == shown and "for user-2" in shown


def test_a_lost_service_is_named_and_the_page_comes_back_by_itself(client, opened):
    screen = opened(client)
    screen.page.route("**/cities**", lambda route: route.abort("connectionrefused"))
    screen.rows.first.locator(".go").click()
    expect(screen.alert).to_contain_text("The service cannot be reached")
    screen.expect_no_answer()
    screen.page.unroute("**/cities**")
    screen.watch()
    expect(screen.rows).to_have_count(5)
    expect(screen.page.locator(".imagined")).to_have_count(1)


def test_a_mistake_is_named_in_the_words_of_the_form(client, opened):
    screen = opened(client)
    screen.enter("How many", "500")
    expect(screen.alert).to_contain_text(re.compile("^How many: .*100"))
    screen.expect_no_answer()
    screen.enter("How many", "5")
    screen.enter("Where the user is", "here")
    expect(screen.alert).to_contain_text("Where the user is: Write a latitude and a longitude")
    screen.enter("Where the user is", "")
    screen.enter("Only these kinds", "Cofee")
    expect(screen.alert).to_contain_text(re.compile("^Only these kinds: No place has"))
    screen.enter("User", "<i>nobody")
    expect(screen.alert).to_contain_text("no user '<i>nobody'")
    expect(screen.visits).to_have_count(0)


def test_each_field_reaches_the_request(client, opened):
    screen, first = opened(client), client.places(user_id="user-0")[0]
    screen.page.get_by_label("Not where they are").check()
    screen.enter("New places, at least %", "40")
    screen.enter("Kinds that they like", "Park")
    screen.enter("Never these ids", first)
    for kind in ("Gym", "Bar", "Office"):
        screen.enter("Never these kinds", kind)
    screen.click("Remove Gym")
    body = {"elsewhere": True, "new_share": 0.4, "likes": ["Park"], "exclude": [first]}
    body |= {"exclude_category": ["Bar", "Office"]}
    screen.expect_answer(user_id="user-0", **body)
    assert body.items() <= [r for r in screen.fetched if r.method == "POST"][-1].post_data_json.items()
    screen.page.get_by_label("Somewhere new").check()
    screen.expect_answer(user_id="user-0", new=True, **body)
    expect(screen.page.locator("#categories option")).to_have_count(
        len(client.get("/cities/dense/categories").json())
    )


def test_a_short_list_is_explained(client, opened):
    screen, short = opened(client), client.places(user_id="user-0")[0]
    screen.enter("Only these ids", short)
    expect(screen.page.locator("#short")).to_contain_text(
        f"Only 1 place can be offered with these filters. Only these ids: {short}."
    )
    screen.enter("Never these ids", short)
    expect(screen.page.locator("#short")).to_contain_text("No place can be offered")
    screen.click("Clear the filters")
    screen.expect_answer(user_id="user-0")
    expect(screen.page.locator("#short")).to_be_hidden()


@both_widths
def test_a_point_on_the_map_is_where_distances_start(client, opened, width):
    screen = opened(client, width)
    screen.click("Choose on the map")
    screen.page.locator("#map").click(position={"x": 150, "y": 120})
    field = screen.page.get_by_label("Where the user is")
    expect(field).not_to_have_value("")
    point = [float(part) for part in field.input_value().split(",")]
    screen.enter("Km from there, at most", "30")
    screen.expect_answer(user_id="user-0", position=point, near=point, within_km=30)


def test_at_an_earlier_time_the_visits_and_the_distance_filter_go_back_too(client, opened):
    rows = dense_checkins()
    is_far = rows["poi_id"].str.endswith("0")
    ends_in_the_block = ~is_far.groupby(rows["user_id"]).transform("last")
    far = rows[is_far & ends_in_the_block & (rows["category"] != "Home")].iloc[0]
    at = f"{far['local_time'].ceil('min'):%Y-%m-%dT%H:%M}"
    screen = opened(client)
    screen.enter("User", far["user_id"])
    expect(screen.rows).to_have_count(5)
    screen.page.get_by_label("At a time").check()
    screen.enter("Local time", at)
    screen.enter("Km from there, at most", "1")
    screen.expect_answer(user_id=far["user_id"], at=at, near=[far["latitude"], far["longitude"]], within_km=1)
    expect(screen.visits.first).to_contain_text(far["poi_id"])
    expect(screen.rows.filter(has_text="km away")).to_have_count(0)


@both_widths
def test_someone_who_knows_no_id_can_pick_a_user(client, opened, width):
    screen, ids = opened(client, width), sorted(simulated().checkins["user_id"].unique())
    screen.click("Browse")
    screen.click("More…")
    expect(screen.page.locator("#users button")).to_have_text(ids[20:])
    screen.click(ids[-1])
    screen.expect_answer(user_id=ids[-1])
    screen.click("No user")
    screen.expect_answer(checkins=[])
    expect(screen.visits).to_have_text(["There are none."])


def test_a_live_check_in_changes_the_visits_with_the_suggestions_and_markup_stays_text(village, opened):
    with serving() as client:
        screen, place = opened(client, PHONE), new_place(name=MARKUP, category=MARKUP)
        users = ("user-0", "user-1", "user-2", f"user-{MARKUP}")
        client.check_in(*(checkin(user, "cafe", **place) for user in users)).raise_for_status()
        stored = Received(Home(), "village").state()
        screen.watch()
        expect(screen.visits.first).to_contain_text(MARKUP)
        screen.enter("Only these kinds", MARKUP)
        expect(screen.rows).to_contain_text([MARKUP])
        screen.rows.locator(".go").click()
        expect(screen.page.locator(".imagined")).to_contain_text(MARKUP)
        screen.page.locator("#map").press("Enter")
        expect(screen.page.locator(".offer")).to_contain_text(MARKUP)
        screen.page.get_by_label("User", exact=True).fill("user-<")
        expect(screen.page.locator("#users")).to_contain_text(MARKUP)
        assert screen.page.locator("img").count() == 0 and screen.page.title() == "Where next?"
        assert screen.page.evaluate("document.documentElement.scrollWidth") == PHONE
        assert Received(Home(), "village").state() == stored
    expect(screen.alert).to_contain_text("The service cannot be reached")


def test_entering_the_key_keeps_the_story_and_the_tile_server_never_sees_it(village, opened, server):
    with serving(key=KEY, tiles=server.url + "/{z}/{x}/{y}.png") as client:
        screen = opened(client, other_sites=[server.url], is_ready=False)
        expect(screen.alert).to_have_text("This service needs its API key.")
        screen.enter("API key", "not the kéy")
        expect(screen.alert).to_have_text("That is not the API key.")
        screen.enter("API key", KEY)
        expect(screen.rows).to_have_count(5)
        screen.enter("User", "user-3")
        expect(screen.rows).to_have_count(5)

        held = screen.hold()
        screen.rows.first.locator(".go").click()
        held().continue_(headers={"Content-Type": "application/json"})
        screen.enter("API key", KEY)
        expect(screen.rows).to_have_count(5)
        expect(screen.page.locator("#title")).to_contain_text("user-3")
        expect(screen.page.locator(".imagined")).to_have_count(1)
        assert server.requests and not any("Authorization" in request.headers for request in server.requests)


def test_the_texts_of_aware_and_comapoi_are_shown_with_their_writers(town, opened):
    with serving("town") as client:
        screen = opened(client)
        texts = screen.page.locator("#texts")
        for method in ("aware", "comapoi"):
            screen.page.locator("[name=method]").select_option(method)
            context = screen.expect_answer(user_id="user-0", method=method, explain=True)[0]["context"]
            expect(texts).to_contain_text(f"What {method} worked from")
            expect(texts.locator("dd")).to_have_count(len(context))
            for value in context.values():
                expect(texts).to_contain_text(value["text"] if isinstance(value, dict) else "; ".join(value))
        expect(texts).to_contain_text("written by the rules")
        screen.page.locator("[name=method]").select_option("frequent")
        expect(screen.page.locator("#rest")).to_contain_text("frequent")
        expect(texts).to_be_hidden()
