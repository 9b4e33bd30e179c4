// The filters' lists, and the legend. The count beside a choice is of the cells that it would show.

const form = byId("filters");
const MOST_MESSAGES = 300; // in the list of causes
const STANDINGS = { fails: "All that fail", unknown: "All that are unknown", holds: "All that hold" };

// For each filter that has counts, how many cells have each of its values, under all the other filters.
function countCells(shown, among, filters) {
  const counts = Object.fromEntries(CELL_FILTERS.map((name) => [name, new Map()]));
  for (const row of shown) {
    for (const column of among) {
      const values = valuesAt(row, column);
      const unmet = CELL_FILTERS.filter((name) => filters[name] && !values[name].includes(filters[name]));
      for (const name of unmet.length > 1 ? [] : unmet.length ? unmet : CELL_FILTERS) {
        for (const value of values[name]) counts[name].set(value, (counts[name].get(value) ?? 0) + 1);
      }
    }
  }
  return counts;
}

const occurring = countCells(rows, columns, {});

function drawChoices() {
  const option = (value, text) => html("option", { value, "data-text": text }, text);
  const section = (label, options) => options.length > 0 && html("optgroup", { label }, options);
  const found = (name, pairs) =>
    pairs.filter(([value]) => occurring[name].has(value)).map(([value, text]) => option(value, text));
  const offer = (name, options, useful) => (fill(form.elements[name], {}, options).hidden = !useful);
  const verdicts = Object.values(data.verdicts).map(({ name }) => [name, spaced(name)]);
  const marks = Object.values(FLAGS).map(({ name, title }) => [name, title]);
  const causes = [...new Set(data.groups.map((group) => group.cause))].map((key) => option(key, causeOf(key).title));
  const messages = data.groups.slice(0, MOST_MESSAGES).map(({ key, message }) => option(key, message.slice(0, 80)));
  const changes = [...occurring.change.keys()].map((name) => option(name, spaced(name)));
  const targets = Object.entries(data.targets).map((target) => option(...target));
  const standings = found("verdict", Object.entries(STANDINGS));
  offer("verdict", [standings, section("Verdicts", found("verdict", verdicts)), section("Marks", found("verdict", marks))], true);
  offer("cause", [causes, section("One message", messages)], causes.length > 0);
  offer("change", changes, changes.length > 0);
  offer("environment", environments.map((each) => option(each.id, nameOf(each))), environments.length > 1);
  offer("target", targets, targets.length > 1);
}

function drawCounts() {
  const counts = countCells(view.candidates, view.columns, state);
  for (const name of CELL_FILTERS) {
    for (const option of form.elements[name].querySelectorAll("[data-text]")) {
      option.textContent = `${option.dataset.text} (${whole(counts[name].get(option.value) ?? 0)})`;
    }
  }
}

function drawLegend() {
  const entry = (symbol, text, title) => html("span", { title, class: title && "verdict" }, symbol, text);
  const corner = (symbol) => html("span", { class: `mark ${symbol ? "" : "reused"}`, "data-corner": symbol || null });
  const verdicts = Object.values(data.verdicts).filter((verdict) => occurring.verdict.has(verdict.name));
  const interpreted = columns.some((column) => column.mode === "interpret");
  const { change } = occurring;
  replace(
    byId("legend"),
    verdicts.map((verdict) => entry(markOf(verdict), spaced(verdict.name), verdict.meaning)),
    interpreted &&
      entry(markOf(verdictsByName.get("passed"), "interpret"), "interpreted: says nothing of the compiler"),
    Object.values(FLAGS).map((flag) => "symbol" in flag && occurring.verdict.has(flag.name) && entry(corner(flag.symbol), flag.title)),
    (change.has("regressed") || change.has("missing")) && entry(corner("▼"), "regressed or missing since the baseline"),
    change.has("fixed") && entry(corner("▲"), "fixed"),
    environments.some((each) => each.unofficial) && entry("† ", "an unofficial pair of torch and Triton"),
  );
}
