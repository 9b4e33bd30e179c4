// The table. In a long one only the lines near the screen are in the document, so every line has the same height.

const LINE = 24; // pixels, for a name of one line
const TEXT_LINE = 15;
const MOST_TEXT_LINES = 4;
const FEW_CHARACTERS = 30; // too few for a name, as on a phone
const ALL_AT_ONCE = 6000; // cells
const SPARE_LINES = 30;
const WIDTHS = { word: 124, alone: 58, beside: 26, shortestName: 220, longestName: 460, character: 7.3 };
const CHANGE_SYMBOLS = { regressed: "▼", missing: "▼", fixed: "▲" };

const table = byId("table");
const scroller = byId("scroller");
const view = { candidates: [], rows: [], columns: [], lines: [], lineOf: new Map(), from: 0, to: 0, height: LINE, worded: false, cursor: null };

// A line is a file's heading, the heading of a function with several cases, or a case.
function linesOf(shown) {
  const lines = [];
  const sameFunction = (one, other) => one.parts[0] === other?.parts[0] && one.parts[1] === other.parts[1];
  shown.forEach((row, at) => {
    const [file, test, parameters] = row.parts;
    const follows = sameFunction(row, shown[at - 1]);
    const nested = follows || sameFunction(row, shown[at + 1]);
    if (file !== shown[at - 1]?.parts[0]) lines.push({ kind: "file", text: file, row });
    if (nested && !follows) lines.push({ kind: "function", text: test, row });
    const text = (nested && parameters) || test + parameters || "(all of it)";
    lines.push({ kind: nested ? "case nested" : "case", text, row });
  });
  return lines;
}

function drawTable() {
  view.columns = selectColumns();
  view.candidates = selectRows(view.columns);
  view.rows = view.candidates.filter((row) => view.columns.some((column) => cellMatches(row, column)));
  view.lines = linesOf(view.rows);
  view.lineOf = new Map(view.lines.map((line, index) => [line.row, index]));
  if (!view.lineOf.has(view.cursor?.row) || !view.columns.includes(view.cursor.column)) view.cursor = null;
  const widths = widthsOf([...groupBy(view.columns, (column) => column.environment)]);
  fitNames(widths[0]);
  const top = scroller.scrollTop;
  table.style.width = `${widths.reduce((sum, width) => sum + width)}px`;
  table.setAttribute("aria-rowcount", view.lines.length + 2);
  const sizes = html(
    "colgroup",
    {},
    widths.map((width) => html("col", { style: `width: ${width}px` })),
  );
  const corner = html("th", { rowspan: 2, id: "corner", class: "corner" });
  replace(table, sizes, headOf(view.columns, Math.min(...widths) >= WIDTHS.alone, corner), html("tbody"));
  drawLines(top);
  byId("legend").classList.toggle("worded", view.worded);
  byId("nothing").hidden = view.rows.length > 0;
}

// Verdicts are spelt out where there is room, and are symbols elsewhere.
function widthsOf(groups) {
  const longest = highest(
    view.lines.filter((line) => line.kind !== "file"),
    (line) => line.text.length,
  )?.text.length;
  const wanted = Math.min(WIDTHS.longestName, 44 + (longest ?? 0) * WIDTHS.character, scroller.clientWidth / 2);
  const name = Math.max(wanted, Math.min(WIDTHS.shortestName, scroller.clientWidth / 2));
  const room = scroller.clientWidth - name;
  view.worded = view.columns.length * WIDTHS.word <= room;
  const roomy = Math.min(view.worded ? 150 : 76, Math.floor(room / view.columns.length));
  const widths = groups.flatMap(([, own]) => own.map(() => Math.max(roomy, WIDTHS.beside, WIDTHS.alone / own.length)));
  return [name, ...widths];
}

// A long name loses its middle. Where two names would then look the same, every name gets more lines.
function fitNames(width) {
  const across = Math.max(8, Math.floor((width - 40) / WIDTHS.character));
  const cases = view.lines.filter((line) => line.kind.startsWith("case"));
  const cut = (text, room) => (text.length <= room ? text : `${text.slice(0, room >> 1)}…${text.slice(1 - (room >> 1))}`);
  const distinct = (room) => new Set(cases.map((line) => cut(line.text, room))).size;
  const all = distinct(Infinity);
  let down = across < FEW_CHARACTERS && cases.some((line) => line.text.length > across) ? 2 : 1;
  while (down < MOST_TEXT_LINES && distinct(across * down) < all) down += 1;
  const pieces = new RegExp(`.{1,${across}}`, "gsu");
  for (const line of cases) line.shown = cut(line.text, across * down).match(pieces).join("\n");
  view.height = Math.max(LINE, down * TEXT_LINE + 4);
  table.style.setProperty("--line", `${view.height}px`);
}

function headOf(shown, roomy, corner) {
  const upper = [...groupBy(shown, (column) => column.environment)].map(([environment, own]) =>
    html(
      "th",
      { colspan: own.length, scope: "colgroup", class: "first", title: aboutEnvironment(environment) },
      html("div", {}, environment.name, environment.unofficial && "†"),
      environment.rest && html("div", { class: "rest" }, environment.rest),
      !isNothing(environment.error) && html("div", { class: "rest failing" }, "not built"),
    ),
  );
  const modes = new Set(columns.map((column) => column.mode));
  const lower = shown.map((column) =>
    html(
      "th",
      { scope: "col", title: `${data.targets[column.target]}, ${column.mode} mode` },
      html("div", {}, roomy ? column.target : column.target.slice(3)),
      (modes.size > 1 || column.mode === "interpret") && html("div", {}, roomy ? column.mode : modeOf(column)),
    ),
  );
  return html("thead", {}, html("tr", {}, corner, upper), html("tr", { class: "targets" }, lower));
}

const modeOf = (column) => ({ gpu: "gpu", compile: "cmp", interpret: "int" })[column.mode];
const opensGroup = (at) => view.columns[at].environment !== view.columns[at - 1]?.environment;

const aboutEnvironment = ({ full, torch, unofficial }) =>
  [full, unofficial || (torch && `torch ${torch}`)].filter(Boolean).join("\n");

function visibleLines(top) {
  return [Math.floor(top / view.height), Math.min(view.lines.length, Math.ceil((top + innerHeight) / view.height))];
}

function drawLines(top = scroller.scrollTop) {
  const { lines } = view;
  const [first, last] = visibleLines(Math.min(top, Math.max(0, lines.length * view.height - innerHeight / 2)));
  const all = lines.length * view.columns.length <= ALL_AT_ONCE;
  view.from = all ? 0 : Math.max(0, first - SPARE_LINES);
  view.to = all ? lines.length : Math.min(lines.length, last + SPARE_LINES);
  const gap = (count) => count > 0 && html("tr", { style: `height: ${count * view.height}px`, "aria-hidden": true });
  const drawn = lines.slice(view.from, view.to).map((line, at) => lineElement(line, view.from + at));
  replace(table.tBodies[0], gap(view.from), drawn, gap(lines.length - view.to));
  scroller.scrollTop = top;
  showCursor();
  showPlace();
}

function lineElement(line, index) {
  const attributes = { class: line.kind, "aria-rowindex": index + 3 };
  if (!line.kind.startsWith("case")) {
    return html("tr", attributes, html("th", { colspan: view.columns.length + 1 }, html("span", {}, line.text)));
  }
  const name = html("th", { scope: "row", title: line.row.case }, line.shown);
  return html(
    "tr",
    attributes,
    name,
    view.columns.map((column, at) => cellElement(line.row, column, at)),
  );
}

function cellElement(row, column, at) {
  const verdict = verdictAt(row, column);
  const flags = flagsAt(row, column);
  const change = changeAt(row, column);
  const said = [spaced(verdict.name), change && spaced(change.name), ...flags.map((flag) => "symbol" in flag && flag.title)];
  const label = `${said.filter(Boolean).join(", ")}; ${nameOf(column.environment)}, ${platformOf(column)} mode`;
  const classes = [
    looksOf(verdict, column.mode),
    opensGroup(at) && "first",
    flags.includes(FLAGS.r) && "reused",
    cellsAreFiltered() && !cellMatches(row, column) && "dimmed",
  ];
  const corner = CHANGE_SYMBOLS[change?.name] ?? flags.find((flag) => flag.symbol)?.symbol;
  const message = messageAt(row, column)?.split("\n")[0];
  return html(
    "td",
    {
      id: `cell-${row.index}-${column.index}`,
      class: classes.filter(Boolean).join(" "),
      "data-corner": corner,
      "aria-label": label,
      title: message ? `${label}\n${message}` : label,
    },
    view.worded ? `${signOf(verdict)} ${spaced(verdict.name)}` : verdict.symbol,
  );
}

// A case's name stands for its first cell, whose heading has room for all of the name.
function cellOf(element) {
  const cell = element.closest("td") ?? element.closest("tr.case")?.querySelector("td");
  const [, row, column] = cell?.id.split("-") ?? [];
  return row && { row: rows[row], column: columns[column] };
}

const elementOf = (cell) => byId(`cell-${cell.row.index}-${cell.column.index}`);
const cursorElement = () => view.cursor && elementOf(view.cursor);

function showCursor() {
  table.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
  cursorElement()?.setAttribute("aria-selected", true);
  table.setAttribute("aria-activedescendant", cursorElement()?.id ?? "");
}

// The corner names the function whose heading has scrolled away.
function showPlace() {
  const [file, test] = view.lines[visibleLines(scroller.scrollTop)[0]]?.row.parts ?? [];
  replace(
    byId("corner"),
    scroller.scrollTop > 0 ? [html("div", { class: "rest" }, file), html("div", {}, test)] : "Case",
  );
}

function followScroll() {
  const [first, last] = visibleLines(scroller.scrollTop);
  if (first < view.from || last > view.to) drawLines();
  else showPlace();
}

function moveCursor(cell) {
  view.cursor = cell;
  reveal(cell);
  showCursor();
}

function reveal(cell) {
  if (!view.lineOf.has(cell.row) || !view.columns.includes(cell.column)) return;
  if (!elementOf(cell)) drawLines(Math.max(0, view.lineOf.get(cell.row) * view.height - scroller.clientHeight / 2));
  scroller.style.scrollPadding = `${table.tHead.offsetHeight + view.height}px 0 ${view.height}px ${byId("corner").offsetWidth}px`;
  elementOf(cell).scrollIntoView({ block: "nearest", inline: "nearest" });
}

// The cell that a key leads to, or undefined for a key that is not ours.
function cellAfterKey(key) {
  if (!view.rows.length) return undefined;
  const down = view.rows.indexOf(view.cursor?.row);
  const across = view.columns.indexOf(view.cursor?.column);
  if (key === "n" || key === "p") return nextFailure(down, across, key === "n" ? 1 : -1);
  const page = Math.max(1, Math.floor(scroller.clientHeight / view.height) - 4);
  const step = {
    ArrowUp: [-1, 0],
    ArrowDown: [1, 0],
    ArrowLeft: [0, -1],
    ArrowRight: [0, 1],
    PageUp: [-page, 0],
    PageDown: [page, 0],
    Home: [0, -Infinity],
    End: [0, Infinity],
  }[key];
  const within = (items, index) => items[Math.max(0, Math.min(items.length - 1, index))];
  if (step && !view.cursor) return { row: view.rows[0], column: view.columns[0] };
  return step && { row: within(view.rows, down + step[0]), column: within(view.columns, across + step[1]) };
}

function nextFailure(down, across, direction) {
  const width = view.columns.length;
  const start = down < 0 ? 0 : down * width + across + direction;
  for (let at = start; at >= 0 && at < view.rows.length * width; at += direction) {
    const [row, column] = [view.rows[Math.floor(at / width)], view.columns[at % width]];
    if (verdictAt(row, column).standing === "fails" && cellMatches(row, column)) return { row, column };
  }
  return undefined;
}
