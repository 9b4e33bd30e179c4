"""The size of a page of 50,000 cells, and how long it takes to write and to open in Chromium.

The results are made up, in the shape of a GPU's: every cell has four launches, four outputs and two timings, with
figures that do not compress, and one in ten fails and has a log of its own.
"""

from __future__ import annotations

import math
import random
import shutil
import tempfile
import time
from pathlib import Path

from triton_compat.core.model import (
    Environment,
    Failure,
    Kernel,
    LaunchSummary,
    Output,
    Result,
    Results,
    Run,
    Source,
    Timing,
)
from triton_compat.reports.attachments import attach
from triton_compat.reports.render import page

RELEASES = "2.0.0 2.1.0 2.2.0 2.3.1 3.0.0 3.1.0 3.2.0 3.3.1 3.4.0 3.5.1 3.6.0 3.7.1 3.8.0 3.9.0"
TARGETS = ("sm_80", "sm_86", "sm_90")
LENGTHS = (64, 128, 256, 512, 1024, 2048)
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def made_up(folder: Path, cells: int = 50_000) -> Results:
    dice = random.Random(0)
    environments = [
        Environment(f"triton-{each}", each, each, "2.13.0", "3.11.7", options=["--triton", each])
        for each in RELEASES.split()
    ]
    results = [
        _result(number, environment.id, target, dice, folder)
        for number in range(math.ceil(cells / len(environments) / len(TARGETS)))
        for environment in environments
        for target in TARGETS
    ]
    run = Run("run", "2026-01-01T03:00:00Z", None, None, None, len(results), True, root=".")
    return Results(runs=[run], environments=environments, results=results)


def _result(number: int, environment: str, target: str, dice: random.Random, folder: Path) -> Result:
    file, length = f"tests/ops/test_operator_{number // 60}.py", LENGTHS[number % len(LENGTHS)]
    result = Result(
        f"{file}::test_variant_{number // 6}[bf16-d64-n{length}]", "run", environment, target, "gpu", "passed"
    )
    result.seconds, result.gpu = dice.uniform(0.1, 9), "NVIDIA H100 80GB HBM3"
    for name in ("forward", "backward"):
        result.timings.append(Timing(name, length * dice.uniform(1e-6, 1.2e-6), length * dice.uniform(1e-8, 5e-8)))
        for block in (64, 128):
            kernel = Kernel(
                f"_{name}_{number // 60}", {"BLOCK": block, "num_warps": 4, "num_stages": 3}, "passed", None
            )
            kernel.shared_bytes, kernel.registers = block * 64 * dice.randint(6, 11), dice.randint(90, 255)
            kernel.signature, kernel.tuned, kernel.spills = "*bf16, *bf16, *bf16, *fp32, i32, i32, fp32", True, 0
            result.kernels.append(kernel)
            arguments = f"bfloat16[2, 4, {length}, 64]; BLOCK={block}"
            result.launch_list.append(LaunchSummary(kernel.name, "ops.py", arguments, "agrees", f"{file}:{block}"))
    result.outputs = [_output(name, length, dice) for name in ("out", "grad q", "grad k", "grad v")]
    if dice.random() < 0.1:
        bug = int(dice.paretovariate(0.7)) % 200
        message = f"error: 'tt.dot' op operand #{bug} has a layout that does not match its parent's"
        source = Source(file, 40 + bug, "acc = tl.dot(p, v, acc)")
        result.verdict = "compile-error"
        result.failure = Failure("pass-failure", "ttgir", message, f"bug{bug}", kernel="_forward", source=source)
        dump = (f"  %{line} = tt.addptr %{dice.randrange(999)}, %{dice.randrange(999)} : i32" for line in range(400))
        result.log = attach(folder, "logs", "\n".join([message, *dump]).encode(), ".txt")
    return result


def _output(name: str, length: int, dice: random.Random) -> Output:
    output = Output(name, dice.uniform(2e-3, 4e-3), dice.uniform(7e-3, 8e-3), dice.uniform(0, 1e-4))
    output.dtype, output.shape, output.sequence_length = "bfloat16", [2, 4, length, 64], length
    output.reference_error, output.relative_rms = dice.uniform(3e-3, 4e-3), dice.uniform(2e-3, 4e-3)
    output.max_abs, output.mean_abs, output.share_outside = dice.uniform(0.01, 0.03), dice.uniform(1e-4, 9e-4), 0.0
    output.worst_index = [dice.randrange(size) for size in output.shape]
    output.digest = output.input_digest = dice.randbytes(16).hex()
    return output


def measure() -> dict[str, float]:
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        results, path = made_up(Path(name)), Path(name, "index.html")
        began = time.process_time()
        path.write_text(page.render(results, Path(name)), encoding="utf-8")
        figures = {"cells": len(results.results), "megabytes": path.stat().st_size / 1e6}
        figures["CPU seconds to write"] = time.process_time() - began
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1440, "height": 900})
        devtools = tab.context.new_cdp_session(tab)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
        tab.set_default_timeout(300_000)
        tab.goto(path.as_uri(), wait_until="commit")
        tab.wait_for_selector("#table td", state="attached")
        figures["seconds until the table is painted"] = tab.evaluate(PAINTED) / 1000
        tab.wait_for_load_state()
        figures["seconds until the cells' details are loaded too"] = tab.evaluate(PAINTED) / 1000
        metrics = {each["name"]: each["value"] for each in devtools.send("Performance.getMetrics")["metrics"]}
        figures["CPU seconds to open, on the main thread"] = metrics["TaskDuration"]
        began = tab.evaluate("performance.now()")
        tab.locator("#table td").first.dispatch_event("click")
        tab.wait_for_selector("#panel figure", state="attached")
        figures["seconds to open a cell"] = (tab.evaluate(PAINTED) - began) / 1000
        return figures


def main() -> None:
    for name, value in measure().items():
        print(f"{name}: {value:,.2f}".removesuffix(".00"))


if __name__ == "__main__":
    main()
