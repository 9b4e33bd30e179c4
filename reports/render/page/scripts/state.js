// The filters and the open cell, which live in the page's address, and which rows and columns they select.

const KEYS = ["q", "verdict", "cause", "change", "environment", "target", "rows", "case", "column", "kernel", "launches", "theme"];
const MANY_ROWS = 100; // a longer table opens on the rows that fail or differ
const CELL_FILTERS = ["verdict", "cause", "change"];
const state = {};

function readAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const theme = state.theme ?? "";
  for (const key of KEYS) state[key] = parameters.get(key) ?? "";
  state.theme ||= theme;
  if (!location.hash && rows.length > MANY_ROWS && rows.some((row) => isNotable(row, columns))) state.rows = "differ";
  state.rows ||= "all";
  if (state.theme && !parameters.has("theme")) writeAddress(false);
}

const addressOf = (values) => `#${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;
const linkTo = (values) => addressOf({ rows: "all", theme: state.theme, ...values });

// The browser's Back undoes a step.
function writeAddress(isStep) {
  history[isStep ? "pushState" : "replaceState"](null, "", addressOf(state));
}

function openCell() {
  const row = rows.find((each) => each.case === state.case);
  const column = columns.find((each) => each.key === state.column);
  return row && column ? { row, column } : null;
}

// As `Grid.differs`, over the columns that are shown.
function differs(row, among) {
  const outcome = (column) => groupAt(row, column) ?? verdictAt(row, column).name.replace("compiled", "passed");
  const observed = among.filter((column) => column.observed);
  return observed.some((column) => outcome(column) !== outcome(observed[0]));
}

const isNotable = (row, among) =>
  differs(row, among) ||
  among.some((column) => verdictAt(row, column).standing === "fails" || row.changes[column.index] !== undefined);

const cellsAreFiltered = () => CELL_FILTERS.some((name) => state[name]);

// For each of `CELL_FILTERS`, the values that select this cell.
function valuesAt(row, column) {
  const [verdict, group, change] = [verdictAt(row, column), groupAt(row, column), changeAt(row, column)];
  return {
    verdict: [verdict.name, verdict.standing, ...flagsAt(row, column).map((flag) => flag.name)],
    cause: group ? [...new Set([group.cause, group.key])] : [],
    change: change ? [change.name] : data.hasBaseline && verdict.name !== "not-observed" ? ["unchanged"] : [],
  };
}

const cellMatches = (row, column) =>
  CELL_FILTERS.every((name) => !state[name] || valuesAt(row, column)[name].includes(state[name]));

function textOf(row) {
  const messages = [...new Set(Object.values(row.messages))].map((index) => data.messages[index]);
  const keys = new Set(Object.values(row.groups).map((index) => data.groups[index].cause));
  const causes = [...keys].flatMap((key) => [key, causeOf(key).title]);
  return [row.case, row.kernels, ...causes, ...messages].join("\n").toLowerCase();
}

const soughtWords = () => state.q.toLowerCase().split(/\s+/).filter(Boolean);
const rowHas = (row, words) => words.every((word) => (row.text ??= textOf(row)).includes(word));

function selectColumns() {
  return columns.filter(
    (column) =>
      (!state.environment || column.environment.id === state.environment) &&
      (!state.target || column.target === state.target),
  );
}

// Those that the filters on whole rows leave.
function selectRows(among) {
  const words = soughtWords();
  // With one environment shown, what matters is still whether the others agree with it.
  const compared = state.environment ? columns : among;
  return rows.filter((row) => rowHas(row, words) && (state.rows !== "differ" || isNotable(row, compared)));
}
