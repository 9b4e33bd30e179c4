// Ties the controls to the state, and the state to what is drawn.

const TEXT_FILTERS = ["q", "verdict", "cause", "change", "environment", "target"];

async function drawHighlights() {
  for (const [name, [down, across]] of Object.entries(data.highlights)) {
    const [row, column] = [rows[down], columns[across]];
    const plot = await PLOTS[name](row, column);
    const link = html(
      "a",
      { class: "case", href: linkTo({ case: row.case, column: column.key }) },
      row.case,
    );
    if (plot) byId("highlights").lastElementChild.append(html("div", {}, link, plot));
  }
}

function drawFilters() {
  for (const name of TEXT_FILTERS) {
    const control = form.elements[name];
    // An address from another night's page may name what this one lacks. The filter holds, so it must be seen.
    if (control.options && ![...control.options].some((option) => option.value === state[name])) {
      fill(control, {}, [html("option", { value: state[name] }, state[name])]).hidden = false;
    }
    if (control.value !== state[name]) control.value = state[name];
  }
  drawCounts();
  form.elements.rows.checked = state.rows === "differ";
  const filtered = state.rows === "differ" || TEXT_FILTERS.some((name) => state[name]);
  byId("shown").value = (filtered ? `${whole(view.rows.length)} of ` : "") + counted(rows.length, "case");
  form.querySelector("[type=reset]").hidden = !filtered;
}

const isDark = () => (state.theme ? state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);

function drawTheme() {
  document.documentElement.dataset.theme = state.theme;
  byId("theme").textContent = isDark() ? "Light theme" : "Dark theme";
  for (const link of document.querySelectorAll('a[href^="#"]')) {
    const values = Object.fromEntries(new URLSearchParams(link.hash.slice(1)));
    link.setAttribute("href", addressOf({ ...values, theme: state.theme }));
  }
}

function drawAll() {
  const open = openCell();
  panel.hidden = !open;
  drawTheme();
  drawTable();
  drawFilters();
  drawPanel(open, { close, go });
  if (open) moveCursor(open);
  return drawKernels();
}

async function filter(changes) {
  const goesOnTyping = Boolean(state.q && changes.q);
  Object.assign(state, changes);
  writeAddress(!goesOnTyping);
  startAtTheTop();
  drawTable();
  drawFilters();
  // The table of kernels is above the filters, which must not move from under the reader as its height changes.
  const { top } = form.getBoundingClientRect();
  await drawKernels();
  scrollBy(0, form.getBoundingClientRect().top - top);
}

// With no cursor, `n` goes to the first failure.
function startAtTheTop() {
  scroller.scrollTop = 0;
  view.cursor = null;
}

async function showKernels(changes) {
  Object.assign(state, changes);
  writeAddress(true);
  await drawKernels();
}

function go(cell) {
  const wasOpen = !panel.hidden;
  Object.assign(state, { case: cell.row.case, column: cell.column.key });
  writeAddress(!wasOpen);
  if (wasOpen) {
    drawPanel(cell, { close, go });
    moveCursor(cell);
  } else {
    drawAll();
    byId("cases").scrollIntoView();
  }
  table.focus({ preventScroll: true });
}

function close() {
  Object.assign(state, { case: "", column: "" });
  writeAddress(true);
  drawAll();
  table.focus({ preventScroll: true });
}

function firstMatch() {
  const [row] = view.rows;
  return row && { row, column: view.columns.find((column) => cellMatches(row, column)) };
}

// A step that only opens or closes a cell leaves the table where it is.
async function followAddress() {
  const filters = () => [...TEXT_FILTERS, "rows"].map((name) => state[name]).join("\n");
  const [before, wasOpen] = [filters(), !panel.hidden];
  readAddress();
  const isFiltered = filters() !== before;
  if (isFiltered) startAtTheTop();
  await drawAll();
  if (!openCell() && (state.launches || (state.kernel && !wasOpen))) {
    byId("kernels").scrollIntoView();
  } else if (openCell() || TEXT_FILTERS.some((name) => state[name])) {
    byId("cases").scrollIntoView();
    table.focus({ preventScroll: true });
    if (isFiltered && firstMatch() && !openCell()) reveal(firstMatch());
  }
}

function onTableKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const opens = event.key === "Enter" || event.key === " ";
  const cell = opens ? (view.cursor ?? firstMatch()) : cellAfterKey(event.key);
  if (!cell) return;
  event.preventDefault();
  if (opens || !panel.hidden) go(cell);
  else moveCursor(cell);
}

function onPageKey(event) {
  if (event.target.matches("input[type=search], select") || event.ctrlKey || event.metaKey) return;
  if (["n", "p"].includes(event.key) && event.target !== table) {
    byId("cases").scrollIntoView();
    table.focus({ preventScroll: true });
    onTableKey(event);
  }
  if (event.key === "Escape" && !panel.hidden) close();
  if (event.key === "/") {
    event.preventDefault();
    form.elements.q.select();
  }
}

function onPageClick({ target }) {
  if (target.dataset.jump) {
    byId(target.dataset.jump).scrollIntoView();
    byId(target.dataset.jump).focus({ preventScroll: true });
  }
  // Following a link to the address that the page already has is no change of address.
  if (target.closest("a")?.href === location.href) followAddress();
  if (target.matches("[data-copy]")) copy(target);
}

// The newer clipboard interface is not offered to a page that came over plain http.
function copy(button) {
  const text = button.previousElementSibling;
  const put = (event) => {
    event.clipboardData.setData("text/plain", text.textContent);
    event.preventDefault();
  };
  getSelection().selectAllChildren(text);
  document.addEventListener("copy", put);
  button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
  document.removeEventListener("copy", put);
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

form.addEventListener("input", ({ target }) =>
  filter({ [target.name]: target.name === "rows" ? (target.checked ? "differ" : "all") : target.value }),
);
form.addEventListener("reset", (event) => {
  event.preventDefault();
  filter({ ...Object.fromEntries(TEXT_FILTERS.map((name) => [name, ""])), rows: "all" });
  table.focus({ preventScroll: true });
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  table.focus();
});
table.addEventListener("click", ({ target }) => {
  // A long name is cut in the table, and a phone shows no tooltip. The open cell has all of it.
  const cell = cellOf(target.matches("tr.case th") ? target.nextElementSibling : target);
  if (cell) go(cell);
});
table.addEventListener("keydown", onTableKey);
kernelTable.addEventListener("click", async ({ target }) => {
  const { kernel } = target.closest("tr.kernel")?.querySelector("button").dataset ?? {};
  if (kernel === undefined) return;
  await showKernels({ kernel: kernel === state.kernel || state.launches ? "" : kernel, launches: "" });
  kernelTable.querySelector(`[data-kernel="${CSS.escape(kernel)}"]`)?.focus();
});
byId("launches").addEventListener("input", ({ target }) => showKernels({ launches: target.value }));
scroller.addEventListener("scroll", followScroll);
byId("theme").addEventListener("click", () => {
  state.theme = isDark() ? "light" : "dark";
  writeAddress(false);
  drawTheme();
});
document.addEventListener("keydown", onPageKey);
document.addEventListener("click", onPageClick);
addEventListener("hashchange", followAddress);
addEventListener("resize", drawTable);
addEventListener("resize", drawKernels);

drawChoices();
drawLegend();
followAddress();
drawHighlights();
