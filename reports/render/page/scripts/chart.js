// One kind of chart: lines with markers, over named places, with limits drawn across.

const CHART = { widest: 560, height: 220, left: 58, right: 14, top: 14, bottom: 42 };
const BAND = 34; // above the scale, for what is not a number
const APART = 7; // between the series of one place, so that equal values do not hide each other
const SHAPES = [
  "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0",
  "M-3.2-3.2h6.4v6.4h-6.4z",
  "M0-4.2L4.2 3.4H-4.2z",
  "M0-4.6L4.6 0L0 4.6L-4.6 0z",
  "M0 4.2L4.2-3.4H-4.2z",
  "M-1.4-4h2.8v2.6h2.6v2.8h-2.6v2.6h-2.8v-2.6h-2.6v-2.8h2.6z",
];

// Each scale maps a value to 0..1. Zero on a logarithmic scale is at the bottom.
function logScale(values) {
  const positive = values.filter((value) => value > 0);
  const low = Math.floor(Math.log10(Math.min(...positive, Math.max(...positive, 1e-30))) - 0.05);
  const high = Math.ceil(Math.log10(Math.max(...positive, 1e-30)) + 0.05);
  const every = Math.ceil((high - low) / 5);
  const ticks = [];
  for (let power = low; power <= high; power += every) ticks.push(Number(`1e${power}`));
  return { ticks, place: (value) => Math.max(0, Math.min(1, (Math.log10(value) - low) / (high - low))) };
}

function linearScale(values) {
  const most = Math.max(...values) * 1.08 || 1;
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => most / each <= 5) ?? 10 * power;
  const ticks = Array.from({ length: Math.floor(most / step) + 1 }, (_, index) => index * step);
  return { ticks, place: (value) => Math.min(1, value / most) };
}

// places: [{name, at (0..1), current}]
// series: [{name, style (an index), dashed, points: for each place {value, spread, note, flagged, label} or nothing}]
// limits: [{name, value}]
function chart({ title, caption, places, series, limits = [], scale, format }) {
  const { height, left, right, top, bottom } = CHART;
  const width = Math.min(CHART.widest, innerWidth - 36); // so that a narrow screen does not shrink the labels
  const points = series.flatMap((each) => each.points.filter(Boolean));
  const values = [...points.map((point) => point.value + (point.spread ?? 0)), ...limits.map((limit) => limit.value)];
  const { ticks, place } = scale(values.filter(Number.isFinite));
  const x = (at) => left + 14 + places[at].at * (width - left - right - 28);
  const band = values.every(Number.isFinite) ? 0 : BAND;
  const y = (value) => (Number.isFinite(value) ? top + band + (1 - place(value)) * (height - top - band - bottom) : top + 6);
  const styles = Math.max(...series.map((each) => each.style));
  const beside = ({ style }) => (at) => x(at) + (style - styles / 2) * APART;
  const across = (value, kind) => svg("path", { class: kind, d: `M${left} ${y(value)}H${width - right}` });
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title}. The figures follow as a table.` },
    places.map(
      (each, at) => each.current && svg("path", { class: "current", d: `M${x(at)} ${top}V${height - bottom}` }),
    ),
    band > 0 && [
      svg("rect", { class: "band", x: left, y: top - 5, width: width - left - right, height: 22 }),
      svg("text", { x: left - 6, y: top + 10, class: "end" }, "NaN or ∞"),
    ],
    ticks.map((tick) => [
      across(tick, "rule"),
      svg("text", { x: left - 6, y: y(tick) + 4, class: "end" }, format(tick)),
    ]),
    places.map((_, at) => placeLabel(places, at, x(at), width)),
    limits.map((limit) => across(limit.value, "limit")),
    series.map((each) => seriesElement(each, places, beside(each), y, format)),
    limits.map((limit) => svg("text", { x: width - right, y: y(limit.value) - 4, class: "end named" }, limit.name)),
  );
  return html(
    "figure",
    {},
    html("figcaption", {}, html("strong", {}, title), html("p", { class: "muted" }, caption)),
    drawing,
    html("div", { class: "key" }, series.filter((each) => !each.dashed).map(keyEntry)),
    html("details", {}, html("summary", {}, "As a table"), figuresTable(places, series, format)),
  );
}

function placeLabel(places, at, x, width) {
  const { name, current } = places[at];
  const y = CHART.height - CHART.bottom + 16;
  const crowded = places.length * highest(places, (each) => each.name.length).name.length > width / 8;
  if (!current && at % Math.ceil((places.length * 24) / width)) return null;
  const attributes = { x, y, class: `${crowded ? "end" : "middle"}${current ? " named" : ""}` };
  if (!crowded) return svg("text", attributes, name);
  const text = name.length > 12 ? `${name.slice(0, 6)}…${name.slice(-5)}` : name;
  return svg("text", { ...attributes, y: y - 4, transform: `rotate(-25 ${x} ${y - 4})` }, svg("title", {}, name), text);
}

const pointText = (point, format) =>
  [Number.isFinite(point.value) ? format(point.value) : "not finite", point.note].filter(Boolean).join(", ");

// A place with no point breaks the line: nothing is drawn where nothing was observed.
function seriesElement({ name, style, dashed, points }, places, x, y, format) {
  const joins = (at) => Number.isFinite(points[at]?.value);
  const steps = points.map((point, at) => (joins(at) ? `${joins(at - 1) ? "L" : "M"}${x(at)} ${y(point.value)}` : ""));
  const markers = points.map(
    (point, at) =>
      point &&
      svg(
        "g",
        { class: "point", transform: `translate(${x(at)} ${y(point.value)})` },
        svg("title", {}, `${name}, ${places[at].name}: ${pointText(point, format)}`),
        point.spread > 0 && whisker(y(point.value) - y(point.value + point.spread)),
        svg("path", { class: "marker", d: SHAPES[style] }),
        point.flagged && svg("circle", { class: "flagged", r: 8 }),
        point.flagged && point.label && svg("text", { y: style % 2 ? 19 : -11, class: "middle named" }, point.label),
      ),
  );
  const line = svg("path", { class: "trace", d: steps.join("") });
  return svg("g", { class: `series-${style}${dashed ? " dashed" : ""}` }, line, markers);
}

const whisker = (reach) => svg("path", { class: "trace", d: `M-4 ${-reach}h8M0 ${-reach}V${reach}M-4 ${reach}h8` });

function keyEntry({ name, style }) {
  const marker = svg("path", { class: "marker", d: SHAPES[style] });
  return html("span", {}, svg("svg", { viewBox: "-6 -6 12 12", class: `series-${style}` }, marker), name);
}

function figuresTable(places, series, format) {
  const line = (each, at) => [
    each.name,
    ...series.map(({ points }) => (points[at] ? pointText(points[at], format) : "–")),
  ];
  return listOf(["", ...series.map((each) => each.name)], places.map(line));
}

// A column that is empty on every line is left out.
function listOf(headings, lines) {
  const used = headings
    .map((_, at) => at)
    .filter((at) => lines.some((line) => !isNothing(line[at]) && line[at] !== ""));
  const head = html(
    "tr",
    {},
    used.map((at) => html("th", { scope: "col" }, headings[at])),
  );
  const body = lines.map((line) =>
    html(
      "tr",
      {},
      used.map((at) => html("td", {}, line[at])),
    ),
  );
  return html("div", { class: "wide", tabindex: 0 }, html("table", { class: "list" }, head, body));
}
