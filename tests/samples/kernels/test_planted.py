"""Faults planted in copies of the built-in kernels. Every case must come out wrong."""

import importlib.util
import sys
from pathlib import Path

import pytest

from triton_compat.kernels import inputs


@pytest.fixture
def plant(tmp_path, monkeypatch):
    def load(family, right, wrong):
        source = Path(inputs.__file__).with_name(f"{family}.py").read_text(encoding="utf-8")
        if source.count(right) != 1:
            raise LookupError(f"{family}.py has {right!r} {source.count(right)} times: plant the fault anew")
        copy = tmp_path / f"faulty_{family}.py"
        copy.write_text(source.replace(right, wrong), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(copy.stem, copy)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, copy.stem, module)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture
def qkv(compat_seed):
    """One head, for the forward pass alone."""
    return lambda length: [x.detach() for x in inputs.normal(compat_seed, "fp16", *[(1, 1, length, 64)] * 3)]


def test_mask_that_shows_the_next_key(compare, plant, qkv):
    flash = plant("flash", "columns[None, :] <= rows[:, None]", "columns[None, :] <= rows[:, None] + 1")
    compare(flash.flash_attention, flash.reference, *qkv(150), None, True)


def test_mask_that_shows_keys_past_the_end(compare, plant, qkv):
    """One extra key of zeros, which takes about 0.5% of the weight."""
    flash = plant("flash", "visible = columns[None, :] < length", "visible = columns[None, :] <= length")
    compare(flash.flash_attention, flash.reference, *qkv(150))


def test_mask_that_ignores_the_stripes(compare, plant, qkv):
    ring = plant("ring", "owner > tl.program_id(2)", "owner < 0")
    compare(lambda *x: ring.ring_attention(*x, 2, True), lambda *x: ring.reference(*x, True), *qkv(160))


def test_missed_rescale(compare, plant, qkv):
    flash = plant("flash", "accumulator = accumulator * rescale[:, None]", "pass")
    compare(flash.flash_attention, flash.reference, *qkv(150))


def test_unwritten_tail(compare, plant, qkv):
    flash = plant("flash", 'triton.cdiv(length, config["BLOCK_Q"])', 'length // config["BLOCK_Q"]')
    compare(flash.flash_attention, flash.reference, *qkv(129))


def test_unwritten_tail_of_a_gradient(compare, plant, qkv):
    right = "store_tile(DV + offset, dv, rows, features, length, SIZE)"
    lightning = plant("lightning", right, right.replace("length", "length - 1"))
    tensors = [x.requires_grad_() for x in qkv(70)]
    compare(lightning.lightning_attention, lightning.reference, *tensors, inputs.slopes()[:1])


def test_bf16_accumulator_in_an_fp16_kernel(compare, plant, qkv):
    right = "accumulator += tl.dot(weights.to(v.dtype), v)"
    flash = plant("flash", right, f"{right}; accumulator = accumulator.to(tl.bfloat16).to(tl.float32)")
    compare(flash.flash_attention, flash.reference, *qkv(150))


def test_fp16_accumulator_over_a_long_sequence(compare, plant, qkv):
    right = "store_tile(Out, out * SCALE, rows, value_features, length, SIZE)"
    chunk = plant("fused_chunk", right, f"{right}; state = state.to(tl.float16).to(tl.float32)")
    compare(chunk.fused_chunk_attention, chunk.reference, *qkv(2048))
