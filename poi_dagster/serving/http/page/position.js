// Reads a position as people write it: 35.2271, -80.8431 or 35.2271N 80.8431W or 35°13'37.6"N 80°50'35.2"W.

const NUMBER = String.raw`(\d+(?:\.\d*)?|\.\d+)`;
const ANGLE = String.raw`([+-]?)${NUMBER}(?:\s*[°º](?:\s*${NUMBER}\s*['′’](?:\s*${NUMBER}\s*(?:["″”]|''))?)?)?`;
const pair = (one) => new RegExp(String.raw`^[([]?\s*${one}(?:\s*[,;]\s*|\s+|(?<=[NSEW])|(?=[NSEW]))${one}\s*[)\]]?$`);
/** Each gives, twice over: a letter before, a sign, degrees, minutes, seconds and a letter after. */
const FORMS = [`()${ANGLE}()`, `()${ANGLE}\\s*([NSEW])`, `([NSEW])\\s*${ANGLE}()`].map(pair);

/** The latitude and the longitude, or null unless the whole text is understood. */
export function parsePosition(text) {
  const plain = text.trim().toUpperCase().replace(/[−–]/g, "-");
  const found = FORMS.map((form) => form.exec(plain)).find(Boolean);
  if (!found) return null;
  const [first, second] = [found.slice(1, 7), found.slice(7)].map(angle);
  const [latitude, longitude] = first.axis === "longitude" ? [second, first] : [first, second];
  if (first.axis && first.axis === second.axis) return null;
  return Math.abs(latitude.value) <= 90 && Math.abs(longitude.value) <= 180 ? [latitude.value, longitude.value] : null;
}

function angle([before, sign, degrees, minutes = 0, seconds = 0, after]) {
  const letter = before || after, size = +degrees + minutes / 60 + seconds / 3600;
  // -80W could mean either side.
  const isClear = !(sign && letter) && minutes < 60 && seconds < 60;
  return {
    axis: { N: "latitude", S: "latitude", E: "longitude", W: "longitude" }[letter],
    value: isClear ? size * (/[-SW]/.test(sign + letter) ? -1 : 1) : NaN,
  };
}
