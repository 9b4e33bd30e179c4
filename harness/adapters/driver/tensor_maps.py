"""Checks a tiled TMA descriptor against what `cuda.h` documents for `cuTensorMapEncodeTiled`."""

from __future__ import annotations

_BITS = (8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 8, 8)  # of each data type, in shared memory
_FLOATS = range(6, 13)
_PADDED = (14, 15)  # values of 4 or 6 bits, with a gap after each 16
_SWIZZLE_BYTES = {1: 32, 2: 64}  # the others span 128
_MAX_RANK, _MAX_BOX = 5, 256


def is_valid(
    made: int, kind: int, base: int, shape: list[int], strides: list[int], box: list[int], swizzle: int, fill: int
) -> bool:
    """Return whether CUDA accepts the descriptor.

    `made` and `base` are the addresses of the descriptor and of the tensor. The innermost dimension comes first.
    """
    if not (0 < len(shape) <= _MAX_RANK and kind < len(_BITS)):
        return False
    alignment, row_bytes = 32 if kind in _PADDED else 16, box[0] * _BITS[kind] // 8
    return (
        made % 64 == 0
        and base % alignment == 0
        and all(0 < size <= 2**32 for size in shape)
        and all(stride % alignment == 0 and stride < 2**40 for stride in strides)
        and all(0 < size <= _MAX_BOX for size in box)
        and row_bytes % 16 == 0
        and (not swizzle or row_bytes <= _SWIZZLE_BYTES.get(swizzle, 128))
        and (kind not in _PADDED or (shape[0] % 128 == 0 and box[0] == 128))
        and (not fill or kind in _FLOATS)
    )
