// The four plots. Each takes a cell, as a row and a column, and gives a figure, or null where it has nothing to show.

const LONGEST_SWEEP = 300; // cases of one function that are searched for a sweep

function releasesAround(column, among = onPlatformOf(column)) {
  const shown = [...new Set(among.map((each) => each.environment))];
  const distinct = new Set(shown.map((environment) => environment.name)).size === shown.length;
  return shown.map((environment, at) => ({
    environment,
    name: distinct ? environment.name : nameOf(environment),
    at: shown.length > 1 ? at / (shown.length - 1) : 0.5,
    current: environment === column.environment,
  }));
}

// One series for each name that the points of any place have. Where there are too many, the highest are kept.
function seriesOf(pointsByPlace) {
  const peaks = [...groupBy(pointsByPlace.flat(), (point) => point.name).values()].map(highestPoint);
  const kept = [...peaks].sort((one, other) => other.value - one.value).slice(0, SHAPES.length);
  return peaks
    .filter((peak) => kept.includes(peak))
    .map(({ name }, style) => ({
      name,
      style,
      points: pointsByPlace.map((points) => highestPoint(points.filter((point) => point.name === name))),
    }));
}

const highestPoint = (points) => highest(points, (point) => point.value);

// How much of its allowance an output uses. Integers have none, and a NaN uses it all.
function shareOf(output) {
  if (output.allowed > 0 && !isNothing(output.error)) return output.error / output.allowed;
  return output.within ? 0 : Infinity;
}

// Errors within a decade or so are easier to compare on a linear scale.
const errorScale = (values) =>
  (Math.max(...values) > 20 * Math.min(...values.filter((value) => value > 0)) ? logScale : linearScale)(values);

async function errorPlot(row, column) {
  const cells = await detailsOf(row);
  const point = (output) => ({
    name: output.name,
    value: shareOf(output),
    flagged: !output.within,
    note: !output.within && "outside",
  });
  const series = seriesOf(onPlatformOf(column).map((each) => cells[each.index]?.outputs.map(point) ?? []));
  if (!series.length) return null;
  return chart({
    title: "Error across releases",
    caption: "As a multiple of what is allowed, in the worst configuration. A ring marks one outside.",
    places: releasesAround(column),
    series,
    limits: [{ name: "allowed", value: 1 }],
    scale: errorScale,
    format: (value) => `${figure(value)}×`,
  });
}

// A sweep is the cases of one function whose ids are the same but for the length.
async function sweepOf(row, column) {
  const swept = async (each) =>
    ((await detailsOf(each))[column.index]?.outputs ?? []).filter((output) => output.sequence_length > 0);
  const own = await swept(row);
  if (!own.length) return [];
  const skeleton = (each) => each.parts[2].replace(/\d+/g, "#");
  const numbers = (each) => each.parts[2].match(/\d+/g) ?? [];
  const alike = (each) =>
    each.parts[0] === row.parts[0] && each.parts[1] === row.parts[1] && skeleton(each) === skeleton(row);
  const lengthAlone = (each, length) =>
    numbers(each).every((number, at) => number === numbers(row)[at] || Number(number) === length);
  const nearby = rows.filter((each) => alike(each) && Math.abs(each.index - row.index) <= LONGEST_SWEEP);
  const outputs = await Promise.all(nearby.map(swept));
  return nearby.flatMap((each, at) => outputs[at].filter((output) => lengthAlone(each, output.sequence_length)));
}

async function lengthPlot(row, column) {
  const sweep = groupBy(await sweepOf(row, column), (output) => output.sequence_length);
  const lengths = [...sweep.keys()].sort((one, other) => one - other);
  if (lengths.length < 2) return null;
  const point = (output) => ({ name: output.name, value: output.error ?? Infinity, flagged: !output.within, output });
  const series = seriesOf(lengths.map((length) => sweep.get(length).map(point)));
  const references = series.map(({ name, style, points }) => ({
    name: `${name}, plain torch`,
    style,
    dashed: true,
    points: points.map((each) => !isNothing(each?.output.reference_error) && { value: each.output.reference_error }),
  }));
  const span = Math.log(lengths.at(-1) / lengths[0]);
  return chart({
    title: "Error against sequence length",
    caption: `On ${nameOf(column.environment)}. Relative RMS error. Dashed is what rounding costs plain torch in the same dtype.`,
    places: lengths.map((length) => ({ name: String(length), at: Math.log(length / lengths[0]) / span })),
    series: [...series, ...references],
    scale: errorScale,
    format: figure,
  });
}

async function sharedPlot(row, column) {
  const cells = await detailsOf(row);
  const measured = (each) => (cells[each.index]?.kernels ?? []).filter((kernel) => !isNothing(kernel.shared_bytes));
  const binary = (kernel) => `${kernel.name}(${configText(kernel.config)})`;
  // A case that stopped early has a point only if it came to the largest binary, or to one that is over the limit.
  const pointsIn = (each) => {
    const largest = highest(onPlatformOf(each).flatMap(measured), (kernel) => kernel.shared_bytes);
    const tells = (kernel) => binary(kernel) === binary(largest) || kernel.shared_bytes > data.limits[each.target];
    const isWhole = verdictAt(row, each).standing === "holds" || measured(each).some(tells);
    return (isWhole ? measured(each) : []).map((kernel) => ({
      name: each.target,
      value: kernel.shared_bytes / 1024,
      flagged: kernel.shared_bytes > data.limits[each.target],
      label: each.target,
      note: kernel.name + (kernel.skipped ? ", which the autotuner skips" : ""),
    }));
  };
  const compiled = columns.filter((each) => each.mode !== "interpret");
  const places = releasesAround(column, compiled);
  const series = seriesOf(
    places.map((place) => compiled.filter((each) => each.environment === place.environment).flatMap(pointsIn)),
  );
  if (!series.some((each) => each.points.some((point) => point?.value > 0))) return null;
  const limits = groupBy(
    series.map((each) => each.name).filter((target) => data.limits[target]),
    (target) => data.limits[target],
  );
  return chart({
    title: "Shared memory across releases",
    caption: "Of the largest binary, where the case came to it. A ring marks one over its target's limit.",
    places,
    series,
    limits: [...limits].map(([bytes, targets]) => ({ name: `${targets.join(", ")} limit, ${kibibytes(bytes)}`, value: bytes / 1024 })),
    scale: linearScale,
    format: (value) => kibibytes(value * 1024),
  });
}

async function timePlot(row, column) {
  const cells = await detailsOf(row);
  const alike = onPlatformOf(column).map((each) => cells[each.index]);
  const cards = new Set(alike.map((cell) => cell?.gpu).filter(Boolean));
  const pointsIn = (cell) =>
    (cell?.timings ?? []).map((timing) => ({
      name: cards.size > 1 ? `${timing.name} on ${cell.gpu}` : timing.name,
      value: timing.seconds,
      spread: timing.noise,
      flagged: Boolean(timing.slower_than),
      note: slowdownText(timing),
    }));
  const series = seriesOf(alike.map(pointsIn));
  if (!series.length) return null;
  return chart({
    title: "Kernel time across releases",
    caption:
      "Whiskers are the noise between repeats. A ring marks a time that exceeds the previous release's, " +
      "or the baseline's, by a tenth, by 2 µs and by three times the noise of both.",
    places: releasesAround(column),
    series,
    scale: linearScale,
    format: duration,
  });
}

// An anchor or a faster build may be the baseline's, which these results may know only by its id.
function buildNamed(text) {
  const id = text.replace(/ \(baseline\)$/, "");
  return environmentsById.has(id) ? nameOf(environmentsById.get(id)) + text.slice(id.length) : text;
}

const slowdownText = ({ slower_than: faster, slowdown, kernel }) =>
  faster ? `slower: ${figure(slowdown)}× the time of ${buildNamed(faster)}${kernel ? `, mostly in ${kernel}` : ""}` : "";

const PLOTS = { error: errorPlot, length: lengthPlot, shared: sharedPlot, time: timePlot };
