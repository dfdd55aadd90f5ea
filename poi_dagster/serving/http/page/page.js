// What is selected, and the one way in which it reaches the screen: `refresh`.

import { $, once, setOptions } from "./dom.js";
import { CityMap } from "./map.js";
import * as options from "./options.js";
import * as results from "./results.js";
import { call, useKey } from "./service.js";
import { UserList } from "./users.js";
import { counted, later, wallClock } from "./words.js";

const SHOWN_VISITS = 8, CHECK_SECONDS = 5;
const { fields } = options;
const map = new CityMap($("map"), { onGo: goTo, onPoint: pointAt });
const userList = new UserList((query, signal) => inCity(`users?${query}`, signal), openUser);

/** An id, null for someone with no stored visits, or undefined for the city's first user. */
let user;
/** The visits that were chosen here, oldest first. */
let imagined = [];
/** Whether the time to ask about should start again from the last visit. */
let needsTime = true;
/** The selected city, as /cities describes it, and the city and release whose places are on the map. */
let facts = null, mapped = null;
/** The latest refresh: its `controller`, and once it has ended, the `source` that it showed and the
 * `nextTime` for a place that it did not suggest, or else its `problem`. */
let latest = { controller: new AbortController() };

const inCity = (path, signal, body) => call(`cities/${encodeURIComponent($("city").value)}/${path}`, signal, body);

/** Clears the screen and fills it for the present selection. An earlier refresh stops at its next reply. */
async function refresh() {
  latest.controller.abort();
  const own = latest = { controller: new AbortController() }, { signal } = own.controller;
  options.showOptions();
  results.showWaiting(user, imagined.length > 0);
  map.clear();
  try {
    await loadCity(signal);
    if (user === undefined) return openUser((await inCity("users", signal))[0] ?? null);
    if (needsTime) {
      const last = imagined.at(-1) ?? (await storedVisits(null, signal)).at(-1);
      [fields.at.value, needsTime] = [later(presentAfter(last), 2), false];
    }
    const stored = await storedVisits(moment(), signal);
    await answer(stored, signal);
    own.source = sourceOf(stored);
  } catch (problem) {
    if (signal.aborted) return;
    own.problem = problem;
    const label = options.labelOf(problem.field);
    results.showProblem(label ? `${label}: ${problem.message}` : problem.message, problem.mayPass);
    $("key-form").hidden = !problem.needsKey;
    if (problem.needsKey) $("key").focus();
  }
}

async function loadCity(signal) {
  const { cities, tiles } = await call("cities", signal), chosen = $("city").value;
  if (!cities.length) throw Object.assign(new Error("No city has a release yet; poi run builds one."), { mayPass: true });
  setOptions($("city"), cities.map(({ city }) => city));
  if (chosen && chosen !== $("city").value) {
    openCity();
    signal.throwIfAborted();
  }
  facts = cities.find(({ city }) => city === $("city").value);
  $("facts").textContent = `${facts.synthetic ? "Synthetic: " : ""}${counted(facts.users, "user")}, ` +
    `${counted(facts.checkins, "check-in")}, release ${facts.release}`;
  if (mapped === `${facts.city}/${facts.release}`) return;
  const [places, categories] = await Promise.all([inCity("places", signal), inCity("categories", signal)]);
  setOptions(fields.method, facts.methods, "Best on validation");
  setOptions($("categories"), categories.map(({ category }) => category));
  map.setTiles(tiles);
  map.setPlaces(places);
  mapped = `${facts.city}/${facts.release}`;
}

/** The time at which the question ends the history, if it does. */
const moment = () => (options.isTimed() ? fields.at.value : imagined.at(-1)?.time);
const imaginedBefore = (time) => imagined.filter((visit) => wallClock(visit.time) < wallClock(time));
/** Changes when an answer to the same question would. */
const sourceOf = (stored) => JSON.stringify([facts.release, stored]);

/** The time of the last visit, or of the city's latest check-in if the city is live and that is later. */
function presentAfter(last) {
  return !last || (facts.live && wallClock(facts.latest) > wallClock(last.time)) ? facts.latest : last.time;
}

async function storedVisits(before, signal) {
  const query = before ? `?${new URLSearchParams({ before })}` : "";
  return user === null ? [] : inCity(`users/${encodeURIComponent(user)}${query}`, signal);
}

async function answer(stored, signal) {
  const at = options.isTimed() && fields.at.value, more = at ? imaginedBefore(at) : imagined;
  const visits = [...stored, ...more].sort((a, b) => wallClock(a.time) - wallClock(b.time)).slice(-SHOWN_VISITS);
  results.showVisits(visits, at);
  const request = {
    user_id: user,
    checkins: more.map(({ poi_id, time }) => ({ poi_id, time })),
    ...(!at && more.length && { after: moment() }),
    ...options.requestFields(visits.at(-1)),
    explain: true,
  };
  const rows = await inCity("recommendations", signal, request);
  results.showSuggestions(rows, { onPoint: pointAt, onLocate: locate, onGo: goTo });
  if (rows.length < request.k) results.showShortList(rows.length, options.filtersInWords());
  map.show(visits, rows, request);
  latest.nextTime = rows[0]?.expected_time ?? later(presentAfter(visits.at(-1)), 1);
}

/** Refreshes if the user has checked in, a release has come, or the service has gone or come back. */
async function checkForNews() {
  const own = latest, { signal } = own.controller;
  if (!document.hidden && (own.source || own.problem?.mayPass)) {
    try {
      await loadCity(signal);
      if (own.problem || own.source !== sourceOf(await storedVisits(moment(), signal))) refresh();
    } catch (problem) {
      if (!signal.aborted && problem.message !== own.problem?.message) refresh();
    }
  }
  setTimeout(checkForNews, CHECK_SECONDS * 1000);
}

function openCity() {
  [facts, mapped, $("facts").textContent] = [null, null, ""];
  options.resetOptions();
  setOptions(fields.method, []);
  setOptions($("categories"), []);
  map.setPlaces([]);
  openUser(undefined);
}

function openUser(id) {
  [user, imagined, needsTime, $("user").value] = [id, [], true, id ?? ""];
  userList.close();
  refresh();
}

function goTo(place) {
  const likely = place.expected_time ?? latest.nextTime ?? later(presentAfter(imagined.at(-1)), 1);
  const time = (options.isTimed() && fields.at.value) || likely;
  // The user is now at this place, so a chosen position no longer holds.
  const before = { at: fields.at.value, position: fields.position.value };
  imagined = [...imaginedBefore(time), { ...place, time, before, isImagined: true }];
  [needsTime, fields.position.value] = [true, ""];
  refresh();
}

function undo() {
  ({ at: fields.at.value, position: fields.position.value } = imagined.pop().before);
  needsTime = false;
  refresh();
}

function pointAt(index, shouldScroll = false) {
  map.pointAt(index);
  results.pointAtRow(index, shouldScroll);
}

function locate(index) {
  map.bringIntoView(index);
  pointAt(index);
}

function choosePosition(isChoosing) {
  $("choose").ariaPressed = String(isChoosing);
  map.askForPosition(isChoosing ? ({ lat, lng }) => {
    fields.position.value = `${lat.toFixed(5)}, ${lng.toFixed(5)}`;
    choosePosition(false);
    refresh();
  } : null);
}

function onSubmit(form, work) {
  form.onsubmit = (event) => {
    event.preventDefault();
    work();
  };
}

onSubmit($("key-form"), () => {
  useKey($("key").value.trim());
  $("key-form").hidden = true;
  $("title").focus();
  refresh();
});
onSubmit($("user-form"), () => openUser($("user").value.trim() || null));
options.watchOptions(refresh);
$("city").onchange = openCity;
$("restart").onclick = () => openUser(null);
$("choose").onclick = () => choosePosition($("choose").ariaPressed !== "true");
$("undo").onclick = once(undo);
$("retry").onclick = refresh;
$("unfilter").onclick = () => (options.clearFilters(), refresh());
refresh();
checkForNews();
