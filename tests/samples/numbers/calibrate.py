"""`python calibrate.py SEEDS [WORD...]`: how much of its allowance each simulated kernel uses. Over 1 fails."""

import math
import sys
from contextlib import suppress

import simulated
import torch

from triton_compat.harness import events, recorder
from triton_compat.harness.numbers.comparison import Comparer

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}


def share_used(scenario, dtype, seed):
    """By the output or gradient that uses most."""
    torch.manual_seed(seed)
    kernel, reference, inputs = scenario(dtype)
    told = []
    recorder.emit = told.append
    with suppress(AssertionError):
        Comparer().compare(kernel, reference, *inputs)
    measures = [event.measures for event in told if isinstance(event, events.Numbers)]
    return max(math.inf if each["error"] is None else each["error"] / each["allowed"] for each in measures)


def main(seeds, *words):
    for title, scenarios, extreme in (("right, most", simulated.RIGHT, max), ("faulty, least", simulated.FAULTY, min)):
        print(f"| {title} | {' | '.join(DTYPES)} |")
        for name, scenario in scenarios.items():
            if not words or any(word in name for word in words):
                shares = [
                    [share_used(scenario, dtype, seed) for seed in range(int(seeds))] for dtype in DTYPES.values()
                ]
                print(f"| {name} | {' | '.join(f'{extreme(each):.2f}' for each in shares)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
