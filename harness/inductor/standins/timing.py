"""Compiles every candidate where Inductor would choose by timing, and lets the first one win."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch._inductor import codecache, config, select_algorithm
from torch._inductor.runtime import benchmarking, triton_heuristics

from triton_compat.harness.inductor import state


def install() -> None:
    select_algorithm.AlgorithmSelectorCache.make_benchmark_fn = lambda *args, **kwargs: _compile_candidates
    triton_heuristics.CachingAutotuner.bench = lambda *args, **kwargs: 1.0
    benchmarking.benchmarker.benchmark_gpu = benchmarking.benchmarker.benchmark = _tie
    # Made-up times must not reach a run with a GPU, and saved ones would spare the candidates.
    codecache.CacheBase.get_local_cache = lambda cache: {}
    codecache.CacheBase.update_local_cache = lambda cache, contents: None
    config.benchmark_epilogue_fusion = False  # so whatever can be fused into a template is
    config.precompilation_timeout_seconds = 0  # no threads: a crash must name its own kernel
    config.compile_threads = 1  # other processes have no stand-ins


def _compile_candidates(choices: Sequence[Any]) -> dict[Any, float]:
    """Return a made-up time for each choice.

    A Triton template beats a library, since only then is it compiled with what is fused into it.
    """
    state.tell(
        "note", "Inductor chooses among templates by timing: each was compiled, and the first that fits was used"
    )
    times = {}
    for rank, choice in enumerate(choices):
        times[choice] = 2.0
        if isinstance(choice, select_algorithm.TritonTemplateCaller):
            try:
                choice.precompile()
                times[choice] = 1 + rank / len(choices)
            except Exception:  # the adapters have reported it, and Inductor passes over such a candidate
                times[choice] = math.inf
    return times


def _tie(*args: Any, **kwargs: Any) -> float:
    state.tell("note", "Inductor would time an alternative here, such as a padded matrix product, which was not taken")
    return 1.0
