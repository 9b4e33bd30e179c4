// The open cell.

const panel = byId("panel");
const FEW_LINES = 12; // of a table; the rest are folded
const COMMANDS = { run: "Run it again", reproduce: "Write a file to send upstream", bisect: "Find the build that changed it" };
let drawnLast = null;

async function drawPanel(open, { close, go }) {
  drawnLast = open;
  if (!open) return replace(panel);
  const { row, column } = open;
  const cell = (await detailsOf(row))[column.index];
  const [error, length, shared, time] = await Promise.all(Object.values(PLOTS).map((plot) => plot(row, column)));
  const log = cell && !isNothing(cell.log) && (await logOf(cell));
  if (drawnLast !== open) return undefined;
  replace(
    panel,
    html(
      "header",
      {},
      html("h3", {}, row.case),
      html("button", { click: close, "aria-label": "Close the cell" }, "Close"),
    ),
    verdictPart(row, column, cell),
    laneStrip(row, column, go),
    cell?.failure && failurePart(cell.failure, groupAt(row, column)),
    part("Commands", ...Object.entries(cell?.commands ?? {}).map(commandElement)),
    part("Numbers", cell && outputsTable(cell.outputs), error, length),
    part("Kernels", cell && kernelsTable(cell.kernels, column), shared),
    part("Time", cell?.timings.length > 0 && listOf(["Of", "Time", "Noise", ""], cell.timings.map(timingLine)), time),
    log && part("Log", logElement(log)),
    html("p", { class: "muted" }, provenance(column.environment, cell)),
  );
  panel.scrollTop = 0;
  return undefined;
}

const part = (title, ...content) => content.some(Boolean) && html("section", {}, html("h4", {}, title), content);

function verdictPart(row, column, cell) {
  const verdict = verdictAt(row, column);
  const change = changeAt(row, column);
  const { environment } = column;
  const notes = [
    change && `Since the baseline: ${spaced(change.name)}${change.before ? `; it was ${change.before} on ${change.against}` : ""}.`,
    column.mode === "interpret" && "Interpret mode checks the kernel's logic on the CPU. It says nothing of this release's compiler.",
    verdict.name === "passed" && !cell.outputs.length && "No numbers were recorded, so this rests on the test's own checks.",
    ...(cell?.notes ?? []),
    flagsAt(row, column).includes(FLAGS.r) && "Reused from an earlier run, since nothing that it depends on had changed.",
    environment.declared === false && `† torch ${environment.torch} does not declare this Triton.`,
  ];
  return [
    html(
      "p",
      { class: "verdict" },
      markOf(verdict, column.mode),
      html("strong", {}, spaced(verdict.name)),
      ` on ${nameOf(environment)}, ${column.target}, ${column.mode} mode`,
    ),
    html("p", { class: "muted" }, verdict.meaning),
    html("ul", { class: "notes" }, notes.filter(Boolean).map((note) => html("li", {}, note))),
    !isNothing(environment.error) && part("The environment could not be built", html("pre", {}, environment.error)),
  ];
}

function laneStrip(row, column, go) {
  const lane = inLaneOf(column);
  const step = (other) => {
    const verdict = verdictAt(row, other);
    const label = `${nameOf(other.environment)}: ${spaced(verdict.name)}`;
    const attributes = { "aria-current": other === column, "aria-label": label, title: label, tabindex: -1 };
    return html("button", { ...attributes, click: () => go({ row, column: other }) }, markOf(verdict, other.mode), other.environment.name);
  };
  return lane.length > 1 && html("div", { class: "strip" }, lane.map(step));
}

const withCode = (text) => text.split("`").map((piece, at) => (at % 2 ? html("code", {}, piece) : piece));

function failurePart(failure, group) {
  const cause = causeOf(failure.cause);
  const { source } = failure;
  const facts = {
    Stage: failure.stage + (failure.compiler_pass ? `, in the pass ${failure.compiler_pass}` : ""),
    Kernel: failure.kernel && html("code", {}, `${failure.kernel}(${configText(failure.config ?? {})})`),
    Source: source && [html("code", {}, `${source.file}:${source.line}`), source.text && html("pre", {}, source.text)],
    Meaning: cause.meaning && withCode(cause.meaning),
    Try: cause.advice && withCode(cause.advice),
    Seen: group && [
      html("a", { href: addressOf({ cause: group.key, rows: "all", case: state.case, column: state.column }) }, counted(group.cells, "cell")),
      ` ${group.history}`,
    ],
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return part(cause.title, [
    html("pre", { class: "message" }, failure.message),
    html("dl", {}, known.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])),
  ]);
}

// A report is often read far from where it was written, so its folder is wherever the page is now.
function quotedFolder() {
  if (location.protocol !== "file:") return "DIR";
  return `'${decodeURIComponent(new URL(".", location).pathname).replaceAll("'", "'\\''")}'`;
}

function commandElement([name, text]) {
  const command = name === "reproduce" ? text.replace("DIR", quotedFolder) : text;
  const copy = html("button", { "data-copy": "", "aria-label": `Copy the ${name} command` }, "Copy");
  const words = command.split(" ").map((word, at) => [at > 0 && " ", html("span", {}, word)]);
  const line = html("div", { class: "command" }, html("pre", { "data-command": name }, words), copy);
  return [html("p", { class: "muted" }, COMMANDS[name]), line];
}

// The lines that are `bad` come first, so that folding the rest hides no failure.
function foldedList(headings, items, line, bad, minor = () => false) {
  if (!items.length) return null;
  const shown = [...items.filter(bad), ...items.filter((item) => !bad(item) && !minor(item))].slice(0, FEW_LINES);
  const rest = items.filter((item) => !shown.includes(item));
  const failing = rest.filter(bad).length;
  const which = failing ? `, of which ${whole(failing)} fail` : rest.every(minor) ? ", with a configuration forced" : "";
  const summary = html("summary", {}, `${whole(rest.length)} more${which}`);
  return [
    listOf(headings, items.filter((item) => shown.includes(item)).map(line)),
    rest.length > 0 && html("details", {}, summary, listOf(headings, rest.map(line))),
  ];
}

function kernelsTable(kernels, column) {
  const limit = data.limits[column.target];
  const line = (kernel) => {
    const verdict = verdictsByName.get(kernel.verdict);
    const bytes = kernel.shared_bytes;
    return [
      html(
        "div",
        { class: "prose" },
        html("code", {}, html("strong", {}, kernel.name), ` ${configText(kernel.config)}`),
        kernel.signature && html("p", { class: "muted" }, html("code", {}, kernel.signature)),
        kernel.failure && html("p", { class: kernel.skipped ? "caution" : "failing" }, kernel.failure.message),
      ),
      [markOf(verdict, column.mode), verdict.name, kernel.skipped && html("p", { class: "caution" }, "the autotuner skips it")],
      !isNothing(bytes) && [
        `${whole(bytes)} B`,
        limit && html("p", { class: bytes > limit ? "failing" : "muted" }, `${Math.ceil((100 * bytes) / limit)}% of the limit`),
      ],
      kernel.registers,
      kernel.spills,
    ];
  };
  const bad = (kernel) => verdictsByName.get(kernel.verdict).standing === "fails";
  return foldedList(["Kernel and configuration", "Verdict", "Shared memory", "Registers", "Spills"], kernels, line, bad);
}

function outputsTable(outputs) {
  const line = (output) => [
    html(
      "div",
      { class: "prose" },
      html("code", {}, html("strong", {}, output.name), ` ${output.dtype ?? ""}${output.shape ? `[${output.shape.join(", ")}]` : ""}`),
      output.config && html("p", {}, html("code", {}, output.config)),
      html("p", { class: "muted" }, statistics(output)),
    ),
    [
      isNothing(output.error) ? (output.within ? "–" : "not finite") : figure(output.error),
      html("p", { class: output.within ? "muted" : "failing" }, output.within ? "within" : "outside"),
    ],
    figure(output.allowed),
    figure(output.reference_error),
    driftOf(output),
  ];
  const headings = ["Output", "Error", "Allowed", "Reference", "Drift"];
  return foldedList(headings, outputs, line, (output) => !output.within, (output) => output.config);
}

function statistics(output) {
  const measures = { "max abs": output.max_abs, "mean abs": output.mean_abs, "relative RMS": output.relative_rms, noise: output.noise };
  const counts = { NaN: output.nans, Inf: output.infs, unwritten: output.unwritten };
  return [
    ...Object.entries(counts).map(([name, count]) => count > 0 && `${whole(count)} ${name}`),
    output.share_outside > 0 && `${figure(100 * output.share_outside)}% outside`,
    ...Object.entries(measures).map(([name, value]) => !isNothing(value) && `${name} ${figure(value)}`),
    output.worst_index && `worst at [${output.worst_index.join(", ")}]`,
  ].filter(Boolean).join(" · ");
}

function driftOf({ drift, drift_allowed: allowed, identical, anchor }) {
  if (isNothing(drift) && !identical) return null;
  return [
    html("span", { class: drift > (allowed ?? Infinity) && "caution" }, identical ? "bit-identical" : figure(drift)),
    anchor && html("p", { class: "muted" }, `${identical ? "to" : "from"} ${buildNamed(anchor)}`),
    !identical && !isNothing(allowed) && html("p", { class: "muted" }, `${figure(allowed)} allowed`),
  ];
}

const timingLine = (timing) => [
  timing.name,
  duration(timing.seconds),
  `± ${duration(timing.noise)}`,
  timing.slower_than && html("span", { class: "caution" }, slowdownText(timing)),
];

function logElement({ file, text }) {
  if (isNothing(text)) return html("p", { class: "muted" }, `${file} was not in the folder.`);
  const link = html("a", { href: `./${file.split("/").map(encodeURIComponent).join("/")}` }, file);
  return [html("pre", { class: "log", tabindex: 0 }, text), html("p", { class: "muted" }, "All of it is in ", link, ", beside this page.")];
}

function provenance(environment, cell) {
  const facts = { Triton: environment.triton, torch: environment.torch, Python: environment.python, ptxas: environment.ptxas, on: cell?.gpu, run: cell?.run };
  const said = Object.entries(facts).filter(([, value]) => value).map((fact) => fact.join(" "));
  return [...said, cell?.seconds > 0 && duration(cell.seconds)].filter(Boolean).join(" · ");
}
