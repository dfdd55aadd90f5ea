// A small Web Mercator map that needs no tiles: places as dots, visits as a path, suggestions as buttons.

const TILE = 256, MIN_ZOOM = 1, MAX_ZOOM = 19, PICK_PIXELS = 16, EQUATOR_METRES = 40075017;

function project({ latitude, longitude }) {
  const sine = Math.sin((Math.max(-85, Math.min(85, latitude)) * Math.PI) / 180);
  return { x: longitude / 360 + 0.5, y: 0.5 - Math.atanh(sine) / (2 * Math.PI) };
}

export class CityMap {
  places = [];
  visits = [];
  suggestions = [];
  tiles = null;
  #centre = { x: 0.5, y: 0.5 };
  #zoom = 2;
  #images = new Map();

  /** `onPick` is given the place that was clicked, and `nameOf` words one. */
  constructor(root, onPick, nameOf) {
    Object.assign(this, { root, onPick, nameOf, canvas: root.querySelector("canvas") });
    const [closer, farther] = root.querySelectorAll(".zoom button");
    closer.onclick = () => this.#zoomBy(1);
    farther.onclick = () => this.#zoomBy(-1);
    this.#followPointer();
    new ResizeObserver(() => this.draw()).observe(root);
  }

  show(visits, suggestions) {
    Object.assign(this, { visits, suggestions });
    const markers = suggestions.map((place) => {
      const marker = Object.assign(document.createElement("button"), { className: "rank", textContent: place.rank });
      marker.title = marker.ariaLabel = this.nameOf(place);
      marker.onclick = () => this.onPick(place);
      return marker;
    });
    // The likeliest goes last, and so on top.
    this.root.querySelector(".markers").replaceChildren(...markers.reverse());
    this.#fit([...visits.slice(-5), ...suggestions].map(project));
    this.draw();
  }

  draw() {
    const { canvas } = this, { clientWidth: width, clientHeight: height } = this.root;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d"), style = getComputedStyle(this.root);
    const colour = (name) => style.getPropertyValue(name);
    const dot = ({ x, y }, radius) => {
      pen.beginPath();
      pen.arc(x, y, radius, 0, 2 * Math.PI);
      pen.fill();
    };
    const line = (from, to) => {
      pen.beginPath();
      pen.moveTo(from.x, from.y);
      pen.lineTo(to.x, to.y);
      pen.stroke();
    };
    pen.scale(devicePixelRatio, devicePixelRatio);
    if (this.tiles) this.#drawTiles(pen, width, height);
    pen.fillStyle = colour("--other");
    for (const place of this.places) dot(this.pixelOf(place), 3);

    const path = this.visits.map((visit) => this.pixelOf(visit)), here = path.at(-1);
    pen.strokeStyle = colour("--next");
    pen.setLineDash([5, 5]);
    for (const place of here ? this.suggestions : []) {
      pen.lineWidth = 1 + 6 * place.probability;
      line(here, this.pixelOf(place));
    }
    pen.setLineDash([]);
    pen.fillStyle = pen.strokeStyle = colour("--past");
    pen.lineWidth = 2;
    path.forEach((point, index) => {
      pen.globalAlpha = 0.15 + 0.85 * ((index + 1) / path.length) ** 2;
      if (index) line(path[index - 1], point);
      dot(point, point === here ? 9 : 5);
    });
    if (here) {
      pen.globalAlpha = 0.2;
      dot(here, 22);
    }
    [...this.root.querySelector(".markers").children].reverse().forEach((marker, index) => {
      const { x, y } = this.pixelOf(this.suggestions[index]);
      Object.assign(marker.style, { left: `${x}px`, top: `${y}px` });
    });
    this.#drawScale();
  }

  pixelOf(place) {
    const { x, y } = project(place), size = this.#worldSize;
    // The short way round, for a city on the date line.
    const east = ((x - this.#centre.x + 1.5) % 1) - 0.5;
    return { x: east * size + this.#width / 2, y: (y - this.#centre.y) * size + this.#height / 2 };
  }

  get #worldSize() { return TILE * 2 ** this.#zoom; }
  get #width() { return this.canvas.width / devicePixelRatio; }
  get #height() { return this.canvas.height / devicePixelRatio; }

  #fit(points) {
    if (!points.length) return;
    const xs = points.map(({ x }) => ((x - points[0].x + 1.5) % 1) - 0.5 + points[0].x), ys = points.map(({ y }) => y);
    const [left, right, top, bottom] = [Math.min(...xs), Math.max(...xs), Math.min(...ys), Math.max(...ys)];
    const size = 0.72 * Math.min(this.root.clientWidth / (right - left), this.root.clientHeight / (bottom - top));
    this.#centre = { x: (left + right) / 2, y: (top + bottom) / 2 };
    this.#zoom = Math.max(MIN_ZOOM, Math.min(16, Math.log2(size / TILE)));
  }

  #zoomBy(steps, x = this.#width / 2, y = this.#height / 2) {
    const [right, down] = [x - this.#width / 2, y - this.#height / 2];
    this.#move(-right, -down);
    this.#zoom = Math.max(MIN_ZOOM, Math.min(MAX_ZOOM, this.#zoom + steps));
    this.#move(right, down);
    this.draw();
  }

  #move(right, down) {
    this.#centre = { x: (this.#centre.x - right / this.#worldSize + 1) % 1, y: this.#centre.y - down / this.#worldSize };
  }

  #placeAt({ offsetX, offsetY }) {
    let nearest = null, least = PICK_PIXELS;
    for (const place of [...this.places, ...this.visits]) {
      const { x, y } = this.pixelOf(place), distance = Math.hypot(x - offsetX, y - offsetY);
      if (distance < least) [nearest, least] = [place, distance];
    }
    return nearest;
  }

  #followPointer() {
    const { canvas } = this, pressed = new Map();
    const spread = ([a, b]) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    let dragged = 0;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      pressed.set(event.pointerId, event);
      dragged = pressed.size > 1 ? Infinity : 0;
    };
    canvas.onpointermove = (event) => {
      const before = pressed.get(event.pointerId);
      if (!before) {
        const place = this.#placeAt(event);
        canvas.title = place ? this.nameOf(place) : "";
        canvas.style.cursor = place ? "pointer" : "";
        return;
      }
      const apart = pressed.size > 1 && spread(pressed.values());
      pressed.set(event.pointerId, event);
      if (apart) return this.#zoomBy(Math.log2(spread(pressed.values()) / apart));
      const [right, down] = [event.clientX - before.clientX, event.clientY - before.clientY];
      dragged += Math.hypot(right, down);
      this.#move(right, down);
      this.draw();
    };
    canvas.onpointercancel = (event) => pressed.delete(event.pointerId);
    canvas.onpointerup = (event) => {
      const place = pressed.delete(event.pointerId) && dragged < 6 && this.#placeAt(event);
      if (place) this.onPick(place);
    };
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.#zoomBy(-event.deltaY / 300, event.offsetX, event.offsetY);
    }, { passive: false });
  }

  #drawTiles(pen, width, height) {
    const level = Math.round(this.#zoom), count = 2 ** level, size = this.#worldSize / count;
    const [left, top] = [this.#centre.x * count - width / 2 / size, this.#centre.y * count - height / 2 / size];
    for (let x = Math.floor(left); x < left + width / size; x++) {
      for (let y = Math.max(Math.floor(top), 0); y < Math.min(top + height / size, count); y++) {
        const url = this.tiles.replace("{z}", level).replace("{x}", ((x % count) + count) % count).replace("{y}", y);
        if (!this.#images.has(url)) {
          this.#images.set(url, Object.assign(new Image(), { onload: () => this.draw(), src: url }));
        }
        const image = this.#images.get(url);
        if (image.naturalWidth) pen.drawImage(image, (x - left) * size, (y - top) * size, size + 0.5, size + 0.5);
      }
    }
  }

  #drawScale() {
    const perPixel = EQUATOR_METRES / Math.cosh((0.5 - this.#centre.y) * 2 * Math.PI) / this.#worldSize;
    const unit = 10 ** Math.floor(Math.log10(100 * perPixel));
    const metres = unit * [5, 2, 1].find((step) => step * unit <= 100 * perPixel);
    const scale = this.root.querySelector(".scale");
    scale.textContent = metres < 1000 ? `${metres} m` : `${metres / 1000} km`;
    scale.style.width = `${metres / perPixel}px`;
  }
}
