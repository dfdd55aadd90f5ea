// The map: places as dots, visits as a path, and suggestions as numbered markers that never cover each other.

import { button, element } from "./dom.js";
import { nameOf, placeLabel } from "./words.js";

const MARKER_PIXELS = 28, PICK_PIXELS = 18;
/** One that came from the address has no position, unless it is among the places on the map. */
const isPlaced = (place) => place?.latitude !== undefined;
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const dot = (at, name, radius, fillOpacity = 1) =>
  L.circleMarker(at, { radius, fillOpacity, fillColor: colour(name), stroke: false, interactive: false });
const line = (points, name, opacity = 1) =>
  L.polyline(points, { color: colour(name), weight: 2, opacity, interactive: false });

/** Offsets from a place, nearest first, at which its marker may stand. */
const OFFSETS = Array.from({ length: 49 ** 2 }, (_, n) => L.point((n % 49) - 24, Math.floor(n / 49) - 24))
  .map((step) => step.multiplyBy((MARKER_PIXELS + 2) / 2))
  .sort((a, b) => Math.hypot(a.x, a.y) - Math.hypot(b.x, b.y));

export class CityMap {
  #map;
  #tiles = null;
  #placeDots = L.layerGroup();
  #answer = L.layerGroup();
  #places = [];
  /** The user's own places and visits. */
  #visited = [];
  /** For each suggestion: its `place`, `marker`, and the `leader` line between the two. */
  #pins = [];
  /** The last visit, the chosen position and the compared place, which no marker may hide. */
  #keptClear = [];
  #longitude = null;
  #onPosition = null;

  /** `onGo` and `onLike` are given a place. `onPoint` is given a suggestion's index, and whether it was clicked. */
  constructor(root, { onGo, onLike, onPoint }) {
    Object.assign(this, { root, onGo, onLike, onPoint });
    // Without animations, a new answer never finds the map half way through a zoom.
    const still = { zoomAnimation: false, fadeAnimation: false, markerZoomAnimation: false };
    this.#map = L.map(root, { preferCanvas: true, attributionControl: false, zoomSnap: 0.25, maxZoom: 19, ...still });
    this.#map.setView([0, 0], 1).addLayer(this.#placeDots).addLayer(this.#answer).addControl(L.control.scale());
    this.#map.on("click", ({ latlng }) => this.#pick(latlng, PICK_PIXELS));
    this.#map.on("moveend", () => this.#spread());
    root.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.target !== root) return;
      event.preventDefault();
      this.#pick(this.#map.getCenter(), Infinity);
    });
  }

  setTiles(url) {
    if (url) this.#tiles ??= L.tileLayer(url, { maxZoom: 19 }).addTo(this.#map);
  }

  setPlaces(places, isNewCity = true) {
    this.#places = places;
    if (isNewCity) this.#longitude = places[0]?.longitude ?? null;
    this.#placeDots.clearLayers();
    for (const place of places) this.#placeDots.addLayer(dot(this.#at(place), "other", 2.5, 0.8));
    if (isNewCity) this.#fit(places.map((place) => this.#at(place)));
  }

  clear() {
    this.#map.closePopup();
    this.#answer.clearLayers();
    this.#visited = this.#pins = this.#keptClear = [];
  }

  /** Returns whether one was open. */
  closePopup() {
    const popup = this.root.querySelector(".leaflet-popup");
    if (popup) this.#map.closePopup().getContainer().focus();
    return Boolean(popup);
  }

  /** `rows` answer `request`, or are the places that resemble `like`. `own` has every place of the user's. */
  show({ visits, own, like, rows, request }, shouldFit) {
    const add = (layer) => layer.addTo(this.#answer);
    const point = ([latitude, longitude]) => this.#at({ latitude, longitude });
    const path = visits.filter(isPlaced).map((visit) => this.#at(visit));
    const position = request.position && point(request.position), compared = isPlaced(like) && this.#at(like);
    for (const place of own) add(dot(this.#at(place), "past", 3.5, 0.6));
    if (request.near) {
      const style = { color: colour("here"), weight: 1, fillOpacity: 0.05, interactive: false };
      add(L.circle(point(request.near), { radius: 1000 * request.within_km, ...style }));
    }
    path.forEach((at, index) => {
      const opacity = 0.15 + 0.6 * ((index + 1) / path.length) ** 2, isLast = index === path.length - 1;
      if (index) add(line([path[index - 1], at], "past", opacity));
      add(isLast ? dot(at, "past", 9) : dot(at, "past", 5, opacity));
    });
    if (position) add(dot(position, "here", 9));
    if (compared) add(dot(compared, "ink", 9));
    this.#visited = [...own, ...visits.filter(isPlaced)];
    this.#keptClear = [path.at(-1), position, compared].filter(Boolean);
    this.#pins = rows.map((place, index) => {
      add(dot(this.#at(place), "next", 3.5));
      return { place, leader: add(line([], "next")), marker: add(this.#marker(place, index)) };
    });
    if (shouldFit) this.#fit([...this.#keptClear.slice(-1), ...rows.map((place) => this.#at(place))]);
    this.#spread();
  }

  /** Marks one suggestion, or none. */
  pointAt(index) {
    this.#pins.forEach(({ marker }, other) => marker.getElement().classList.toggle("pointed", other === index));
  }

  bringIntoView(index) {
    this.#map.panInside(this.#at(this.#pins[index].place), { padding: [20, 20], animate: false });
  }

  /** The next click gives `onPosition` a point, in place of picking a place. Null calls that off. */
  askForPosition(onPosition) {
    this.#onPosition = onPosition;
    this.root.classList.toggle("choosing", Boolean(onPosition));
    if (onPosition) this.root.focus();
  }

  #marker(place, index) {
    const html = element("button", "rank", String(place.rank));
    // The keyboard reaches each suggestion through its row.
    Object.assign(html, { title: nameOf(place), ariaLabel: `${place.rank}: ${nameOf(place)}`, tabIndex: -1 });
    const icon = L.divIcon({ html, className: "pin", iconSize: [MARKER_PIXELS, MARKER_PIXELS] });
    return L.marker(this.#at(place), { icon, keyboard: false })
      .on("mousemove", () => this.onPoint(index, false))
      .on("click", () => this.onPoint(index, true));
  }

  #pick(at, withinPixels) {
    if (this.#onPosition) return this.#onPosition(at.wrap());
    const from = this.#map.project(at);
    let nearest = null, least = withinPixels;
    for (const place of [...this.#pins.map((pin) => pin.place), ...this.#visited, ...this.#places]) {
      const distance = this.#map.project(this.#at(place)).distanceTo(from);
      if (distance < least) [nearest, least] = [place, distance];
    }
    if (nearest) this.#offer(nearest);
  }

  #offer(place) {
    const go = button("go", () => this.onGo(place), "Go here");
    const actions = element("div", "actions", go, button("like", () => this.onLike(place), "More like this"));
    L.popup({ closeButton: false, minWidth: 190, maxWidth: 220, autoPanPadding: [50, 10] }).setLatLng(this.#at(place))
      .setContent(element("div", "offer", placeLabel(place), actions)).openOn(this.#map);
    go.focus({ preventScroll: true });
  }

  /** Moves each marker, likeliest first, to the nearest free spot. One whose place is in view stays in view. */
  #spread() {
    const map = this.#map, view = L.bounds([0, 0], map.getSize()), corner = this.root.getBoundingClientRect();
    const box = (centre, size) => L.bounds(centre.subtract([size / 2, size / 2]), centre.add([size / 2, size / 2]));
    const taken = this.#keptClear.map((at) => box(map.latLngToContainerPoint(at), MARKER_PIXELS / 2));
    for (const control of this.root.querySelectorAll(".leaflet-control")) {
      const { left, top, right, bottom } = control.getBoundingClientRect();
      taken.push(L.bounds([left - corner.left, top - corner.top], [right - corner.left, bottom - corner.top]));
    }
    for (const { place, marker, leader } of this.#pins) {
      const at = this.#at(place), pixel = map.latLngToContainerPoint(at);
      const isFree = (spot) => (view.contains(spot) || !view.contains(pixel)) && !taken.some((t) => t.intersects(spot));
      const centre = pixel.add(OFFSETS.find((offset) => isFree(box(pixel.add(offset), MARKER_PIXELS))) ?? [0, 0]);
      taken.push(box(centre, MARKER_PIXELS));
      marker.setLatLng(map.containerPointToLatLng(centre));
      leader.setLatLngs([at, marker.getLatLng()]);
    }
  }

  #fit(points) {
    if (points.length) this.#map.fitBounds(points, { padding: [45, 45], maxZoom: 16, animate: false });
  }

  /** On the same side of the date line as the rest of the city. */
  #at({ latitude, longitude }) {
    this.#longitude ??= longitude;
    return L.latLng(latitude, longitude + 360 * Math.round((this.#longitude - longitude) / 360));
  }
}
