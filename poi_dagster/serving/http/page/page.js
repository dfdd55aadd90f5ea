// What is selected, and the one way in which it reaches the screen: `refresh`.

import { readAddress, writeAddress } from "./address.js";
import { confirmFeedback, showDismissed } from "./dismissing.js";
import { $, choose, once, setOptions } from "./dom.js";
import { CityMap } from "./map.js";
import { notCounted, shortfall, unmatched } from "./notes.js";
import * as options from "./options.js";
import * as results from "./results.js";
import { Problem, call, useKey } from "./service.js";
import { UserList } from "./users.js";
import { counted, later, nameOf, wallClock } from "./words.js";

const SHOWN_VISITS = 8, CHECK_SECONDS = 5;
const { fields } = options;
const map = new CityMap($("map"), { onGo: goTo, onLike: showLike, onPoint: pointAt });
const userList = new UserList((query, signal) => inCity(`users?${query}`, signal), openUser);

/** An id, null for someone with no stored visits, or undefined for the city's first user. */
let user;
/** The visits that were chosen here, in the order of choosing. */
let imagined = [];
/** The place that the list shows more of, or null while it shows suggestions. */
let like = null;
/** Whether the time to ask about should start again from the last visit. */
let needsTime = true;
/** When a visit to a place that is not suggested would be. */
let nextTime = null;
/** The parts of the address that could not be used. */
let unused = [];
/** The selected city: its `facts` from /cities, and the `places` and `categories` of their `version`. */
let city = {};
/** The latest refresh: its `controller`, the `source` that it read, and what it has `shown` or else its `problem`. */
let latest = { controller: new AbortController() };

const cityPath = () => `cities/${encodeURIComponent($("city").value)}`;
const inCity = (path, signal, body) => call(`${cityPath()}/${path}`, signal, body);
const ofUser = (path, signal) => (user === null ? [] : inCity(`${path}?${new URLSearchParams({ user_id: user })}`, signal));
const inOrder = (visits) => visits.toSorted((a, b) => wallClock(a.time) - wallClock(b.time));
const placeIn = ({ poi_id, name, category, latitude, longitude }) => ({ poi_id, name, category, latitude, longitude });
const remember = () => writeAddress({ city: $("city").value, user, likeId: like?.poi_id, imagined });

/** Fills the screen for the present selection. An earlier refresh stops at its next reply.
 * Unless it `isNews`, the selection has changed, so the screen is cleared first. */
async function refresh({ isNews = false } = {}) {
  const before = latest, own = latest = { controller: new AbortController() }, { signal } = own.controller;
  let past;
  before.controller.abort();
  remember();
  if (!isNews) {
    clear();
    $("stored").replaceChildren();
  }
  try {
    await loadCity(signal);
    if (user === undefined) {
      user = (await inCity("users", signal))[0] ?? null;
      $("user").value ||= user ?? "";
    }
    const [stored, places] = await Promise.all([loadUser(signal), ofUser("places", signal)]);
    [own.source, past] = [sourceOf(stored), pastOf(stored, places)];
    remember();
    if (!isNews) showPast(past);
    const answer = await (like ? askForSimilar(signal) : askForSuggestions(past, signal));
    own.order = JSON.stringify(answer.rows.map((row) => row.poi_id));
    own.shown = JSON.stringify([city.version, past, answer], (name, value) => (name === "request_id" ? "" : value));
    if (isNews && own.shown === before.shown) return;
    if (isNews) {
      clear();
      showPast(past);
    }
    showAnswer(past, answer, !isNews || own.order !== before.order);
  } catch (problem) {
    if (signal.aborted) return;
    own.problem = problem;
    if (isNews && problem.message === before.problem?.message && own.source === before.source) return;
    clear();
    if (past) showPast(past);
    showProblem(problem);
  }
}

async function loadCity(signal) {
  const { cities, tiles } = await call("cities", signal);
  if (!cities.length) throw new Problem("No city has a release yet; poi run builds one.", { mayPass: true });
  setOptions($("city"), cities.map((one) => one.city));
  const facts = cities.find((one) => one.city === $("city").value);
  if (!facts) throw new Problem(`No city named '${$("city").value}' is served; choose another.`, { mayPass: true });
  const sides = facts.trial?.map(({ method, release }) => `${method ?? "the default"} of release ${release}`);
  $("facts").textContent = `${facts.synthetic ? "Synthetic: " : ""}${counted(facts.users, "user")}, ` +
    `${counted(facts.checkins, "check-in")}, release ${facts.release}${sides ? `. On trial: ${sides.join(" against ")}` : ""}`;
  const version = JSON.stringify([facts.release, facts.places_version, facts.trial]);
  city.facts = facts;
  if (city.version === version) return;
  const [places, kinds] = await Promise.all([inCity("places", signal), inCity("categories", signal)]);
  const categories = kinds.map(({ category }) => category);
  setOptions(fields.method, facts.methods, "What an app gets");
  setOptions($("categories"), categories);
  map.setTiles(tiles);
  map.setPlaces(places, !city.version);
  city = { facts, version, places, categories };
}

/** The places that the user has `marked`, their `latest` visits, and those that `count` for the question. */
async function loadUser(signal) {
  const visits = (query = "") => (user === null ? [] : inCity(`users/${encodeURIComponent(user)}${query}`, signal));
  const [all, marked] = await Promise.all([visits(), ofUser("feedback", signal)]);
  signal.throwIfAborted();
  if (needsTime && options.isTimed()) [fields.at.value, needsTime] = [later(presentAfter(imagined.at(-1) ?? all.at(-1)), 2), false];
  const before = options.timeAsked();
  return { marked, latest: all, count: before ? await visits(`?${new URLSearchParams({ before })}`) : all };
}

/** Changes when an answer to the same question would. */
const sourceOf = (stored) => JSON.stringify([city.version, stored]);

/** The time of the last visit, or of the city's latest check-in if the city is live and that is later. */
function presentAfter(last) {
  const { live, latest: cityLatest } = city.facts;
  return !last || (live && wallClock(cityLatest) > wallClock(last.time)) ? cityLatest : last.time;
}

/** What the user has done, really or not. An imagined visit never takes the place of a real one. */
function pastOf(stored, places) {
  // An address has only the ids of places.
  const known = byId(city.places, places), described = (place) => ({ ...place, ...known.get(place.poi_id) });
  [imagined, like] = [imagined.map(described), like && described(like)];
  const at = options.timeAsked(), counts = (visit) => !at || wallClock(visit.time) < wallClock(at);
  return {
    at,
    places,
    dismissed: stored.marked.filter(({ kind }) => kind === "dismissed"),
    visits: inOrder([...stored.count.slice(-SHOWN_VISITS), ...imagined.filter(counts)]),
    afterwards: inOrder([...stored.latest, ...imagined]).filter((visit) => !counts(visit)),
  };
}

const byId = (...lists) => new Map(lists.flat().map((place) => [place.poi_id, place]));

async function askForSuggestions({ at, visits }, signal) {
  const more = visits.filter((visit) => visit.isImagined);
  const request = {
    user_id: user,
    checkins: more.map(({ poi_id, time }) => ({ poi_id, time })),
    ...(!at && more.length && { after: visits.at(-1).time }),
    ...options.requestFields(visits.at(-1)),
    explain: true,
  };
  return { request, rows: await inCity("recommendations", signal, request) };
}

async function askForSimilar(signal) {
  const path = `places/${encodeURIComponent(like.poi_id)}/similar?k=${options.listLength()}`;
  try {
    return { request: {}, rows: await inCity(path, signal) };
  } catch (problem) {
    if (problem.field !== "poi_id") throw problem;
    throw new Problem("Only a public place can be compared. This one is private, such as a home, or is unknown.");
  }
}

function title() {
  if (like) return `More like ${nameOf(like)}`;
  return user === undefined ? "Suggestions" : `Suggestions for ${user ?? "someone new"}`;
}

function clear() {
  options.showOptions();
  results.showWaiting(title(), Boolean(like), imagined.length);
  showDismissed([]);
  map.clear();
  nextTime = null;
}

function showPast({ visits, at, dismissed }) {
  $("title").textContent = title();
  results.showVisits(visits, at);
  showDismissed(dismissed, (place) => sendFeedback("cleared", place));
}

function showAnswer(past, { request, rows }, shouldFit) {
  const onDismiss = user !== null && !like && ((place) => sendFeedback("dismissed", place));
  results.showRows(rows, { onPoint: pointAt, onLocate: locate, onGo: goTo, onLike: showLike, onDismiss });
  if (like) results.showSimilar(rows);
  else results.showSuggestions(rows, shortfall(request, rows), options.filtersInWords().length > 0);
  results.showNotes([
    ...unused.map((part) => `The address has ${part}, which the page cannot use.`),
    ...notCounted(past.afterwards),
    ...unmatched(request, byId(city.places, past.places, rows), city.categories),
  ]);
  map.show({ visits: past.visits, own: past.places, like, rows, request }, shouldFit);
  nextTime = rows[0]?.expected_time ?? later(presentAfter(past.visits.at(-1)), 1);
}

function showProblem({ message, field, mayPass, needsKey }) {
  const label = options.labelOf(field);
  results.showProblem(label ? `${label}: ${message}` : message, mayPass);
  options.showOptions(field);
  $("key-form").hidden = !needsKey;
  if (needsKey) $("key").focus();
}

/** Refreshes if the user, the places, the release or the trial have changed, or the service has gone or may have come back. */
async function checkForNews() {
  const own = latest, { signal } = own.controller;
  if (document.hidden || own.isChecking) return;
  if (own.problem?.mayPass) return refresh({ isNews: true });
  if (!own.source || !(own.shown || own.problem)) return;
  own.isChecking = true;
  const source = await loadCity(signal).then(() => loadUser(signal)).then(sourceOf, () => null);
  own.isChecking = false;
  if (!signal.aborted && source !== own.source) refresh({ isNews: true });
}

function forgetCity() {
  [city, $("facts").textContent] = [{}, ""];
  setOptions(fields.method, []);
  setOptions($("categories"), []);
  map.setPlaces([]);
}

function openCity() {
  options.setForm(new URLSearchParams());
  forgetCity();
  openUser(undefined);
}

function openAddress() {
  const view = readAddress();
  if (view.city !== $("city").value) forgetCity();
  choose($("city"), view.city);
  ({ user, imagined, unused } = view);
  [like, needsTime, $("user").value] = [view.likeId && { poi_id: view.likeId }, !fields.at.value, user ?? ""];
  $("confirm").close();
  userList.close();
  refresh();
}

function openUser(id) {
  if (id !== user || id === undefined) [imagined, like, needsTime] = [[], null, true];
  [user, $("user").value] = [id, id ?? ""];
  userList.close();
  refresh();
}

function changeOption(name) {
  if (name === "at") {
    needsTime = false;
    for (const { before } of imagined) delete before?.time;
  }
  [like, unused] = [name === "k" ? like : null, []];
  refresh();
}

function goTo(place) {
  const likely = place.expected_time ?? nextTime ?? later(presentAfter(imagined.at(-1)), 1);
  // The user is now at this place, so a chosen position no longer holds.
  const before = { time: [fields.at.value, needsTime], position: fields.position.value };
  imagined = [...imagined, { ...placeIn(place), time: options.timeAsked() || likely, before, isImagined: true }];
  [like, needsTime, fields.position.value] = [null, true, ""];
  refresh();
}

/** Takes back the last Go, and nothing that was chosen since. */
function undo() {
  const { time, position = "" } = imagined.pop().before ?? {};
  if (time) [fields.at.value, needsTime] = time;
  fields.position.value ||= position;
  refresh();
}

function showLike(place) {
  like = place && placeIn(place);
  refresh();
}

function sendFeedback(kind, place) {
  // With no request_id, since no app showed this list.
  const path = `${cityPath()}/feedback`, body = [{ user_id: user, poi_id: place.poi_id, kind }];
  confirmFeedback(kind, place, user, () => call(path, new AbortController().signal, body), refresh);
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
    changeOption("position");
  } : null);
}

/** Closes one thing, the most fleeting first. The dialog closes itself. */
function escape() {
  if ($("confirm").open || map.closePopup()) return;
  if ($("choose").ariaPressed === "true") {
    choosePosition(false);
    $("choose").focus();
  } else if (!$("users").hidden) userList.close();
  else if (like) showLike(null);
  else options.foldAway();
}

function onSubmit(form, work) {
  form.onsubmit = (event) => {
    event.preventDefault();
    work();
  };
}

onSubmit($("key-form"), () => {
  useKey($("key").value.trim());
  [$("key").value, $("key-form").hidden] = ["", true];
  $("title").focus();
  refresh();
});
onSubmit($("user-form"), () => openUser($("user").value.trim() || null));
options.watchOptions(changeOption);
$("city").onchange = openCity;
$("restart").onclick = () => openUser(null);
$("choose").onclick = () => choosePosition($("choose").ariaPressed !== "true");
$("undo").onclick = once(undo);
$("back").onclick = once(() => showLike(null));
$("retry").onclick = () => refresh();
$("unfilter").onclick = () => (options.clearFilters(), refresh());
// Before the map, which would close its popup and keep the key to itself.
addEventListener("keydown", ({ key }) => key === "Escape" && escape(), true);
// Not hashchange, which comes a moment later, when a reply may have written the old view back.
addEventListener("popstate", openAddress);
document.addEventListener("visibilitychange", checkForNews);
setInterval(checkForNews, CHECK_SECONDS * 1000);
openAddress();
