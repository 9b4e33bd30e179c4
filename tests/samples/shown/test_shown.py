"""A value is shown in each of these, between two launches. Each name starts with the verdict that it must get."""

import contextlib
import csv
import datetime
import hashlib
import json
import logging
import math
import os
import pathlib
import pickle
import re
import sqlite3
import statistics
import subprocess
import sys
import textwrap
import time
import unittest
import warnings

import matplotlib.pyplot as plt
import numpy
import pandas
import pytest
import tabulate
import torch
import triton.testing
from ops import copy


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loss():
    return copy(torch.full((64,), 0.5, device="cuda")).mean()


def another_kernel():
    copy(torch.zeros(128, device="cuda"))


def times():
    return [triton.testing.do_bench(copy) for _ in range(3)]


def test_compiled_when_printed():
    total, count, kept = 0.0, 0, []
    for step in range(3):
        total += float(loss())
        count += int((loss() > 0).sum())
        kept.append({"step": step, "loss": float(loss().item())})
        print(f"{total / (step + 1):.3f} {count:d} {math.exp(total):.1f} {math.log10(loss() - loss() + 1e-9)}", kept)
        logging.warning("step %d: %.3f of %d", step, total, count)
    another_kernel()


def test_compiled_when_summed_up():
    seen, best = times(), math.inf
    for each in seen:
        best = min(best, each)
    print(best, max(seen), sorted(seen)[1], statistics.mean(seen), statistics.median(seen), statistics.stdev(seen))
    print(numpy.mean(seen), numpy.array(seen).std(), numpy.percentile(seen, 90), sum(seen) / len(seen))
    named = dict(zip("abc", seen, strict=True))
    print(min(named, key=named.get), min(zip(seen, "abc", strict=True)))
    print(min(({"name": name, "ms": ms} for name, ms in named.items()), key=lambda row: row["ms"])["name"])
    another_kernel()


def test_compiled_when_tabulated():
    print(tabulate.tabulate([["loss", loss().item()], ["all", *copy()[:2].tolist()]], floatfmt=".2f"))
    another_kernel()


def test_compiled_when_a_frame_is_made():
    frame = pandas.DataFrame({"n": [1, 2, 3], "ms": times()})
    frame["rate"] = frame.n / frame.ms
    print(frame.sort_values("ms").round(2), frame.describe(), frame.ms.mean(), frame.ms.idxmin(), len(frame))
    frame.plot(x="n", y="ms")
    frame.to_csv("times.csv")
    another_kernel()


def test_compiled_when_a_frame_grows():
    frame = pandas.DataFrame(columns=["n", "ms"])
    for n in range(3):
        frame.loc[len(frame)] = [n, triton.testing.do_bench(copy)]
    print(frame.to_string())
    another_kernel()


def test_compiled_when_a_frame_is_made_of_rows():
    frame = pandas.DataFrame([{"n": n, "who": who, "ms": ms} for n, ms in enumerate(times()) for who in "ab"])
    print(frame.pivot(index="n", columns="who", values="ms").to_markdown(), frame.groupby("who").ms.mean())
    another_kernel()


def test_compiled_when_plotted():
    plt.plot([float(loss()) for _ in range(3)])
    _figure, axes = plt.subplots(1, 2)
    axes[0].bar(list("abc"), times())
    axes[1].imshow(copy().view(8, 8).cpu())
    axes[1].set_title(f"{loss():.2f}")
    plt.savefig("plot.png")
    another_kernel()


def test_compiled_when_saved():
    seen = times()
    with open("a.json", "w") as file:
        json.dump({"loss": float(loss()), "times": seen}, file, indent=2)
        file.write(json.dumps({"times": seen}) + "\n")
        csv.writer(file).writerow(seen)
    numpy.save("a.npy", seen)
    numpy.savetxt("a.txt", copy().cpu().numpy())
    torch.save({"loss": float(loss())}, "a.pt")
    another_kernel()


def test_compiled_when_put_into_a_message():
    want = torch.zeros(64, device="cuda")
    got = copy(want)
    worst = int((got - want).abs().argmax())
    message = f"{got[worst]} is not {want[worst]} at {worst}, nor {float(want[got.argmax()])}"
    assert torch.allclose(got, want), message
    another_kernel()


@pytest.mark.parametrize("timer", ["do_bench", "do_bench_cudagraph"])
def test_compiled_when_reported_by_triton(timer):
    axes = {"x_names": ["n"], "x_vals": [16, 32], "line_arg": "who", "line_vals": ["a"], "line_names": ["a"]}

    @triton.testing.perf_report(triton.testing.Benchmark(**axes, plot_name="plot", args={}))
    def bench(n, who):
        x = torch.zeros(n, device="cuda")
        return [n / ms for ms in getattr(triton.testing, timer)(lambda: copy(x), quantiles=[0.5, 0.2, 0.8])]

    bench.run(print_data=True, save_path=".")
    another_kernel()


@contextlib.contextmanager
def section():
    try:
        yield
    finally:
        print("done")


def test_compiled_when_checked_in_each_of_many_steps():
    """There are more checks than a case may try."""
    x = loss()
    with torch.no_grad(), section():
        try:
            for step in range(500):
                value = float(x)
                assert 0 < value < 100 and math.isfinite(value), f"step {step}: {value}"
                if math.isnan(value) or value > 50:
                    print("diverged", file=sys.stderr)
                    raise RuntimeError(value)
                if not value < 50:
                    sys.exit(1)
                unittest.TestCase().assertLess(1 / value, 50)
                torch.testing.assert_close(x, x)
        except KeyboardInterrupt:
            pass
    another_kernel()


def test_compiled_when_compared_as_numbers():
    torch.testing.assert_close(float(loss()), 0.5)
    torch.testing.assert_close(int(loss() * 4), 2)
    assert float(loss()) == pytest.approx(0.5)
    another_kernel()


@pytest.mark.parametrize("by", ["sqlite", "time", "assertion"])
def test_partial_when_only_a_real_number_will_do(by):
    value = float(loss())
    if by == "sqlite":
        sqlite3.connect(":memory:").execute("select ?", [value])
    elif by == "time":
        datetime.timedelta(seconds=value)
    assert type(value) is float


def test_error_when_a_check_fails_beside_a_shown_value():
    value = float(loss())
    print(pandas.DataFrame([[value]]))
    assert copy().shape == (1,), value


def test_compiled_when_measured_against_cublas_under_proton():
    from triton import profiler
    from triton._C.libtriton import nvidia

    a, c = (torch.zeros(64, 64, device="cuda", dtype=torch.float16) for _ in "ac")
    cublas = nvidia.cublas.CublasLt(torch.empty(1 << 25, device="cuda", dtype=torch.uint8))
    session = profiler.start("profile", hook="triton")
    with profiler.scope("cublas", {"flops": 1.0}):
        cublas.matmul(a + 1, a + 1, c)
        copy()
    profiler.deactivate(session)
    profiler.finalize()
    assert c[0, 0] == 64


def test_partial_when_protons_profile_is_read():
    from triton import profiler

    profiler.start("profile")
    copy()
    profiler.finalize()
    with open("profile.hatchet") as file:
        assert json.load(file)


def test_compiled_when_a_branch_only_chooses_what_is_shown():
    best, failures = math.inf, 0
    for size in (16, 32):
        x = torch.zeros(size, device="cuda")
        is_close = torch.allclose(copy(x), x)
        status = "PASS" if is_close else "FAIL"
        if not is_close:
            failures += 1
        if (value := float(loss())) < best:
            best = value
        try:
            perplexity = math.exp(value)
        except OverflowError:
            perplexity = math.inf
        print(f"{size}: {status:>6} {best} {perplexity}", "it was " + status.lower())
    assert failures == 0
    another_kernel()


def test_compiled_when_text_goes_through_pythons_library():
    name = f"loss-{float(loss()):.2f}-{int(loss())}"
    pathlib.Path(name + ".txt").write_text("%s: %.2f\n" % (name, loss()))  # noqa: UP031
    logging.warning(name)
    warnings.warn(name, stacklevel=1)
    print(textwrap.indent(name, "  "), os.path.join("runs", name), re.sub("-", " ", name))
    if name.startswith("loss"):
        another_kernel()


def test_compiled_when_lists_are_sorted():
    rows = sorted(([name, ms] for name, ms in zip("abc", times(), strict=True)), key=lambda row: row[1])
    for name, ms in rows:
        print(name, ms)
    print(tabulate.tabulate(rows))
    another_kernel()


def test_compiled_when_a_branch_only_changes_a_large_reference():
    def reference(x):
        result, mask = torch.zeros_like(x), x > 0
        if mask.any():
            result[mask] = torch.pow(2, x[mask]) * torch.where(x[mask] > 1, x[mask], 1.0)
        return result

    assert reference(torch.randn(1 << 14, 1 << 14, device="cuda")).shape == (1 << 14, 1 << 14)
    another_kernel()


def test_compiled_when_an_array_is_hashed_or_made_a_tensor():
    host = torch.zeros(64)
    print(host.numpy().sum(), torch.as_tensor(numpy.zeros(64), device="cuda").add_(copy()))
    array = host.copy_(copy()).numpy()
    print(hashlib.sha256(array.tobytes()).hexdigest()[:8], torch.from_numpy(array).mean())
    another_kernel()


def with_its_unit(seconds):
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} us"
    if seconds < 1:
        return f"{seconds * 1e3:.0f} ms"
    return f"{seconds:.0f} s"


def test_compiled_when_the_clock_is_shown_and_checked():
    began = logged = time.time()
    spans, best = [], math.inf
    for _ in range(3):
        start = time.perf_counter()
        copy()
        spans.append(span := time.perf_counter() - start)
        print(f"{span:.3f}", 64 / span if span > 0 else 0, 64 / max(span, 1e-6), round(span, 2), "%d" % span)  # noqa: UP031
        if span < best:
            best = span
        if time.time() - logged > 10:
            logging.warning("%.1f s", time.time() - began)
            logged = time.time()
    total = time.time() - began
    print(f"{with_its_unit(total):>8}", with_its_unit(times()[0]))
    print(datetime.timedelta(seconds=int(total)), time.gmtime(total), json.dumps(spans), divmod(total, 60), best)
    print(statistics.mean(spans), statistics.stdev(spans), numpy.std(spans).round(2), sorted(spans), min(spans))
    print(pandas.DataFrame({"s": spans}).describe(), tabulate.tabulate([spans]), torch.tensor(spans).mean())
    torch.save({"seconds": total}, "a.pt")
    assert torch.load("a.pt")["seconds"] == total
    assert total < 1e-7 and sum(spans) / 3 < 1e-7 and numpy.mean(spans) < 1e-7 and statistics.median(spans) < 1e-7
    another_kernel()


def test_error_when_a_time_without_a_launch_is_checked():
    copy()
    start = time.perf_counter()
    assert time.perf_counter() - start > 1000


def test_compiled_when_a_child_is_only_checked_and_shown():
    code = "import ops; x = ops.copy(); print(float(x[0])); assert x[0] == 0"
    done = subprocess.run([sys.executable, "-c", code], cwd=os.path.dirname(__file__), capture_output=True, check=True)
    print(done.stdout.decode(), done.returncode)
    assert done.returncode == 0, done.stderr
    another_kernel()
    with contextlib.suppress(SystemExit):
        sys.exit(done.returncode)


def test_compiled_when_finally_only_tidies_up():
    try:
        for step in range(3):
            assert loss() < 1, step
    finally:
        print("stopped at", step)
    try:
        assert loss() < 1
    finally:
        pathlib.Path("done").touch()
    another_kernel()


def test_compiled_when_logged_by_the_clock_in_each_of_many_steps():
    logged = time.time()
    copy()
    for step in range(2000):
        if time.time() - logged > 10:
            logging.warning("step %d", step)
            logged = time.time()
    another_kernel()


def test_compiled_when_text_is_joined_and_laid_out(capsys):
    cells = [f"{name} {ms:.3f}" for name, ms in zip("abc", times(), strict=True)]
    line = " | ".join(cell.ljust(max(map(len, cells))) for cell in cells)
    print("start", line, "-" * len(line), sep="\n")
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 3 and re.compile(r"\w+").fullmatch(lines[0]) and " | " in lines[1]
    another_kernel()


def test_compiled_when_dates_are_shown_stored_and_checked():
    start = datetime.datetime.now()
    copy()
    span = datetime.datetime.now() - start
    whole = round(span.total_seconds())
    print(f"{start:%H:%M}", start.astimezone(), span / 3, span.seconds, datetime.timedelta(seconds=whole))
    print("%d:%02d" % divmod(int(span.total_seconds()), 60), pandas.DataFrame({"at": [start], "took": [span]}))  # noqa: UP031
    sqlite3.connect(":memory:").execute("select ?", [start])
    assert pickle.loads(pickle.dumps(start)) == start and repr(start).startswith("datetime.datetime(")
    assert span < datetime.timedelta(microseconds=1)
    another_kernel()


def test_error_when_a_span_without_a_launch_is_checked():
    copy()
    start = datetime.datetime.now()
    assert datetime.datetime.now() - start > datetime.timedelta(hours=1)


def test_partial_when_a_helper_insists_on_the_exact_type():
    def log(value):
        if type(value) is not float:
            raise ValueError("not a float")

    log(loss().item())


def check_in_a_rank(rank):
    assert loss() == 0.5


def test_compiled_when_a_rank_only_checks():
    torch.multiprocessing.spawn(check_in_a_rank)
    another_kernel()
