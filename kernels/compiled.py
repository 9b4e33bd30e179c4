"""What the `torch.compile` cases share."""

from collections.abc import Callable
from typing import Any

import torch

from triton_compat.harness import inductor


def compare_compiled(compare: Callable[..., None], kernel: Callable[..., Any], *others: Any, **options: Any) -> None:
    """`compare`, with `kernel` compiled as one graph.

    Without Inductor nothing is run: a failure would be the eager case's, counted twice.
    """
    if not inductor.out_of_reach():
        compare(torch.compile(kernel, fullgraph=True), *others, **options)
