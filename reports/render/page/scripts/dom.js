// Making elements, and writing figures. The scripts are joined into one block, in the order of `SCRIPTS`.
// Nothing is ever parsed as HTML, so users' text stays text.

const byId = (id) => document.getElementById(id);
const isNothing = (value) => value === null || value === undefined || value === false;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (!isNothing(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => !isNothing(child)));
  return element;
}

// An attribute whose value is a function is a listener for the event of that name.
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function replace(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const highest = (items, measure) =>
  items.reduce((best, item) => (measure(item) > measure(best) ? item : best), items[0]);

const whole = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
const spaced = (name) => name.replace(/^(not|still)-/, "$1 ");
const short = (number) => String(Number(number.toPrecision(3)));
const kibibytes = (bytes) => `${short(bytes / 1024)} KiB`;
const PYTHON_WORDS = new Map([
  [true, "True"],
  [false, "False"],
  [null, "None"],
]);
const configText = (config) =>
  Object.entries(config)
    .map(([name, value]) => `${name}=${PYTHON_WORDS.get(value) ?? value}`)
    .join(", ");

function figure(number) {
  if (isNothing(number)) return "";
  const size = Math.abs(number);
  if (size === 0 || (size >= 0.01 && size < 1e4)) return short(number);
  return Number(short(number)).toExponential().replace("+", "");
}

const percent = (share) => `${Number((100 * share).toPrecision(2)).toLocaleString("en-US", { maximumSignificantDigits: 2 })}%`;

// A line may not break inside a number, as it would after the sign of an exponent.
const unbroken = (text) =>
  text.split(/(\d[\d.]*e[-+]?\d+)/).map((piece, at) => (at % 2 ? html("span", { class: "number" }, piece) : piece));

function duration(seconds) {
  if (seconds === 0 || seconds >= 1) return `${short(seconds)} s`;
  return seconds >= 1e-3 ? `${short(seconds * 1e3)} ms` : `${short(seconds * 1e6)} µs`;
}
