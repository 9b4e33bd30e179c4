// The open cell's tables of launches, binaries, outputs and times.

const FEW_LINES = 12; // of a table; the rest are folded

// The lines that are `bad` come first, so that folding the rest hides no failure.
function foldedList(headings, items, line, bad) {
  if (!items.length) return null;
  const shown = [...items.filter(bad), ...items.filter((item) => !bad(item))].slice(0, FEW_LINES);
  const rest = items.filter((item) => !shown.includes(item));
  const failing = rest.filter(bad).length;
  const which = failing ? `, of which ${whole(failing)} fail` : "";
  const summary = html("summary", {}, `${whole(rest.length)} more${which}`);
  return [
    listOf(headings, items.filter((item) => shown.includes(item)).map(line)),
    rest.length > 0 && html("details", {}, summary, listOf(headings, rest.map(line))),
  ];
}

function launchesPart({ launches, judged }, column) {
  const { agrees = 0, drifted = 0, wrong = 0, unjudged = 0 } = judged;
  const compared = agrees + drifted + wrong;
  const share = `${whole(compared)} of ${counted(compared + unjudged, "launch")} that ran ${compared === 1 ? "was" : "were"} judged.`;
  const line = ({ kernel, file, arguments: given, outcome, site, text }) => [
    html(
      "div",
      { class: "prose" },
      html("code", {}, html("a", { href: linkTo({ kernel: kernelId(file, kernel) }) }, kernel), ` ${given}`),
      site && html("p", { class: "muted" }, `called at ${site}`),
      text && html("p", {}, unbroken(text)),
    ),
    [markOf(verdictsByName.get(OUTCOMES[outcome].look), column.mode), OUTCOMES[outcome].word],
  ];
  const inOrder = [...launches].sort((one, other) => gravityOf(other.outcome) - gravityOf(one.outcome));
  const list = foldedList(["Launch", "Outcome"], inOrder, line, ({ outcome }) => ["wrong", "failed"].includes(outcome));
  return compared + unjudged > 0 ? [html("p", { class: unjudged > 0 && "caution" }, share), list] : list;
}

// What came of running a binary is in the list of launches. So a binary that is not at fault has only compiled.
function kernelsTable(kernels, column) {
  const limit = data.limits[column.target];
  const line = (kernel) => {
    const verdict = verdictsByName.get(kernel.verdict === "passed" ? "compiled" : kernel.verdict);
    const bytes = kernel.shared_bytes;
    return [
      html(
        "div",
        { class: "prose" },
        html("code", {}, html("strong", {}, kernel.name), ` ${configText(kernel.config)}`),
        kernels.some((each) => each.name === kernel.name && each.file !== kernel.file) && html("p", {}, kernel.file),
        kernel.signature && html("p", { class: "muted" }, html("code", {}, kernel.signature)),
        kernel.failure && html("p", { class: kernel.skipped ? "caution" : "failing" }, unbroken(kernel.failure.message)),
      ),
      [
        column.mode === "interpret" && verdict.standing !== "fails" ? "interpreted" : [markOf(verdict), verdict.name],
        kernel.skipped && html("p", { class: "caution" }, "the autotuner skips it"),
      ],
      !isNothing(bytes) && [
        `${whole(bytes)} B`,
        limit &&
          html(
            "p",
            { class: bytes > limit ? "failing" : "muted" },
            `${Math.ceil((100 * bytes) / limit)}% of the limit`,
          ),
      ],
      kernel.registers,
      kernel.spills,
    ];
  };
  const bad = (kernel) => verdictsByName.get(kernel.verdict).standing === "fails";
  return foldedList(
    ["Kernel and configuration", "Verdict", "Shared memory", "Registers", "Spills"],
    kernels,
    line,
    bad,
  );
}

// One line for each tensor, however many configurations and repeats it was checked in.
function outputsTable({ outputs, forced }) {
  const line = (checks) => {
    const worst = highest(checks, (each) => (each.within ? Math.min(1, shareOf(each)) : 1 + shareOf(each)));
    const { name, dtype, shape } = worst;
    return [
      html(
        "div",
        { class: "prose" },
        html("code", {}, html("strong", {}, name), ` ${dtype ?? ""}${shape ? `[${shape.join(", ")}]` : ""}`),
        html("p", { class: !worst.within && "failing" }, inWords(worst), " ", new Map(forced).get(name)),
        html("p", { class: "muted" }, unbroken(statistics(worst))),
      ),
      worst.within && checks.map(driftOf).find(Boolean),
    ];
  };
  const tensors = [...groupBy(outputs, (output) => output.name).values()];
  return foldedList(["Tensor", "Drift"], tensors, line, (checks) => checks.some((each) => !each.within));
}

// `compare` allows what rounding explains. A test's own check, which has no `reference_error`, allows what it says.
function inWords(output) {
  const { within, unwritten, nans, infs, share_outside: outside } = output;
  const share = shareOf(output);
  const allowed = isNothing(output.reference_error) ? "what the test allows" : "what rounding explains";
  if (within) return share ? `Right: its error is ${percent(share)} of ${allowed}.` : "Right: it has no error.";
  if (unwritten) return `Wrong: ${counted(unwritten, "element")} left unwritten.`;
  if (nans || infs) return `Wrong: it has ${whole(nans)} NaN and ${whole(infs)} infinite elements.`;
  const spread = outside > 0 && `${percent(outside)} of the elements are far off`;
  const size = Number.isFinite(share) && `its error is ${whole(Number(share.toPrecision(2)))} times ${allowed}`;
  return `Wrong: ${[spread, size].filter(Boolean).join(", and ") || "it does not match the reference"}.`;
}

function statistics(output) {
  const measures = {
    "largest difference": output.max_abs,
    "mean difference": output.mean_abs,
    "RMS difference over RMS value": output.relative_rms,
    "distance between repeats": output.noise || null,
  };
  return [
    ...Object.entries(measures).map(([name, value]) => !isNothing(value) && `${name} ${figure(value)}`),
    output.noise === 0 && "every repeat gave the same bits",
    output.worst_index && `worst at [${output.worst_index.join(", ")}]`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function driftOf({ drift, drift_allowed: allowed, identical, anchor }) {
  if (isNothing(drift) && !identical) return null;
  return [
    html("span", { class: drift > (allowed ?? Infinity) && "caution" }, identical ? "bit-identical" : percent(drift)),
    anchor && html("p", { class: "muted" }, `${identical ? "to" : "from"} ${buildNamed(anchor)}`),
    !identical && !isNothing(allowed) && html("p", { class: "muted" }, `rounding explains ${percent(allowed)}`),
  ];
}

// The launches that changed the total the most come first.
function launchTimesTable(times) {
  const rise = ({ runs, seconds, before }) => (isNothing(before) ? 0 : runs * Math.abs(seconds - before));
  const line = (time) => [
    html(
      "div",
      { class: "prose" },
      html("code", {}, html("strong", {}, time.kernel), ` ${configText(time.config)}`),
      time.changes && html("p", { class: "muted" }, `It has ${time.changes.join(", ")}.`),
    ),
    whole(time.runs),
    !isNothing(time.seconds) && duration(time.seconds),
    comparedTime(time),
  ];
  const inOrder = [...times].sort((one, other) => rise(other) - rise(one));
  return foldedList(["Launch", "Runs", "Time of one", "Compared"], inOrder, line, () => false);
}

function comparedTime({ seconds, before, margin = 0, against, unclear, same_binary: same, clear }) {
  if (unclear) return html("span", { class: "caution" }, `unclear, because ${unclear}`);
  if (isNothing(before)) return null;
  const other = packed.names[against] ?? `the ${against}`;
  if (same) return `the same binary as ${other}`;
  const ratio = `${(seconds / before).toFixed(2)} ± ${Math.max(0.01, margin / before).toFixed(2)}`;
  return html("span", { class: clear && seconds > before && "caution" }, `${ratio} times the time of ${other}`);
}

const timingLine = (timing) => [
  timing.name,
  duration(timing.seconds),
  `± ${duration(timing.noise)}`,
  timing.slower_than && html("span", { class: "caution" }, slowdownText(timing)),
];
