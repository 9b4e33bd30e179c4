"""Finds the pages of a large storage that a kernel has changed, so that only those are kept, restored and compared."""

from __future__ import annotations

from typing import Optional

import torch

Pages = Optional[list[int]]  # in order; None stands for the whole storage

_PAGE = 1 << 20
_AT_ONCE = 256  # pages, which bounds the memory that a comparison takes
_FEWEST = 16  # a storage of fewer pages is taken whole, as is one of which more than a quarter have changed


def compared(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Return a flag for each page of two tensors of bytes, set if it differs. This does not wait for the GPU."""
    flags = []
    for ours, theirs in zip(one.split(_AT_ONCE * _PAGE), other.split(_AT_ONCE * _PAGE)):
        differs, whole = ours != theirs.to(ours.device), len(ours) // _PAGE * _PAGE
        flags += [differs[:whole].view(-1, _PAGE).any(1)] if whole else []
        flags += [differs[whole:].any()[None]] if whole < len(ours) else []
    return torch.cat(flags)


def differing(flags: torch.Tensor) -> Pages:
    """Return the pages whose flags `compared` has set, or None if the storage is better taken whole."""
    found = [page for page, differs in enumerate(flags.tolist()) if differs]
    return None if found and (len(flags) < _FEWEST or 4 * len(found) > len(flags)) else found


def take(data: torch.Tensor, pages: Pages) -> torch.Tensor:
    return data if pages is None else torch.cat([data[page * _PAGE : (page + 1) * _PAGE] for page in pages])


def put(data: torch.Tensor, pages: Pages, taken: torch.Tensor) -> None:
    if pages is None:
        data.copy_(taken)
    for page, part in zip(pages or (), taken.split(_PAGE) if pages else ()):
        data[page * _PAGE : (page + 1) * _PAGE].copy_(part)


def union(one: Pages, other: Pages) -> Pages:
    return None if one is None or other is None else sorted({*one, *other})


def among(some: Pages, taken: Pages) -> Pages:
    """Return where `some` pages lie in a tensor that holds only the `taken` pages."""
    return some if some is None or taken is None else [taken.index(page) for page in some]
