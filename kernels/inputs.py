"""The cases' inputs. They are made by NumPy's frozen generator, so they are the same bytes under every torch."""

import numpy as np
import torch

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
BATCH = 2
HEADS = 2


def normal(seed: int, dtype: str, *shapes: tuple[int, ...]) -> list[torch.Tensor]:
    """Return standard normal tensors that require gradients."""
    generator = np.random.RandomState(seed)
    return [_to_gpu(generator.standard_normal(shape), dtype).requires_grad_() for shape in shapes]


def qkv(seed: int, dtype: str, size: int, length: int, batch: int = BATCH) -> list[torch.Tensor]:
    return normal(seed, dtype, *[(batch, HEADS, length, size)] * 3)


def slopes(dtype: str = "fp32") -> torch.Tensor:
    """Return ALiBi's rates of fading, which are a geometric series over the heads, down to 1/256."""
    return _to_gpu(2.0 ** (-8 * np.arange(1, HEADS + 1) / HEADS), dtype)


def alibi_vector(dtype: str, length: int) -> torch.Tensor:
    """Return ALiBi for a causal mask. It needs no query position, since softmax ignores a shift of a whole row."""
    return slopes(dtype)[:, None] * _to_gpu(np.arange(1 - length, 1), dtype)


def alibi_matrix(dtype: str, length: int) -> torch.Tensor:
    position = np.arange(length)
    return slopes(dtype)[:, None, None] * _to_gpu(-abs(position[:, None] - position[None, :]), dtype)


def _to_gpu(values: np.ndarray, dtype: str) -> torch.Tensor:
    return torch.from_numpy(values.astype(np.float32)).to(DTYPES[dtype]).to("cuda")
