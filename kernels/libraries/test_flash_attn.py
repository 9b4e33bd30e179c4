"""flash-attn's attention in Triton. Its authors wrote it for a development build of Triton 2.0."""

# mypy: allow-untyped-defs, allow-untyped-calls, disable-error-code=import-not-found

import importlib
import re
import sys
from functools import partial
from pathlib import Path

import pytest
import triton

from triton_compat.kernels.libraries.tools import NOTE, attention, check, only_module, tensors

_TRANSPOSES = {
    r"tl\.dot\((.+), (\w+), trans_a=True\)": r"tl.dot(tl.trans(\1), \2)",
    r"tl\.dot\((.+), (\w+), trans_b=True\)": r"tl.dot(\1, tl.trans(\2))",
}
_STORES = {r'(tl\.store\((?:[^()]|\([^()]*\))*?)eviction_policy="\w+",?': r"\1"}


def flash(q, k, v, bias=None, causal=False):
    return only_module("flash_attn.flash_attn_triton").flash_attn_func(q, k, v, bias, causal)


@pytest.mark.parametrize("size", [64, 128])
def test_causal(size):
    inputs = tensors("fp16", *[(2, 512, 4, size)] * 3)
    check(partial(flash, causal=True), partial(attention, causal=True), *inputs)


def test_bias():
    *inputs, bias = tensors("fp16", *[(2, 512, 4, 64)] * 3, (1, 4, 512, 512))
    check(flash, attention, *inputs, bias.detach())


@pytest.fixture
def edited(tmp_path, monkeypatch, record_property):
    """Make the edits in a copy, since Triton reads a kernel from its file. Each line keeps its number."""
    edits, said = _TRANSPOSES, "tl.trans takes the place of trans_a and trans_b"
    if triton.__version__ == "2.0.0":
        edits, said = edits | _STORES, f"{said}, and stores have no eviction_policy"
    record_property(NOTE, f"This is flash_attn_triton.py as its users edit it: {said}")
    source = Path(only_module("flash_attn.flash_attn_triton").__file__).read_text(encoding="utf-8")
    for pattern, replacement in edits.items():
        source = re.sub(pattern, replacement, source)
    (tmp_path / "flash_attn_triton_edited.py").write_text(source, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("flash_attn_triton_edited", None)
    return importlib.import_module("flash_attn_triton_edited").flash_attn_func


@pytest.mark.parametrize("size", [64, 128])
def test_as_users_edit_it(edited, size):
    inputs = tensors("fp16", *[(2, 512, 4, size)] * 3)
    check(lambda q, k, v: edited(q, k, v, None, True), partial(attention, causal=True), *inputs)
