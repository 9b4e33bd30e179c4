"""A tensor is where it would be on a machine with a GPU, also after it was saved or sent."""

import re

import pytest
import record_gpu

from support import SAMPLES, observe

SAMPLE = SAMPLES / "storages" / "test_places.py"


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return observe(tmp_path_factory.mktemp("storages"), SAMPLE)


@pytest.mark.parametrize("name", re.findall(r"^def (test_\w+)", SAMPLE.read_text(), re.MULTILINE))
def test_verdict_is_the_one_in_the_name(compiled, name):
    cell = compiled.cell(name)
    assert cell.verdict == name.split("_")[1], (cell.failure, cell.notes)


def test_no_verdict_is_the_opposite_of_the_gpus(compiled):
    cells = record_gpu.by_case_and_release(compiled.results)
    assert record_gpu.opposites(record_gpu.pairs("storages", cells)) == []


def test_loaded_tensors_are_refused_as_cuda_refuses_them(compiled):
    assert "two devices" in compiled.cell("test_error_when_what_was_loaded_is_on_the_other_device").failure.message
    assert "a CPU tensor" in compiled.cell("test_partial_when_a_kernel_gets_what_was_loaded_to_the_cpu").notes[0]


def test_a_note_quotes_an_error_without_its_colours(compiled):
    assert "TypeError: no <class" in compiled.cell("test_partial_with_an_error_in_colour").notes[0]
