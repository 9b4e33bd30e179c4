// The view by kernel. A row opens to the kernel's launches and to the cases that reach it, under the same columns.

const FEW_KERNELS = 15;
const FEW_UNDER = 12; // launches, and cases, of an open row
const OUTCOMES = {
  agrees: { look: "passed", word: "agrees" },
  compiled: { look: "compiled", word: "compiled" },
  drifted: { look: "drifted", word: "drifted" },
  unjudged: { look: "untested", word: "not judged" },
  failed: { look: "compile-error", word: "failed" },
  wrong: { look: "wrong", word: "wrong" },
};
const KERNEL_WIDTHS = { name: 260, narrowestName: 150, worded: 118, symbol: 40 };

const gravityOf = (outcome) => data.outcomes.indexOf(outcome);
const kernelId = (file, name) => (file ? `${file}::${name}` : name);
const kernelTable = byId("kernel-table");
const kernels = data.kernels.map(({ name, file, cases, cells }, index) => ({
  name,
  file,
  index,
  id: kernelId(file, name),
  cases: cases.map((at) => rows[at]),
  cells: cells.map(([look, word, detail, time, tone, outcomes]) => ({ look, word, detail, time, tone, outcomes })),
}));
let kernelsDrawnFor = null;

// A search keeps the kernels that it names. If it names none, it keeps those that the matching cases reach.
function soughtKernels() {
  const words = soughtWords();
  const named = kernels.filter((kernel) => words.every((word) => kernel.id.toLowerCase().includes(word)));
  return named.length ? named : kernels.filter((kernel) => kernel.cases.some((row) => rowHas(row, words)));
}

async function drawKernels() {
  const shown = selectColumns();
  const room = kernelTable.parentElement.clientWidth;
  const wanted = JSON.stringify([state.q, state.kernel, state.launches, state.environment, state.target, room]);
  if (wanted === kernelsDrawnFor) return;
  kernelsDrawnFor = wanted;
  const name = Math.max(KERNEL_WIDTHS.narrowestName, Math.min(KERNEL_WIDTHS.name, room / 3));
  const worded = shown.length * KERNEL_WIDTHS.worded <= room - name;
  const width = Math.max(KERNEL_WIDTHS.symbol, Math.min(170, Math.floor((room - name) / shown.length)));
  const layout = { shown, worded };
  const has = (kernel) => shown.some((column) => kernel.cells[column.index].outcomes.includes(state.launches));
  const chosen = soughtKernels().filter((kernel) => !state.launches || has(kernel));
  const isOpen = (kernel) => Boolean(state.launches) || kernel.id === state.kernel;
  const first = Math.max(FEW_KERNELS, chosen.findIndex((kernel) => kernel.id === state.kernel) + 1);
  const bodies = await someOf(chosen, first, "kernel", "tbody", layout, (kernel) => kernelBody(kernel, isOpen(kernel), layout));
  if (wanted !== kernelsDrawnFor) return;
  const widest = Math.max(name, Math.min(520, room - width * shown.length));
  kernelTable.style.width = `${widest + width * shown.length}px`;
  const sizes = [widest, ...shown.map(() => width)].map((each) => html("col", { style: `width: ${each}px` }));
  const head = headOf(shown, width >= WIDTHS.alone, html("th", { rowspan: 2, class: "corner" }, "Kernel"));
  replace(kernelTable, html("colgroup", {}, sizes), head, bodies, !state.launches && otherCases(layout));
  const said = groupBy(chosen.flatMap((kernel) => kernel.cells), (cell) => cell.look);
  const entry = ([look, own]) => html("span", {}, markOf(verdictsByName.get(look)), [...new Set(own.map((cell) => cell.word))].join(", or "));
  replace(byId("kernel-legend"), !worded && [...said].map(entry));
  byId("launches").value = state.launches;
  const search = state.q.trim() && `, for the search “${state.q.trim()}”`;
  const part = state.launches || search ? `${whole(chosen.length)} of ` : "";
  byId("kernel-count").value = part + counted(kernels.length, "kernel") + search;
  byId("no-kernel").hidden = chosen.length > 0 || Boolean(search);
}

// Draws the first items, and a button that draws the rest in its own place.
async function someOf(items, first, noun, tag, { shown }, draw) {
  const count = items.length > first + 3 ? first : items.length;
  const rest = items.slice(count);
  const click = async () => more.replaceWith(...(await Promise.all(rest.map(draw))));
  const button = html("button", { class: "link", click }, `Show ${counted(rest.length, `more ${noun}`)}`);
  const line = html("tr", { class: "more" }, html("th", { colspan: shown.length + 1 }, button));
  const more = tag === "tr" ? line : html(tag, {}, line);
  return [await Promise.all(items.slice(0, count).map(draw)), rest.length > 0 && more];
}

function stateElement({ look, word, detail, time, tone }, column, { worded }, href) {
  const verdict = verdictsByName.get(look);
  const label = [word, detail, time, `${nameOf(column.environment)}, ${platformOf(column)} mode`].filter(Boolean).join("; ");
  const content = [
    worded ? `${signOf(verdict)} ${word}` : verdict.symbol,
    worded && detail && html("small", {}, detail),
    time && (worded || tone) && html("small", { class: `time ${tone}` }, worded ? time : time.split(" ")[0]),
  ];
  const attributes = { class: looksOf(verdict, column.mode), title: label, "aria-label": label };
  return html("td", attributes, href ? html("a", { href }, content) : content);
}

async function kernelBody(kernel, isOpen, layout) {
  const toggle = html(
    "button",
    { "aria-expanded": String(isOpen), "data-kernel": kernel.id },
    html("strong", {}, kernel.name),
    kernel.file && html("small", {}, kernel.file),
  );
  const cells = layout.shown.map((column) => stateElement(kernel.cells[column.index], column, layout));
  const line = html("tr", { class: "kernel" }, html("th", { scope: "row" }, toggle), cells);
  return html("tbody", {}, line, isOpen && (await underKernel(kernel, layout)));
}

async function underKernel(kernel, layout) {
  const launches = await unpack("kernels", kernel.index);
  const { shown } = layout;
  const heading = (text) => html("tr", { class: "heading" }, html("th", { colspan: shown.length + 1 }, text));
  const outcomesOf = (launch) => shown.flatMap((column) => Object.keys(launch.columns[column.index]?.outcomes ?? {}));
  const chosen = launches.filter((each) => outcomesOf(each).some((outcome) => !state.launches || outcome === state.launches));
  const gravity = (launch) => Math.max(...outcomesOf(launch).map(gravityOf));
  const failures = (row) => shown.filter((column) => verdictAt(row, column).standing !== "holds").length;
  const reaching = [...kernel.cases].sort((one, other) => failures(other) - failures(one));
  chosen.sort((one, other) => gravity(other) - gravity(one));
  return [
    heading(launches.length ? "Its launches, and where they are made" : "These results do not list its launches."),
    await someOf(chosen, FEW_UNDER, "launch", "tr", layout, (launch) => launchLine(launch, layout)),
    heading("The cases that reach it"),
    await someOf(reaching, FEW_UNDER, "case", "tr", layout, (row) => caseLine(row, layout)),
  ];
}

function launchLine({ site, arguments: given, columns: found }, layout) {
  const present = layout.shown.filter((column) => found[column.index]);
  const reasons = groupBy(
    present.flatMap((column) => found[column.index].texts.map((text) => ({ text, column }))),
    ({ text }) => text,
  );
  const where = (own) => [...new Set(own.map(({ column }) => nameOf(column.environment)))].join(", ");
  const cell = (column) => {
    if (!found[column.index]) return html("td", { "aria-label": "not made here" });
    const { outcomes, calls } = found[column.index];
    const outcome = state.launches in outcomes ? state.launches : Object.keys(outcomes)[0];
    const count = Object.values(outcomes).reduce((sum, each) => sum + each);
    const share = outcomes[outcome] < count ? `${whole(outcomes[outcome])} of ` : "";
    const detail = [count > 1 && `${share}${whole(count)} alike`, calls > count && counted(calls, "call")];
    return stateElement({ ...OUTCOMES[outcome], detail: detail.filter(Boolean).join(", ") }, column, layout);
  };
  const name = html(
    "th",
    { scope: "row" },
    given || "no tensors",
    site && html("small", {}, `called at ${site}`),
    [...reasons].map(([text, own]) => html("small", { class: "reason" }, `On ${where(own)}: `, unbroken(text))),
  );
  return html("tr", { class: "launch" }, name, layout.shown.map(cell));
}

function caseLine(row, layout) {
  const cell = (column) => {
    const { name } = verdictAt(row, column);
    const href = linkTo({ case: row.case, column: column.key, kernel: state.kernel });
    return stateElement({ look: name, word: spaced(name) }, column, layout, href);
  };
  return html("tr", { class: "reaching" }, html("th", { scope: "row" }, row.case), layout.shown.map(cell));
}

// A table of kernels that all hold must not hide a case that failed, or stopped before it reached others.
function otherCases(layout) {
  const cell = (column) => {
    const [look, word, detail] = data.unexplained[column.index] ?? [];
    const href = linkTo({ verdict: "unexplained", environment: column.environment.id, target: column.target });
    return look ? stateElement({ look, word, detail }, column, layout, href) : html("td");
  };
  const name = html("th", { scope: "row" }, "Cases with no kernel to blame", html("small", {}, "They may have kernels that were not reached."));
  const isNeeded = layout.shown.some((column) => data.unexplained[column.index]);
  return isNeeded && html("tbody", {}, html("tr", { id: "unexplained" }, name, layout.shown.map(cell)));
}
