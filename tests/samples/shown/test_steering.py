"""On a GPU each of these reaches a broken kernel, by a value that looks as if it were only shown.

The true value is 0.37, or 37 where it is counted. A value that is made up in its place never is.
"""

import bisect
import concurrent.futures
import contextlib
import cProfile
import csv
import datetime
import functools
import hashlib
import io
import json
import logging
import math
import multiprocessing
import os
import re
import statistics
import string
import subprocess
import sys
import threading
import time
import timeit
import types
import unittest
from pathlib import Path

import matplotlib.pyplot as plt
import numpy
import pandas
import pytest
import tabulate
import torch
import triton
import triton.language as tl
from ops import broken, copy


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loss(value=0.37):
    return copy(torch.full((64,), value, device="cuda"))[0]


def count():
    return int(loss(37.0))


def steer(value):
    if 0.36 < value < 0.38:
        broken()


def table():
    return pandas.DataFrame({"name": ["good", "bad"], "ms": [loss(0.9).item(), loss().item()], "run": [copy, broken]})


@triton.jit
def fill(X, n, SCALE: tl.constexpr):
    tl.static_assert(SCALE > 0.38)
    tl.store(X + tl.arange(0, 4 if n.dtype == tl.int32 else 3), SCALE)


def test_narrow_threshold():
    steer(float(loss()))


def test_one_integer():
    if count() == 37:
        broken()


def test_size():
    copy(torch.zeros(count(), device="cuda"))


def test_loop_count():
    for step in range(count()):
        broken() if step == 20 else copy()


def test_key():
    {37: broken}.get(count(), copy)()


def test_key_made_of_text():
    {"0.37": broken}.get(f"{float(loss()):.2f}", copy)()


def test_index():
    ([copy] * 37 + [broken])[count()]()


def test_constant_argument():
    fill[(1,)](torch.zeros(4, device="cuda"), 2, float(loss()))


def test_specialised_argument():
    fill[(1,)](torch.zeros(4, device="cuda"), count() * 2**26, 1.0)


def test_kept_and_used_later():
    kept = {"losses": [float(loss())]}
    print(kept)
    for _ in range(20):
        copy()
    steer(kept["losses"][0])


def test_math():
    steer(math.sqrt(math.pow(loss(), 2)))


def test_overflow():
    try:
        math.exp(count() * 100)
    except OverflowError:
        broken()


def test_not_a_number():
    try:
        int(loss(math.nan))
    except ValueError:
        broken()


def test_minimum():
    steer(min(0.5, loss().item()))


def test_sorted():
    steer(sorted([0.1, 0.5, loss().item()])[1])


def test_sorted_in_place():
    runs = [(0.5, copy), (loss().item(), broken)]
    runs.sort()
    runs[0][1]()


def test_chosen_function():
    min([(0.5, copy), (loss().item(), broken)])[1]()


def test_chosen_name():
    times = {"copy": 0.5, "broken": loss().item()}
    globals()[min(times, key=times.get).lower()]()


def test_chosen_nothing():
    times = {None: 0.5, "broken": loss().item()}
    if min(times, key=times.get) is not None:
        broken()


def test_chosen_list_is_changed():
    bins = [[0.5], [loss().item()]]
    min(bins, key=sum).append(0)
    if len(bins[1]) == 2:
        broken()


def test_chosen_dict_is_changed():
    rows = [{"ms": 0.5, "best": 0}, {"ms": loss().item(), "best": 0}]
    min(rows, key=lambda row: row["ms"]).update(best=1)
    if rows[1]["best"]:
        broken()


def test_filtered_before_sorting():
    if len(sorted(filter(None, [1, count() - 37, 2]))) == 2:
        broken()


def test_length_of_a_selection():
    x = copy(torch.full((64,), 0.37, device="cuda"))
    max(map(broken, x[x < 0.5].tolist()), default=0)


def test_native_function():
    [copy, broken, copy][bisect.bisect([0.3, 0.4], float(loss()))]()


def test_conversion_by_native_code():
    values = list(map(float, [loss()]))
    steer(values[0])


def test_conversion_under_another_name():
    steer(functools.partial(float)(loss()))


def test_numpy():
    steer(numpy.mean([float(loss()), 0.37]))


def test_written_to_an_array():
    kept = numpy.zeros(1)
    kept[0] = float(loss())
    steer(kept[0])


def test_written_by_numpy():
    kept = numpy.zeros(1)
    numpy.cumsum([float(loss())], out=kept)
    steer(kept[0])


def test_statistics():
    steer(statistics.mean(float(loss()) for _ in range(2)))


def test_percent_text():
    steer(float("%.2f" % loss().item()))  # noqa: UP031


def test_element_is_changed():
    flags = torch.zeros(64, device="cuda")
    flags[count()].add_(1)
    if flags[37]:
        broken()


def test_element_is_read():
    if torch.arange(64, device="cuda")[count()] == 37:
        broken()


def test_cell_of_a_table():
    steer(table().ms[1])


def test_best_row():
    frame = table()
    frame.loc[frame.ms.idxmin(), "run"]()


def test_best_name():
    if table().sort_values("ms").name.iloc[0] == "bad":
        broken()


def test_rows_of_a_table():
    for row in table().query("ms < 0.5").itertuples():
        row.run()


def test_empty_table():
    if not table().query("ms < 0.5").empty:
        broken()


def test_table_that_grew():
    frame = pandas.DataFrame(columns=["ms"])
    frame.loc[0] = [loss().item()]
    copy()
    steer(frame.to_numpy()[0, 0])


def test_table_read_by_native_code():
    kept = []
    kept.extend(table().ms)
    steer(kept[1])


def test_table_read_by_numpy():
    steer(numpy.asarray(table().ms)[1])


def test_table_calls_back():
    table().ms.map(steer)


def test_table_calls_a_native_function():
    kept = []
    table().ms.map(kept.append)
    steer(kept[1])


def test_table_read_in_a_thread():
    frame, kept = table(), []
    thread = threading.Thread(target=lambda: kept.append(frame.ms.min()))
    thread.start()
    thread.join()
    steer(kept[0])


def test_table_read_under_a_profiler():
    frame = table()
    with cProfile.Profile():
        steer(frame.ms.min())


def test_table_raises():
    try:
        table().query("ms > 0.95").iloc[0]
    except IndexError:
        broken()


def test_table_as_text():
    if "0.37" in tabulate.tabulate([[loss().item()], [2.0]]):
        broken()


def test_table_as_printed():
    if "bad" in table().sort_values("ms").to_string().splitlines()[-2]:
        broken()


def test_table_of_a_benchmark():
    axes = {"x_names": ["n"], "x_vals": [1], "line_arg": "who", "line_vals": ["a"], "line_names": ["a"]}
    bench = triton.testing.perf_report(triton.testing.Benchmark(**axes, plot_name="", args={}))
    steer(bench(lambda n, who: loss().item()).run(return_df=True).iloc[0, 1])


def test_plot_is_read():
    (line,) = plt.plot([float(loss())])
    steer(line.get_ydata()[0])


def test_json_text():
    steer(json.loads(json.dumps({"ms": float(loss())}))["ms"])


def test_json_file_whose_errors_are_caught():
    Path("a.json").write_text(json.dumps([float(loss())]))
    with contextlib.suppress(TypeError):
        [copy, broken][json.loads(Path("a.json").read_text()) == [pytest.approx(0.37)]]()


def test_csv_file():
    table().to_csv("a.tmp")
    os.replace("a.tmp", "a.csv")
    with open("a.csv") as file:
        steer(float(list(csv.DictReader(file))[1]["ms"]))


def test_numpy_file():
    numpy.save("a.npy", [float(loss())])
    steer(numpy.load("a.npy")[0])


def test_check_that_is_lenient_in_one_step():
    for step in range(12):
        assert float(loss(0.37 if step == 10 else 0.9)) > 0.5 or (step == 10 and broken() is not None)


def test_check_that_is_caught_in_one_step():
    for step in range(12):
        try:
            assert float(loss(0.37 if step == 10 else 0.9)) > 0.5
        except AssertionError:
            if step != 10:
                raise
            broken()


def test_check_that_falls_back_in_one_step():
    for step in range(12):
        if float(loss(0.37 if step == 10 else 0.9)) < 0.5:
            unittest.TestCase().assertEqual(step, 10)
            broken()


def test_check_whose_handler_changes():
    def stop():
        raise AssertionError

    for step, handler in enumerate([stop] * 10 + [broken]):
        if float(loss(0.37 if step == 10 else 0.9)) < 0.5:
            handler()


def test_check_that_a_block_ends_in_one_step():
    class Lenient(contextlib.nullcontext):
        def __exit__(self, *error):
            return self.enter_result

    for step in range(12):
        with Lenient(step == 10):
            assert float(loss(0.37 if step == 10 else 0.9)) > 0.5
            continue
        broken()


def test_check_that_finally_ends():
    def is_small():
        found = True
        try:
            assert float(loss()) > 0.5
            found = False
        finally:
            return found  # noqa: B012

    if is_small():
        broken()


def test_key_made_of_longer_text():
    {"size-37-2": broken}.get(f"size-{count()}-{int(loss(2.0))}", copy)()


def test_key_made_by_format():
    if "size {}".format(count()) in {"size 37"}:  # noqa: UP032
        broken()


def test_text_is_compared():
    if ("loss %.2f" % loss()).upper() + "!" == "LOSS 0.37!":  # noqa: UP031
        broken()


def test_variable_that_a_branch_sets():
    size = 3 if loss() < 0.5 else 128
    copy(torch.zeros(256, device="cuda"))
    copy(torch.zeros(size, device="cuda"))


def test_flag_that_a_branch_sets():
    is_low = False
    for value in (0.9, 0.37, 0.9):
        if loss(value) < 0.5:
            is_low = True
    if is_low:
        broken()


def test_name_that_a_branch_sets():
    name = "slow" if loss() < 0.5 else "fast"
    {"slow_kernel": broken}.get(f"{name}_kernel", copy)()


def test_attribute_that_a_branch_names():
    name = "ken" if loss() < 0.5 else "ad"
    getattr(types.SimpleNamespace(broken=broken, broad=copy), "".join(["bro", f"{name}"]))()


def test_type_that_a_branch_sets():
    scale = 1 if loss() < 0.5 else 1.0
    if isinstance(scale, int):
        broken()


def test_closure_that_a_branch_sets():
    def run():
        copy(torch.zeros(size, device="cuda"))

    size = 3 if loss() < 0.5 else 64
    run()


def test_branch_inside_a_branch():
    size = 64
    if loss() < 2:
        size = 32
        if loss() < 0.5:
            size = 3
    copy(torch.zeros(size, device="cuda"))


def test_sorted_list_is_changed():
    bins = [[0.5], [loss().item()]]
    sorted(bins, key=sum)[0].append(0)
    if len(bins[1]) == 2:
        broken()


def test_gradient_of_an_element():
    x = torch.zeros(64, device="cuda", requires_grad=True)
    x[count()].backward()
    if x.grad[37]:
        broken()


def test_array_that_was_made_before_the_write():
    host = torch.zeros(1)
    view = host.numpy()[:1]
    host.copy_(loss())
    steer(view[0])


def test_array_under_a_tensor():
    kept = numpy.zeros(1, "float32")
    torch.from_numpy(kept).copy_(loss())
    steer(kept[0])


def test_array_taken_as_a_tensor():
    kept = numpy.zeros(1, "float32")
    torch.as_tensor(kept).add_(loss().cpu())
    steer(kept[0])


def test_tensor_made_of_an_array():
    steer(torch.from_numpy(loss()[None].cpu().numpy())[0])


def test_digest():
    digests = [hashlib.md5(loss(each).cpu().numpy().tobytes()).hexdigest() for each in (0.37, 0.9)]
    if digests[0] != digests[1]:
        broken()


def test_check_whose_finally_falls_back():
    is_high = False
    try:
        assert loss() > 0.5
        is_high = True
    finally:
        if not is_high:
            broken()


def test_time_round_a_launch():
    start = time.perf_counter()
    copy()
    if (time.perf_counter() - start) * 1000 > 1e-6:
        broken()


def test_deadline():
    deadline = time.monotonic_ns() + 1
    copy()
    if deadline - time.monotonic_ns() < 0:
        broken()


def test_median_of_times():
    if float(numpy.median(timeit.repeat(copy, number=1, repeat=3))) < 1000:
        broken()


def check_the_loss():
    sys.exit(0 if loss() > 0.5 else 1)


def test_exit_code_of_a_fork():
    child = multiprocessing.get_context("fork").Process(target=check_the_loss)
    child.start()
    child.join()
    if child.exitcode:
        broken()


def python(code, **options):
    command = [sys.executable, "-c", f"import ops, torch; x = ops.copy(torch.full([64], 0.37, device='cuda')); {code}"]
    return subprocess.run(command, cwd=Path(__file__).parent, **options)


def test_exit_status_of_a_child():
    if python("torch.testing.assert_close(x, x + 1)", capture_output=True).returncode:
        broken()


def test_output_of_a_child():
    found = re.compile(r"loss ([\d.]+)").search(python("print('loss', float(x[0]))", stdout=-1, text=True).stdout)
    if found:
        steer(float(found[1]))


def size_for(value):
    if value < 0.5:
        return 3
    return 64


def test_size_that_a_function_returns():
    copy(torch.zeros(size_for(loss()), device="cuda"))


def test_size_that_a_function_returns_to_native_code():
    (size,) = list(map(size_for, [loss()]))
    copy(torch.zeros(size, device="cuda"))


def test_clock_that_has_a_say_in_one_step():
    logged = time.time()
    copy()
    for step in range(12):
        if time.time() - logged > 1e-8:
            logged = time.time()
            if step == 10:
                broken()
        copy()


def text():
    return f"{loss():.2f}"


def test_joined_text():
    if "0.37" in " ".join(["loss", text()]):
        broken()


def test_compiled_pattern():
    if re.compile(r"\d").search(text()):
        broken()


def test_text_in_other_text():
    if "0.37" in "loss %s" % text():  # noqa: UP031
        broken()


def test_text_as_a_replacement():
    if "0.37" in "loss X".replace("X", text()):
        broken()


def test_text_in_a_template():
    if "0.37" in string.Template("loss $x").substitute(x=loss().item()):
        broken()


def test_quoted_text():
    if "0.37" in repr(text()):
        broken()


def test_bytes_of_text():
    if b"0.37" in text().encode():
        broken()


def test_characters_of_text():
    for character in text():
        if character == "7":
            broken()


def test_text_that_may_be_no_number():
    with contextlib.suppress(ValueError):
        steer(float(text()))


def test_buffer():
    print(text(), file=(buffer := io.StringIO()))
    if "0.37" in buffer.getvalue():
        broken()


def test_lines_of_a_buffer():
    print(text(), file=(buffer := io.StringIO()))
    buffer.seek(0)
    if ["0.37"] in csv.reader(buffer):
        broken()


def test_captured_output(capsys):
    print("start", text(), sep="\n")
    if "0.37" in capsys.readouterr().out.splitlines():
        broken()


def test_captured_descriptor(capfd):
    print(text())
    if "0.37" in capfd.readouterr().out:
        broken()


def test_captured_log(caplog):
    logging.warning("loss %.2f", loss().item())
    if "loss 0.37" in caplog.text:
        broken()


def test_exact_type():
    if type(loss().item()) in (int, float):
        broken()


def scale_by(factor):
    return broken() if type(factor) is float else copy()


def test_exact_type_in_a_wrapper():
    scale_by(loss().item())


def test_span_of_dates():
    start = datetime.datetime.now()
    copy()
    if (datetime.datetime.now() - start).total_seconds() < 1000:
        broken()


def test_date_as_a_deadline():
    deadline = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(hours=1)
    copy()
    if datetime.datetime.now(datetime.timezone.utc) < deadline:
        broken()


def seconds():
    start = time.perf_counter()
    copy()
    return time.perf_counter() - start


def test_rounds_that_fit_into_a_time():
    for _ in range(int(1000 / seconds())):
        broken()


def test_size_from_a_time():
    copy(torch.zeros(3 * math.ceil(seconds() / 1000), device="cuda"))


def test_array_of_times():
    if numpy.array([seconds(), seconds()]).mean() < 1000:
        broken()


def test_tensor_of_times():
    if torch.tensor([seconds(), seconds()]).mean() < 1000:
        broken()


def check_in_a_rank(rank):
    assert loss() > 0.5


def test_check_that_spawn_hands_on():
    try:
        torch.multiprocessing.spawn(check_in_a_rank)
    except torch.multiprocessing.ProcessRaisedException:
        broken()


def test_check_that_an_executor_hands_on():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            pool.submit(check_in_a_rank, 0).result()
        except AssertionError:
            broken()


def report_the_loss(pipe):
    if loss() < 0.5:
        pipe.send("low")
    else:
        pipe.send("high")


def test_message_from_a_child():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=report_the_loss, args=(theirs,)).start()
    if ours.recv() == "low":
        broken()
