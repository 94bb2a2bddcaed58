"""Settings of matmuls and attention on a GPU."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from novatorch.backends._switches import AllowTF32, Precision


class _Matmul:
    allow_tf32 = AllowTF32("matmul_tf32")
    fp32_precision = Precision("matmul_tf32")
    # Permissions that are never used: 16-bit matmuls always accumulate in float32.
    allow_fp16_reduced_precision_reduction = True
    allow_bf16_reduced_precision_reduction = True


matmul = _Matmul()
_attention = {"flash": True, "mem_efficient": True, "cudnn": True, "math": True}


def is_built() -> bool:
    """True: every build can use a GPU."""
    return True


def fused_attention_allowed() -> bool:
    """False if only "math" is enabled. One fused kernel stands for PyTorch's three."""
    if _attention["flash"] or _attention["mem_efficient"] or _attention["cudnn"]:
        return True
    if not _attention["math"]:
        raise RuntimeError("No available kernel for attention: every backend is disabled")
    return False


def attention_settings() -> Callable[[], Any]:
    """A function that gives a context with the present choice of attention kernels."""
    return functools.partial(sdp_kernel, **{f"enable_{k}": on for k, on in _attention.items()})


@contextlib.contextmanager
def sdp_kernel(
    enable_flash: bool = True,
    enable_math: bool = True,
    enable_mem_efficient: bool = True,
    enable_cudnn: bool = True,
) -> Iterator[None]:
    """Chooses the kernels that scaled_dot_product_attention may use inside the block."""
    outer = dict(_attention)
    _attention.update(
        flash=enable_flash, math=enable_math, mem_efficient=enable_mem_efficient, cudnn=enable_cudnn
    )
    try:
        yield
    finally:
        _attention.update(outer)


def _attention_switch(kernel: str) -> tuple[Callable[[bool], None], Callable[[], bool]]:
    def enable(enabled: bool) -> None:
        _attention[kernel] = enabled

    return enable, lambda: _attention[kernel]


enable_flash_sdp, flash_sdp_enabled = _attention_switch("flash")
enable_mem_efficient_sdp, mem_efficient_sdp_enabled = _attention_switch("mem_efficient")
enable_cudnn_sdp, cudnn_sdp_enabled = _attention_switch("cudnn")
enable_math_sdp, math_sdp_enabled = _attention_switch("math")
