"""Choosing how `scaled_dot_product_attention` is computed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum

from novatorch.backends.cuda import sdp_kernel

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(Enum):
    """MATH is plain products and softmax. All the others stand for our fused kernels."""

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
    math_only = set(allowed[:1] if set_priority else allowed) == {SDPBackend.MATH}
    with sdp_kernel(not math_only, SDPBackend.MATH in allowed, not math_only, not math_only):
        yield
