"""These have the shapes of real programs. Each name starts with the verdict that compile mode must give.

On a GPU, those with `steers` in their name reach a broken kernel, and all others pass.
"""

import io
import logging
import os
import re

import numpy
import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from ops import broken, copy


def result(value=6.0):
    return copy(torch.full((8,), value, device="cuda"))


def loss():
    return result().mean().item()


def test_partial_when_a_search_of_text_steers():
    if re.search(r"loss=\d", f"loss={loss():.3f}"):
        broken()


def test_partial_when_a_slice_of_text_steers():
    if str(loss())[0] == "6":
        broken()


def test_partial_when_any_method_of_text_steers():
    if f"{loss():.0f}".isdigit():
        broken()


def test_partial_when_the_environment_steers(monkeypatch):
    monkeypatch.setenv("LOSS", f"{loss():.0f}")
    if os.environ["LOSS"] == "6":
        broken()


def test_partial_when_a_log_file_steers(tmp_path):
    with open(tmp_path / "log", "w") as log:
        print("loss", loss(), file=log)
    if "6.0" in (tmp_path / "log").read_text():
        broken()


def test_compiled_when_another_file_is_read(tmp_path):
    (tmp_path / "log").write_text(f"{loss()}")
    (tmp_path / "steps").write_text("16")
    copy(torch.zeros(int((tmp_path / "steps").read_text()), device="cuda"))


def test_partial_when_a_raw_file_steers(tmp_path):
    result().cpu().numpy().tofile(tmp_path / "raw")
    if numpy.fromfile(tmp_path / "raw", numpy.float32)[0] == 6:
        broken()


def test_compiled_when_a_captured_log_is_checked(caplog):
    logging.warning("loss %.1f", loss())
    assert "loss 6.0" in caplog.text


def test_compiled_when_a_buffer_of_text_is_checked():
    print(loss(), file=(buffer := io.StringIO()))
    assert buffer.getvalue() == "6.0\n"


def test_partial_when_an_empty_selection_steers():
    y = result()
    try:
        y[y < 2].max()
    except RuntimeError:
        broken()


def test_partial_when_a_failed_factorisation_steers():
    try:
        torch.linalg.cholesky(torch.diag(result(-1.0)))
    except RuntimeError:
        broken()


def test_compiled_when_such_errors_are_expected_or_not_caught():
    y = result()
    with pytest.raises(RuntimeError):
        torch.linalg.cholesky(torch.diag(-y))
    with torch.no_grad():
        assert y[y > 0].max() == 6
        print(torch.linalg.inv(result().view(2, 4)[:, :2].triu()))


def test_partial_when_a_running_mean_steers():
    norm = torch.nn.BatchNorm1d(1).cuda()
    norm(result(100.0).view(8, 1))
    if norm.running_mean > 5:
        broken()


def test_partial_when_a_sparse_tensor_steers():
    if not result(0.0).to_sparse().values().numel():
        broken()


def test_partial_when_a_callback_steers():
    seen = []
    result().cpu().apply_(lambda value: seen.append(value) or value)
    if seen[0] > 5:
        broken()


def is_high(x: torch.Tensor) -> bool:
    return bool(x.sum() > 20)


def test_partial_when_torchscript_steers():
    if torch.jit.script(is_high)(result()):
        broken()


def test_partial_when_a_read_under_torch_func_steers():
    y, seen = result(), []

    def objective(x):
        seen.extend([1] if (x * y).sum() > 20 else [])
        return x.sum()

    torch.func.grad(objective)(torch.ones(8, device="cuda"))
    if seen:
        broken()


def fill(shared):
    shared.copy_(result())


def test_partial_when_shared_memory_steers():
    shared = torch.zeros(8).share_memory_()
    child = torch.multiprocessing.get_context("spawn").Process(target=fill, args=(shared,))
    child.start()
    child.join()
    if shared[0] == 6:
        broken()


def test_compiled_when_a_graph_is_replayed():
    x, count, graph = result(), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        copy(x)
        count += 1
    for _ in range(3):
        graph.replay()
    assert count.item() == 3 and not torch.cuda.is_current_stream_capturing()


def test_compiled_when_each_device_has_its_own_random_numbers():
    def draws():
        return F.dropout(torch.ones(64, device="cuda")).tolist(), torch.rand(4, device="cuda").tolist()

    torch.manual_seed(0)
    host, device = torch.rand(4).tolist(), draws()
    torch.manual_seed(0)
    assert draws() == device and draws() != device and device[1] != host
    torch.cuda.manual_seed(5)
    assert torch.rand(4).tolist() == host
    generator = torch.Generator("cuda").manual_seed(1)
    first, state = torch.rand(4, device="cuda", generator=generator).tolist(), generator.get_state()
    second = torch.rand(4, device="cuda", generator=generator).tolist()
    assert generator.get_offset() > 0 and first != second
    assert torch.rand(4, device="cuda", generator=torch.Generator("cuda").set_state(state)).tolist() == second
    result()


@pytest.mark.parametrize("reentrant", [False, True])
def test_compiled_when_a_checkpoint_repeats_its_dropout(reentrant):
    x = torch.ones(64, device="cuda", requires_grad=True)
    y = torch.utils.checkpoint.checkpoint(F.dropout, x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, y)
    result()
