// The results, as table.py and details.py wrote them into the page.

const data = JSON.parse(byId("table-data").textContent);
const { rows, columns, environments } = data;
const verdictsByName = new Map(Object.values(data.verdicts).map((verdict) => [verdict.name, verdict]));
const environmentsById = new Map(environments.map((environment) => [environment.id, environment]));

rows.forEach((row, index) => {
  const [, file, test = "", parameters = ""] = row.case.match(/^(.*?)(?:::([^[]*)(.*))?$/s); // as `split_case`
  rows[index] = { index, parts: [file, test, parameters], kernels: "", groups: {}, messages: {}, flags: {}, changes: {}, ...row };
});
columns.forEach((column, index) => Object.assign(column, { index, environment: environments[column.environment] }));

// A flag without a symbol is only a filter.
const FLAGS = {
  c: { name: "skips-configurations", symbol: "!", title: "the autotuner skips a failing configuration" },
  t: { name: "slower", symbol: "+", title: "slower than an earlier build" },
  d: { name: "disputed", symbol: "≠", title: "merged runs disagree" },
  m: { name: "moved", title: "a checked tensor drifted" },
  u: { name: "unexplained", title: "no kernel is to blame" },
  r: { name: "reused", symbol: "", title: "taken from the interrupted run" },
};

const verdictAt = (row, column) => data.verdicts[row.verdicts[column.index]];
const groupAt = (row, column) => data.groups[row.groups[column.index]];
const messageAt = (row, column) => data.messages[row.messages[column.index]];
const flagsAt = (row, column) => [...(row.flags[column.index] ?? "")].map((letter) => FLAGS[letter]);
const causeOf = (key) => data.causes[key] ?? { title: key };
const nameOf = (environment) => environment.name + (environment.rest && ` (${environment.rest})`);
const platformOf = (column) => `${column.target} ${column.mode}`;
const onPlatformOf = (column) => columns.filter((other) => platformOf(other) === platformOf(column));

function changeAt(row, column) {
  const [name, before, against] = row.changes[column.index] ?? [];
  return name && { name, before, against };
}

// An interpreted pass is no evidence about a release, so it does not look like a GPU's.
const looksOf = (verdict, mode) => `v-${verdict.name}${mode === "interpret" ? " interpreted" : ""}`;
const signOf = (verdict) => (verdict.standing === "fails" ? "✕" : verdict.symbol);
const markOf = (verdict, mode) =>
  html("span", { class: `mark ${looksOf(verdict, mode)}`, "aria-hidden": true }, verdict.symbol);

// The details are most of the file, so they come last, and the table is drawn before they have been read.
const loaded = new Promise((done) => document.addEventListener("DOMContentLoaded", done));
let packed;

async function unpack(kind, index) {
  await loaded;
  packed ??= JSON.parse(byId("details-data").textContent);
  const { blocks, perBlock } = packed[kind];
  const at = Math.floor(index / perBlock);
  if (typeof blocks[at] === "string") {
    const bytes = Uint8Array.from(atob(blocks[at]), (character) => character.charCodeAt(0));
    blocks[at] = new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
  }
  return (await blocks[at])[index % perBlock];
}

// For each column, all that is known of the row's cell there, or null.
async function detailsOf(row) {
  const cells = await unpack("rows", row.index);
  const named = (cell, kind) =>
    cell[kind].map((values) => Object.fromEntries(packed.fields[kind].map((name, at) => [name, values[at]])));
  return cells.map((cell) => cell && { ...cell, outputs: named(cell, "outputs"), timings: named(cell, "timings") });
}

const logOf = (cell) => unpack("logs", cell.log);
