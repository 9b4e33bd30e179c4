// The open cell.

const panel = byId("panel");
const COMMANDS = {
  run: "Run it again",
  check: "Check the command again",
  replay: "Try its launches again",
  reproduce: "Write a file to send upstream",
  workaround: "Search for a workaround",
  bisect: "Find the build that changed it",
};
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
    platformStrip(row, column, go),
    cell?.failure && failurePart(cell.failure, groupAt(row, column)),
    part("Commands", ...Object.entries(cell?.commands ?? {}).map(commandElement)),
    part("Launches", cell && launchesPart(cell, column)),
    part("Checked tensors", cell && outputsTable(cell), error, length),
    part("Binaries", cell && kernelsTable(cell.kernels, column), shared),
    part(
      "Time",
      cell && launchTimesTable(cell.times),
      cell?.timings.length > 0 && listOf(["Of", "Time", "Noise", ""], cell.timings.map(timingLine)),
      time,
    ),
    log && part("Log", logElement(log)),
    html("p", { class: "muted" }, provenance(column.environment, cell)),
  );
  panel.scrollTop = 0;
  const text = panel.querySelector(".log");
  if (text) text.scrollTop = (text.querySelector("mark")?.offsetTop ?? text.scrollHeight) - text.clientHeight / 3;
  return undefined;
}

const part = (title, ...content) => content.some(Boolean) && html("section", {}, html("h4", {}, title), content);

function verdictPart(row, column, cell) {
  const verdict = verdictAt(row, column);
  const change = changeAt(row, column);
  const { environment } = column;
  const notes = [
    change &&
      `Since the baseline: ${spaced(change.name)}${change.before ? `; it was ${change.before} on ${change.against}` : ""}.`,
    column.mode === "interpret" &&
      "Interpret mode checks the kernel's logic on the CPU. It says nothing of this release's compiler.",
    verdict.name === "passed" &&
      !cell.outputs.length &&
      !cell.judged.agrees &&
      "No numbers were recorded, so this rests on the test's own checks.",
    verdict.name === "flaky" && "A run of the command below may show either verdict.",
    verdict.name === "drifted" &&
      cell.outputs.some((each) => each.anchor?.endsWith(" (baseline)")) &&
      "It drifted from the baseline, so add that --baseline to the command below.",
    ...(cell?.notes ?? []).filter((note) => !cell.launches.some((launch) => launch.text === note)),
    flagsAt(row, column).includes(FLAGS.r) &&
      "Taken from the interrupted run that this one went on from.",
    environment.unofficial && `† ${environment.unofficial}`,
  ];
  return [
    html(
      "p",
      { class: "verdict" },
      markOf(verdict, column.mode),
      html("strong", {}, spaced(verdict.name)),
      ` on ${nameOf(environment)}, ${data.targets[column.target]}, ${column.mode} mode`,
    ),
    html("p", { class: "muted" }, verdict.meaning),
    html(
      "ul",
      { class: "notes" },
      notes.filter(Boolean).map((note) => html("li", {}, unbroken(note))),
    ),
    !isNothing(environment.error) && part("The environment could not be built", html("pre", {}, environment.error)),
  ];
}

function platformStrip(row, column, go) {
  const alike = onPlatformOf(column);
  const step = (other) => {
    const verdict = verdictAt(row, other);
    const label = `${nameOf(other.environment)}: ${spaced(verdict.name)}`;
    const attributes = { "aria-current": other === column, "aria-label": label, title: label, tabindex: -1 };
    return html(
      "button",
      { ...attributes, click: () => go({ row, column: other }) },
      markOf(verdict, other.mode),
      other.environment.name,
    );
  };
  return alike.length > 1 && html("div", { class: "strip" }, alike.map(step));
}

const withCode = (text) => text.split("`").map((piece, at) => (at % 2 ? html("code", {}, piece) : piece));

function failurePart(failure, group) {
  const cause = causeOf(failure.cause);
  const { source, advice } = failure;
  const facts = {
    Stage: failure.stage + (failure.compiler_pass ? `, in the pass ${failure.compiler_pass}` : ""),
    Kernel: failure.kernel && html("code", {}, `${failure.kernel}(${configText(failure.config ?? {})})`),
    Source: source && [html("code", {}, `${source.file}:${source.line}`), source.text && html("pre", {}, source.text)],
    Meaning: cause.meaning && withCode(cause.meaning),
    Try: advice && withCode(advice),
    Seen: group && [
      html(
        "a",
        { href: linkTo({ cause: group.key, case: state.case, column: state.column }) },
        counted(group.cells, "cell"),
      ),
      ` ${group.history}`,
    ],
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return part(cause.title, [
    html("pre", { class: "message" }, unbroken(failure.message)),
    html(
      "dl",
      {},
      known.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
    ),
  ]);
}

// A report is often read far from where it was written. A page on disk knows where its folder is now.
function withFolder(name, command) {
  const start = `triton-compat ${name} ${packed.folder} `;
  if (location.protocol !== "file:" || !["reproduce", "workaround"].includes(name)) return command;
  const folder = decodeURIComponent(new URL(".", location).pathname).replaceAll("'", "'\\''");
  return `triton-compat ${name} '${folder}' ${command.slice(start.length)}`;
}

function commandElement([name, text]) {
  const command = withFolder(name, text);
  const copy = html("button", { "data-copy": "", "aria-label": `Copy the ${name} command` }, "Copy");
  const words = command.split(" ").map((word, at) => [at > 0 && " ", html("span", {}, word)]);
  const line = html("div", { class: "command" }, html("pre", { "data-command": name }, words), copy);
  return [html("p", { class: "muted" }, COMMANDS[name]), line];
}

// The log opens at its error, or else at its end.
function logElement({ file, text, error }) {
  if (isNothing(text)) return html("p", { class: "muted" }, `${file} was not in the folder.`);
  const link = html("a", { href: `./${file.split("/").map(encodeURIComponent).join("/")}` }, file);
  const at = error ? text.indexOf(error) : -1;
  const marked = at < 0 ? text : [text.slice(0, at), html("mark", {}, error), text.slice(at + error.length)];
  return [
    html("pre", { class: "log", tabindex: 0 }, marked),
    html("p", { class: "muted" }, "All of it is in ", link, ", beside this page."),
  ];
}

function provenance(environment, cell) {
  const facts = {
    Triton: environment.triton,
    torch: environment.torch,
    Python: environment.python,
    ptxas: environment.ptxas,
    on: cell?.gpu,
    run: cell?.run,
  };
  const said = Object.entries(facts)
    .filter(([, value]) => value)
    .map((fact) => fact.join(" "));
  return [...said, cell?.seconds > 0 && duration(cell.seconds)].filter(Boolean).join(" · ");
}
