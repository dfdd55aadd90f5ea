"""The page, in a real browser, on a synthetic city whose places crowd together."""

import io
import re
import shutil
from itertools import combinations
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect

from poi_dagster.data.readers.demo import CENTRE
from poi_dagster.store.home import Home
from poi_dagster.store.received.log import Received
from poi_dagster.store.releases import Releases
from tests.support.browser import browser_page
from tests.support.cities import simulated, write_checkins
from tests.support.commands import poi, wait_for
from tests.support.servers import Response
from tests.support.service import Client, checkin, new_place, report, serving

MARKUP = '<img src=x onerror="document.title=1"><b>Café</b>'
KEY = "a-key-that-is-long-enough"
LAPTOP, PHONE = 1280, 360
ANSWERS = "**/recommendations"
IS_UNCOVERED = """shown => {
    const {x, y, width, height} = shown.getBoundingClientRect();
    return shown === document.elementFromPoint(x + width / 2, y + height / 2);
}"""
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
def home(two_cities, tmp_path_factory):
    return shutil.copytree(two_cities, tmp_path_factory.mktemp("page") / "home")


@pytest.fixture(scope="module")
def client(home):
    """One service for most tests. None stores anything in this city."""
    with serving("dense", home) as client:
        yield client


@pytest.fixture(scope="module")
def app(client):
    """For the service's other city, where each test that stores something has users and places of its own."""
    with Client(client.base_url.port, "village") as app:
        yield app


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page.context.browser


@pytest.fixture
def opened(browser):
    """Opens the page. At the end, it must have had no script error, called no other site and reported no showing."""
    screens = []
    yield lambda *arguments, **options: screens.append(Screen(browser, *arguments, **options)) or screens[-1]
    for screen in screens:
        screen.page.context.close()
        assert not screen.errors and all(request.url.startswith(screen.sites) for request in screen.fetched)
        assert {row["kind"] for rows in screen.posted("feedback") for row in rows} <= {"dismissed", "cleared"}


class Screen:
    def __init__(self, browser, client, width=LAPTOP, other_sites=(), is_ready=True, view=""):
        self.page = page = browser.new_page(
            viewport={"width": width, "height": 800}, has_touch=width == PHONE
        )
        self.client, self.sites, self.fetched, self.errors = client, (client.url, *other_sites), [], []
        self.rows, self.markers = page.locator("#suggestions li"), page.locator(".pin")
        self.notes, self.imagined = page.locator("#notes li"), page.locator(".imagined")
        self.visits, self.alert = page.locator("#visits li"), page.get_by_role("alert")
        # While it is hidden, it still has the last answer's text.
        self.shortfall = page.locator("#short:visible")
        page.on("request", lambda request: self.fetched.append(request))
        page.on("pageerror", lambda error: self.errors.append(error))
        # A hidden page does not look for news, so nothing happens until a test makes it happen.
        page.add_init_script("Object.defineProperty(document, 'hidden', {get: () => !window.isWatched})")
        page.goto(f"{client.url}/#{view}")
        if is_ready:
            expect(self.rows).to_have_count(5)
            page.get_by_text("Position, filters and method").click()

    def watch(self):
        """The page now looks for news: at once, and from then on."""
        self.page.evaluate("window.isWatched = true; document.dispatchEvent(new Event('visibilitychange'))")

    def view(self):
        return parse_qs(urlsplit(self.page.evaluate("location.href")).fragment, keep_blank_values=True)

    def posted(self, route):
        return [r.post_data_json for r in self.fetched if r.method == "POST" and r.url.endswith(route)]

    def go(self, row=0):
        """Returns the visit that is then imagined."""
        self.rows.nth(row).locator(".go").click()
        time, poi_id = self.view()["went"][-1].split(" ")
        return {"poi_id": poi_id, "time": time}

    def offered_at(self, place):
        """What the map offers when its centre is picked, once a position there is all that it shows."""
        self.enter("Only these ids", "none")
        self.enter("Where the user is", f"{place['latitude']}, {place['longitude']}")
        expect(self.shortfall).to_contain_text("No place")
        self.page.locator("#map").press("Enter")
        return self.page.locator(".offer .label")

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
        return self.expect_rows((client or self.client).ask(**{"k": 5} | body).raise_for_status().json())

    def expect_rows(self, rows):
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
def test_a_slow_or_failed_answer_never_leaves_the_last_one_on_screen(client, app, opened, width, change):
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
    screen.expect_answer(app if change == "city" else client, **{"user_id": "user-0"} | body)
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
    assert body.items() <= screen.posted("recommendations")[-1].items()
    screen.page.get_by_label("Somewhere new").check()
    screen.expect_answer(user_id="user-0", new=True, **body)
    expect(screen.page.locator("#categories option")).to_have_count(
        len(client.get("/cities/dense/categories").json())
    )


def test_a_short_list_is_explained(client, opened):
    screen, short = opened(client), client.places(user_id="user-0")[0]
    screen.enter("Only these ids", short)
    expect(screen.shortfall).to_contain_text(
        f"Only 1 place can be offered with these filters. Only these ids: {short}."
    )
    screen.enter("Never these ids", short)
    expect(screen.shortfall).to_contain_text("No place can be offered")
    screen.click("Clear the filters")
    screen.expect_answer(user_id="user-0")
    expect(screen.shortfall).to_be_hidden()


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
        screen.page.locator(".offer .like").click()
        expect(screen.page.locator("#title")).to_have_text(f"More like {MARKUP}")
        screen.click("Back to suggestions")
        screen.rows.locator(".dismiss").click()
        expect(screen.page.get_by_role("dialog")).to_contain_text(MARKUP)
        screen.click("Cancel")
        screen.page.get_by_label("User", exact=True).fill("user-<")
        expect(screen.page.locator("#users")).to_contain_text(MARKUP)
        assert screen.page.locator("img").count() == 0 and screen.page.title() == "Where next?"
        assert screen.page.evaluate("document.documentElement.scrollWidth") == PHONE
        assert Received(Home(), "village").state() == stored
    expect(screen.alert).to_contain_text("The service cannot be reached")


def test_entering_the_key_keeps_the_story_and_the_tile_server_never_sees_it(village, opened, server):
    Image.new("RGB", (256, 256), "wheat").save(tile := io.BytesIO(), "png")
    server.script(Response(tile.getvalue(), headers={"Content-Type": "image/png"}))
    with serving(key=KEY, tiles=server.url + "/{z}/{x}/{y}.png") as client:
        screen = opened(client, other_sites=[server.url], is_ready=False)
        expect(screen.alert).to_have_text("This service needs its API key.")
        screen.enter("API key", "not the kéy")
        expect(screen.alert).to_have_text("That is not the API key.")
        expect(screen.page.get_by_label("API key")).to_be_empty()
        expect(screen.page.get_by_label("API key")).to_be_focused()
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
        drawn = screen.page.locator(".leaflet-tile-loaded").first
        expect(drawn).to_have_js_property("naturalWidth", 256)
        assert all(re.fullmatch(r"/\d+/\d+/\d+\.png", request.path) for request in server.requests)
        told = "".join(str(request.headers) for request in server.requests)
        assert "Referer" in told and not re.search(f"Authorization|{KEY}|user-3", told)
        kept = screen.page.evaluate(
            "JSON.stringify([location.href, localStorage, sessionStorage, document.cookie])"
        )
        assert "user-3" in kept and KEY not in kept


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


def test_an_unknown_user_appears_with_their_first_check_in_or_feedback(app, opened):
    screen = opened(app, is_ready=False, view="city=village&user=visitor-1")
    expect(screen.alert).to_contain_text("no user 'visitor-1'")
    app.check_in(checkin("visitor-1", "place-1")).raise_for_status()
    screen.watch()
    screen.expect_answer(user_id="visitor-1")
    expect(screen.alert).to_be_hidden()
    app.report(report("visitor-2", "place-1", "dismissed")).raise_for_status()
    screen.enter("User", "visitor-2")
    screen.expect_answer(user_id="visitor-2")
    expect(screen.page.locator("#dismissed")).to_contain_text("place-1")


def test_a_real_check_in_shows_and_counts_after_an_imagined_one(app, opened):
    screen = opened(app, view="city=village&user=user-10")
    visit = screen.go()
    screen.expect_answer(user_id="user-10", checkins=[visit])
    app.check_in(real := checkin("user-10", "place-7")).raise_for_status()
    screen.watch()
    expect(screen.visits.first).to_contain_text(re.compile("place-7 ?Mon 3 Jun 2024 12:00"))
    expect(screen.visits.nth(1)).to_contain_text("imagined")
    screen.expect_answer(user_id="user-10", checkins=[visit], after=real["time"])
    screen.page.get_by_label("At a time").check()
    expect(screen.notes).to_have_text([re.compile("Real check-ins .* do not count.* 3 Jun 2024 12:00")])


def test_a_place_that_is_added_or_closed_reaches_an_open_page(app, opened):
    screen = opened(app, view="city=village&user=user-11")
    screen.enter("Only these kinds", "Bakery")
    expect(screen.alert).to_contain_text("No place has the category 'Bakery'")
    app.put("/cities/village/places/stall", json=new_place(name="Stall")).raise_for_status()
    screen.watch()
    expect(screen.rows).to_contain_text(["Stall"])
    expect(screen.page.locator("#categories [value=Bakery]")).to_have_count(1)
    app.put("/cities/village/places/stall", json={"closed": True}).raise_for_status()
    screen.watch()
    screen.expect_no_answer()
    expect(screen.page.locator("#categories [value=Bakery]")).to_have_count(0)
    expect(screen.offered_at(new_place())).to_contain_text("place-")


def test_a_new_release_reaches_an_open_page_which_keeps_its_view(app, home, opened):
    screen = opened(app, view="city=village&user=user-12&method=habit")
    visit = screen.go()
    screen.expect_answer(user_id="user-12", checkins=[visit], method="habit")
    first, view = (releases := Releases(Home(home), "village")).require(), screen.view()
    fewer = {key: ref for key, ref in first.artifacts.items() if not key.endswith("/habit")}
    try:
        second = releases.publish(first.model_copy(update={"artifacts": fewer}))
        wait_for(lambda: app.facts()["release"] == second.number, "the release", pause=0.02)
        screen.watch()
        expect(screen.page.locator("#facts")).to_contain_text(f"release {second.number}")
        expect(screen.alert).to_have_text("Method: The city serves frequent; choose one.")
        screen.expect_no_answer()
    finally:
        releases.promote(first)
        wait_for(lambda: app.facts()["release"] == first.number, "the rollback", pause=0.02)
    screen.watch()
    screen.expect_answer(user_id="user-12", checkins=[visit], method="habit")
    assert screen.view() == view


def test_a_trial_reaches_an_open_page_which_shows_the_users_side(app, home, opened):
    screen = opened(app, view="city=village&user=user-18")
    try:
        poi("trial", "village", "frequent", "habit", home=home)
        wait_for(lambda: app.facts()["trial"], "the trial", pause=0.02)
        screen.watch()
        expect(screen.page.locator("#facts")).to_contain_text("On trial: frequent of release 1 against habit")
        method = screen.expect_answer(user_id="user-18")[0]["method"]
        expect(screen.page.locator("#rest")).to_contain_text(f"Method: {method}, release 1.")
    finally:
        poi("trial", "village", "--stop", home=home)
        wait_for(lambda: not app.facts()["trial"], "the trial's end", pause=0.02)


def test_undo_takes_back_one_visit_and_nothing_else(client, opened):
    screen, here, there = opened(client), "64.13, -21.9", "64.14, -21.91"
    position, asked = screen.page.get_by_label("Where the user is"), {"user_id": "user-0"}
    screen.enter("Where the user is", here)
    first = screen.go()
    screen.expect_answer(**asked, checkins=[first])
    second = screen.go(1)
    screen.page.get_by_label("At a time").check()
    expect(screen.page.get_by_label("Local time")).not_to_be_empty()
    screen.enter("Local time", "2024-02-01T12:00")
    expect(screen.notes).to_contain_text(["Real check-ins", "Imagined visits"])
    screen.go()
    screen.enter("Where the user is", there)
    screen.click("Undo")
    expect(screen.page.get_by_label("Local time")).to_have_value("2024-02-01T12:00")
    screen.page.get_by_label("Next").check()
    screen.expect_answer(**asked, checkins=[first, second], position=[64.14, -21.91])
    screen.enter("Where the user is", "")
    screen.click("Undo")
    screen.click("Undo")
    expect(position).to_have_value(here)
    screen.expect_answer(**asked, position=[64.13, -21.9])


@both_widths
def test_undo_and_a_mistake_are_in_view_wherever_the_page_is(client, opened, width):
    screen = opened(client, width)
    screen.page.set_viewport_size({"width": width, "height": 560})
    screen.go()
    screen.enter("How many", "500")
    expect(screen.page.get_by_label("How many")).to_have_attribute("aria-invalid", "true")
    for top in (0, 300, 9999):
        screen.page.evaluate("top => scrollTo(0, top)", top)
        for shown in (screen.alert, screen.page.locator("#undo")):
            expect(shown).to_be_in_viewport(ratio=0.99)
            assert shown.evaluate(IS_UNCOVERED)


def test_a_position_is_read_whole_or_refused(client, opened):
    screen, charlotte = opened(client), [35.2271, -80.8431]
    read = dict.fromkeys(
        [
            *("35.2271N 80.8431W", "35.2271° n, 80.8431° w", "N35.2271 W80.8431", "80.8431W 35.2271N"),
            *("35.2271 −80.8431", "(35.2271,-80.8431)", "35°13'37.6\"N 80°50′35.2″W", "35.2271N80.8431W"),
        ],
        pytest.approx(charlotte, abs=1e-4),
    )
    read |= {"33.9S 151.2E": [-33.9, 151.2]} | dict.fromkeys(
        [
            *("35.2N -80.8W", "35.2N 80.8N", "35.2 80.8W", "35.2x 80.8", "35,2 -80,8", "35.2", "3580"),
            *("95N 80W", "35°61'N 80°W", "35.2-80.8 7"),
        ]
    )
    parse = "all => import('./page/position.js').then(module => all.map(module.parsePosition))"
    assert dict(zip(read, screen.page.evaluate(parse, list(read)), strict=True)) == read
    screen.enter("Where the user is", "64.13N 21.9W")
    screen.expect_answer(user_id="user-0", position=[64.13, -21.9])


def test_no_mistyped_kind_or_id_passes_in_silence(client, opened):
    screen = opened(client)
    screen.enter("Never these kinds", "Cofee")
    expect(screen.alert).to_contain_text(
        re.compile("^Never these kinds: .*'Cofee'; did you mean Coffee Shop")
    )
    screen.click("Remove Cofee")
    for label, text in (
        ("Never these kinds", "cofFée"),
        ("Never these kinds", "Xyz"),
        ("Never these ids", "4b2"),
    ):
        screen.enter(label, text)
    expect(screen.notes).to_have_text([re.compile("kinds: .* 'Xyz'"), re.compile("ids: .* '4b2'")])


def test_escape_closes_one_thing_at_a_time(client, opened):
    screen = opened(client)
    page, escape = screen.page, screen.page.keyboard.press
    screen.rows.first.locator(".dismiss").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    escape("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.locator("#map").press("Enter")
    screen.click("Browse")
    screen.click("Choose on the map")
    opened_things = [".offer", "#map.choosing", "#users:visible", "#options details[open]"]
    while opened_things:
        expect(page.locator(", ".join(opened_things))).to_have_count(len(opened_things))
        escape("Escape")
        expect(page.locator(opened_things.pop(0))).to_have_count(0)
    assert not screen.posted("feedback")


def test_a_users_own_place_is_on_their_map_alone_however_long_ago_they_went(app, opened):
    hut = new_place(latitude=64.3, category="Home", name="Hut")
    app.check_in(checkin("user-13", "hut", time="2024-01-02T12:00:00Z", **hut)).raise_for_status()
    screen = opened(app, view="city=village&user=user-13")
    expect(screen.offered_at(hut)).to_contain_text("Hut")
    screen.page.locator(".offer .like").click()
    expect(screen.alert).to_contain_text("Only a public place can be compared")
    screen.enter("User", "user-14")
    expect(screen.shortfall).to_be_visible()
    screen.page.locator("#map").press("Enter")
    expect(screen.page.locator(".offer")).to_contain_text("place-")


def test_a_share_of_new_places_that_cannot_be_met_is_explained(client, opened):
    new = client.places(user_id="user-0", new=True, k=1)
    known = [visit["poi_id"] for visit in client.get("/cities/dense/users/user-0").json()]
    screen = opened(client, view=urlencode({"among": new + known, "new_share": 60}, doseq=True))
    expect(screen.shortfall).to_contain_text(
        "60% new places cannot be met. Only 1 new place can be offered with these filters. Only these ids:"
    )
    screen.click("Clear the filters")
    screen.expect_answer(user_id="user-0", new_share=0.6)
    expect(screen.shortfall).to_be_hidden()


def test_the_address_keeps_the_view_through_a_reload_and_back(app, opened):
    screen = opened(app)
    page = screen.page
    page.get_by_label("City").select_option("village")
    expect(page.locator("#title")).to_contain_text("user-0")
    screen.enter("User", "user-15")
    page.locator("[name=method]").select_option("frequent")
    visit = screen.go()
    page.get_by_label("Not where they are").check()
    page.get_by_label("At a time").check()
    expect(page.get_by_label("Local time")).not_to_be_empty()
    typed = [("Local time", "2024-05-01T09:00"), ("How many", "3"), ("Where the user is", "64.13N 21.9W")]
    for label, text in [*typed, ("Never these kinds", "Bar"), ("Never these kinds", "Gym")]:
        screen.enter(label, text)
    body = {"user_id": "user-15", "checkins": [visit], "method": "frequent", "elsewhere": True, "k": 3}
    body |= {"at": "2024-05-01T09:00", "position": [64.13, -21.9], "exclude_category": ["Bar", "Gym"]}
    for step in (lambda: None, page.reload, lambda: (screen.click("No user"), page.go_back())):
        step()
        expect(screen.imagined).to_have_text([re.compile(f"\\w {visit['poi_id']}")])
        screen.expect_answer(**body)
        assert screen.posted("recommendations")[-1] == body | {"explain": True}
        expect(page.get_by_label("User", exact=True)).to_have_value("user-15")
    screen.click("Undo")
    screen.expect_answer(**body | {"checkins": []})


def test_what_is_wrong_in_an_address_is_named(client, opened):
    wrong = {"within_km": "far", "question": "x", "went": "today 7", "item": MARKUP}
    screen = opened(client, view=urlencode(wrong))
    expect(screen.notes).to_contain_text([f"'{name}={text}'" for name, text in wrong.items()])
    screen.page.evaluate("location.hash = 'city=atlantis'")
    expect(screen.alert).to_contain_text("No city named 'atlantis' is served")
    screen.expect_no_answer()
    screen.page.get_by_label("City").select_option("dense")
    screen.expect_answer(user_id="user-0")


@both_widths
def test_a_dismissal_is_stored_once_confirmed_and_can_be_taken_back(app, opened, width):
    user = f"user-{16 + (width == PHONE)}"
    screen, before = opened(app, width, view=f"city=village&user={user}"), app.places(user_id=user)
    dialog, dismissed = screen.page.get_by_role("dialog"), screen.page.locator("#dismissed li")
    screen.rows.first.locator(".dismiss").dblclick()
    expect(dialog).to_contain_text(re.compile(f"for {user}.*{before[0]}.*This is stored", re.S))
    assert not screen.posted("feedback")
    held = screen.hold("**/feedback")
    screen.click("Dismiss and store")
    held().fulfill(status=502, body="")
    expect(dialog).to_contain_text("It may not be stored")
    screen.click("Dismiss and store")
    expect(screen.page.locator("#stored")).to_contain_text(f"is dismissed for {user}")
    expect(dismissed).to_contain_text([before[0]])
    assert before[0] not in [row["poi_id"] for row in screen.expect_answer(user_id=user)]

    screen.page.reload()
    screen.click("Bring back")
    screen.click("Bring back and store")
    expect(dismissed).to_have_count(0)
    assert screen.expect_answer(user_id=user)[0]["poi_id"] == before[0]
    sent = [{"user_id": user, "poi_id": before[0], "kind": kind} for kind in ("dismissed", "cleared")]
    assert screen.posted("feedback") == [sent[:1], sent[:1], sent[1:]]

    app.report(sent[0]).raise_for_status()
    screen.watch()
    expect(dismissed).to_contain_text([before[0]])
    screen.click("No user")
    screen.expect_answer(checkins=[])
    expect(screen.page.locator(".dismiss, #dismissed li")).to_have_count(0)


@both_widths
def test_more_like_this_lists_the_similar_places_and_leads_back(client, opened, width):
    screen = opened(client, width, view="question=new")
    place = screen.expect_answer(user_id="user-0", new=True)[0]
    similar = client.get(f"/cities/dense/places/{place['poi_id']}/similar?k=5").json()
    for step in (screen.rows.first.locator(".like").click, screen.page.reload):
        step()
        expect(screen.page.locator("#title")).to_have_text(f"More like {place['category']}")
        screen.expect_rows(similar)
    assert len(similar) == 5
    assert_markers_stand_apart(screen)
    screen.page.keyboard.press("Escape")
    screen.expect_answer(user_id="user-0", new=True)
    screen.page.go_back()
    screen.expect_rows(similar)
    visit = screen.go()
    assert visit["poi_id"] == similar[0]["poi_id"]
    screen.expect_answer(user_id="user-0", new=True, checkins=[visit])
