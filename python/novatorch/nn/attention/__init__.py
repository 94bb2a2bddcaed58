"""Choosing how `scaled_dot_product_attention` is computed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum

from novatorch.backends.cuda import sdp_kernel

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(Enum):
    """MATH is plain matmuls and softmax. All the others stand for our fused kernels."""

    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(
    backends: SDPBackend | Sequence[SDPBackend], set_priority: bool = False
) -> Iterator[None]:
    """Within the block, attention uses only these. A fused kernel is taken wherever allowed."""
    allowed = [backends] if isinstance(backends, SDPBackend) else list(backends)
    if not allowed:
        raise ValueError("sdpa_kernel: allow at least one SDPBackend")
    if not all(isinstance(backend, SDPBackend) for backend in allowed):
        raise TypeError(f"sdpa_kernel: got {backends}; pass members of SDPBackend")
    if set_priority and allowed[0] is SDPBackend.MATH:  # it takes any input
        allowed = allowed[:1]
    with sdp_kernel(
        enable_flash=SDPBackend.FLASH_ATTENTION in allowed or SDPBackend.OVERRIDEABLE in allowed,
        enable_math=SDPBackend.MATH in allowed,
        enable_mem_efficient=SDPBackend.EFFICIENT_ATTENTION in allowed,
        enable_cudnn=SDPBackend.CUDNN_ATTENTION in allowed,
    ):
        yield
