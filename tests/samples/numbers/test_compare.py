"""`compare` under plain pytest, on the CPU. Every test here must pass."""

import json
import math
import threading
from dataclasses import asdict
from types import SimpleNamespace

import calibrate
import pytest
import simulated
import torch

from triton_compat.harness import recorder
from triton_compat.harness.numbers import calls, closeness, keeping, poison
from triton_compat.harness.numbers.reference import ReferenceFailed


@pytest.fixture(autouse=True)
def told(monkeypatch):
    torch.manual_seed(0)
    events = []
    monkeypatch.setattr(recorder, "emit", lambda event: events.append(event) if hasattr(event, "within") else None)
    yield events
    json.dumps([asdict(event) for event in events], allow_nan=False)


def same(x):
    return x


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("flash, ALiBi", "fp32"),
        ("flash, upcasting reference, ALiBi", "bf16"),
        ("flash, one-hot", "fp32"),
        ("flash, one key", "fp32"),
        ("linear, 64 short sequences", "fp16"),
        ("linear, recurrent reference", "fp32"),
        ("softmax, upcasting reference, peaked", "fp16"),
        *[(name, dtype) for name in ("exp", "GELU", "copy", "atomic sum", "RMS norm") for dtype in calibrate.DTYPES],
    ],
)
def test_right_kernels_raise_no_alarm(name, dtype):
    assert calibrate.share_used(simulated.RIGHT[name], calibrate.DTYPES[dtype], seed=0) < 0.9


@pytest.mark.parametrize("name", [name for name in simulated.FAULTY if not name.endswith("512")])
def test_faults_show_in_fp16(name):
    assert calibrate.share_used(simulated.FAULTY[name], torch.float16, seed=0) > 2


def test_tf32_is_allowed_only_for_matrix_products(compare):
    with pytest.raises(AssertionError, match="outside tolerance"):
        compare(lambda x: x.half().float().exp(), torch.exp, torch.randn(64, 64))


def test_the_figures_of_one_bad_element(compare, told):
    def kernel(x):
        x[5, 7] += 0.5
        return x

    with pytest.raises(
        AssertionError, match=r"0.024% of the elements are far off.* at \[5, 7\] it is 1.5, and the ref"
    ):
        compare(kernel, same, torch.ones(64, 64).half())
    measures = told[0].measures
    assert measures["error"] > measures["allowed"] > measures["reference_error"] == 0
    assert (measures["max_abs"], measures["mean_abs"], measures["relative_rms"]) == (0.5, 0.5 / 4096, 0.5 / 64)
    assert (measures["share_outside"], measures["worst_index"]) == (1 / 4096, [5, 7])


def test_infinities_are_right_only_where_the_reference_has_them(compare, told):
    x = torch.tensor([1.0, math.inf, -math.inf, math.nan, 60000.0]).half()
    compare(lambda x: x + x, lambda x: x * 2, x)
    for wrong in (lambda x: (x + x).abs(), lambda x: (x + x).nan_to_num(), lambda x: x * math.inf):
        with pytest.raises(AssertionError, match="not finite"):
            compare(wrong, lambda x: x * 2, x)
    assert [(event.measures["nans"], event.measures["infs"]) for event in (told[0], told[-1])] == [(1, 3), (1, 4)]


def test_a_nan_that_only_the_narrow_reference_has_is_wrong(compare):
    def naive(x):
        return x.exp() / x.exp().sum()

    x = torch.tensor([20.0, 19.0]).half()
    compare(lambda x: x.softmax(0), naive, x)
    with pytest.raises(AssertionError, match="2 NaN"):
        compare(naive, naive, x)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: x[:1], r"returns 1 output of shape \[1\], but the reference returns 1 output of shape \[4\]"),
        (lambda x: (x, x), r"returns 2 outputs of shapes \[4\], \[4\], but"),
        (torch.Tensor.detach, "grad x is missing"),
    ],
)
def test_mismatches(compare, told, kernel, message):
    with pytest.raises(AssertionError, match=message):
        compare(kernel, same, torch.randn(4, requires_grad=True))
    assert not all(event.within for event in told)


def test_misuse(compare):
    x = torch.ones(2)
    with pytest.raises(TypeError, match="got NoneType"):
        compare(lambda x: None, same, x)
    with pytest.raises(ValueError, match="2 names for 1"):
        compare(same, same, x, names=["a", "b"])
    with pytest.raises(ValueError, match="names that differ"):
        compare(lambda x: (x, x), same, x, names=["a", "a"])
    with pytest.raises(ReferenceFailed):
        compare(same, lambda x: x[9], x)


def test_names(compare, told):
    def function(x, factor, y):
        return x * factor, None, y.detach()

    for names in (None, ["scaled"]):
        compare(function, function, torch.ones(2, requires_grad=True), 2, torch.ones(2), names=names)
    assert [event.name for event in told] == ["out 0", "out 2", "grad x", "scaled (2)", "out 2 (2)", "grad x (2)"]


def test_inputs_are_fresh_and_keep_their_layout(compare):
    sliced, broadcast, steps = (
        torch.randn(8, 9)[1:, ::2],
        torch.randn(5).expand(7, 5),
        torch.zeros(1, dtype=torch.int32),
    )
    before = sliced.clone()

    def function(a, b, steps, word):
        assert (a.stride(), a.storage_offset(), b.stride()) == ((9, 2), 9, (0, 1))
        assert (steps.dtype, int(steps), word) == (torch.int32, 0, "text")
        return a.add_(b), steps.add_(1)

    compare(function, function, sliced, broadcast, steps, "text")
    assert torch.equal(sliced, before)


@pytest.mark.parametrize(
    "x",
    [
        torch.zeros(0, 3, requires_grad=True),
        torch.zeros(40, requires_grad=True),
        torch.tensor(1.5, requires_grad=True),
        torch.randn(3, dtype=torch.float64, requires_grad=True),
        torch.randn(3, dtype=torch.complex64, requires_grad=True),
        torch.tensor([True, False]),
        torch.arange(127, dtype=torch.int8) + 1,
    ],
)
def test_unusual_tensors(compare, told, x):
    compare(torch.clone, same, x)
    assert [event.measures["error"] for event in told] == [0] * (1 + x.requires_grad)


def test_integers_must_be_equal(compare):
    with pytest.raises(AssertionError, match="50% of the elements"):
        compare(lambda x: x | 1, same, torch.tensor([2**60, 3]))


def test_large_integers_that_differ_do_not_read_the_same(compare):
    with pytest.raises(AssertionError, match="it is 123456790, and the reference 123456789"):
        compare(lambda x: x + 1, same, torch.tensor([123456789]))


@pytest.mark.parametrize("odd_run", [0, 1])
def test_a_run_that_differs_in_one_element_is_not_taken_for_a_repeat(compare, odd_run):
    runs = iter(range(2))

    def kernel(x):
        return x + (torch.arange(len(x)) == 7) * (next(runs) == odd_run)

    with pytest.raises(AssertionError, match="in 1 of 2 runs"):
        compare(kernel, same, torch.randn(4096))


def test_the_reference_stays_in_float64(compare, told):
    layer = torch.nn.Linear(8, 8)

    def reference(x):
        total = torch.zeros(4, 8, dtype=torch.float32)
        total += layer(x.float()).to(torch.float32)
        return (total + 1e4) - 1e4

    compare(layer, reference, torch.randn(4, 8))
    assert told[0].measures["relative_rms"] < 1e-6
    assert torch.get_default_dtype() == torch.float32


def test_gradients_sent_back_are_the_same_bytes_under_every_torch():
    assert keeping.digest(calls.random_gradient(torch.zeros(3, 5).half(), 0, seed=0)) == "a14060f165d93756"


def test_the_input_digest_covers_values_and_options(compare, told):
    for value, option in [(1.0, True), (1.0, True), (2.0, True), (1.0, False)]:
        compare(lambda x, _: x, lambda x, _: x, torch.tensor(value), option)
    first, *others = [event.measures["input_digest"] for event in told]
    assert [digest == first for digest in others] == [True, False, False]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32])
def test_poison_reaches_every_allocation_and_thread(dtype):
    x, made = torch.zeros(3, dtype=dtype), []

    def allocate():
        made.extend([torch.empty(3, dtype=dtype), torch.empty_like(x), x.new_empty(3)])
        made.extend([torch.empty_strided((3,), (2,), dtype=dtype), x.new_empty_strided((3,), (1,))])

    with poison.poisoned():
        thread = threading.Thread(target=allocate)
        thread.start()
        thread.join()
    assert [bool(poison.holds_pattern(tensor).all()) for tensor in made] == [True] * 5


def test_poison_spares_other_tensors_and_ends_with_an_exception():
    with pytest.raises(KeyError), poison.poisoned():
        assert torch.eye(2).to_sparse().to_dense().tolist() == [[1, 0], [0, 1]]
        assert torch.empty(2, device="meta").is_meta
        raise KeyError
    assert not poison.holds_pattern(torch.empty(2**24)[-9:]).any()  # this much comes fresh from the system


def test_torch_compile_traces_once(compare, told):
    graphs = []

    def backend(graph, examples):
        graphs.append(graph)
        return graph

    def function(x, written):
        y = torch.empty(8)
        y[:written] = x[:written]
        return y

    compiled = torch.compile(function, fullgraph=True, backend=backend)
    with pytest.raises(AssertionError, match="2 of 8 elements left unwritten"):
        compare(compiled, lambda x, written: x, torch.randn(8), 6)
    assert len(graphs) == 1


def test_a_tests_own_checks_are_recorded(told, monkeypatch):
    monkeypatch.setattr(torch, "allclose", torch.allclose)
    monkeypatch.setattr(torch.testing, "assert_close", torch.testing.assert_close)
    monkeypatch.setattr(recorder, "job", SimpleNamespace(mode="gpu"))
    closeness.install()
    ours, theirs = torch.tensor([1.0, 2.25, math.inf]), torch.tensor([1.0, 2.0, math.inf])
    with closeness.recording():
        torch.testing.assert_close(ours, theirs, rtol=0.25, atol=0.5)
        assert not torch.allclose(ours, theirs, atol=0.125, rtol=0)
        torch.testing.assert_close(1, 1)
        for _ in range(50):
            torch.testing.assert_close([ours], [ours])
        with pytest.raises(AssertionError, match="not close"):
            torch.testing.assert_close(actual=ours, expected=theirs)
    margins = [(event.name, event.within, event.measures["error"], event.measures["allowed"]) for event in told]
    assert margins[:2] == [("assert_close 1", True, 0.25, 1.0), ("allclose 2", False, 0.25, 0.125)]
    assert margins[8:] == [("assert_close 53", False, 0.25, pytest.approx(1.26e-5))]
