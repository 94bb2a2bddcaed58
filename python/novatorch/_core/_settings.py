"""Process-wide settings that PyTorch keeps at its top level."""

from typing import Any

from novatorch import _C
from novatorch._core._typed_tensors import type_named

__all__ = [
    "get_deterministic_debug_mode",
    "set_deterministic_debug_mode",
    "is_warn_always_enabled",
    "set_warn_always",
    "set_flush_denormal",
    "compiled_with_cxx11_abi",
    "get_num_interop_threads",
    "set_num_interop_threads",
    "set_default_tensor_type",
    "are_deterministic_algorithms_enabled",
    "get_float32_matmul_precision",
    "is_deterministic_algorithms_warn_only_enabled",
    "set_float32_matmul_precision",
    "use_deterministic_algorithms",
]

_matmul_precision = "high"  # what TF32 is reported as while it is allowed
_warn_only = _warn_always = False
_DEBUG_MODES = "default", "warn", "error"


def set_float32_matmul_precision(precision: str) -> None:
    """With "high" or "medium", float32 matmuls on a GPU may round their operands to TF32."""
    from novatorch.backends.cuda import matmul

    global _matmul_precision
    if precision not in ("highest", "high", "medium"):
        raise ValueError(
            f"set_float32_matmul_precision: got '{precision}'; pass 'highest', 'high' or 'medium'"
        )
    matmul.allow_tf32 = precision != "highest"
    _matmul_precision = "medium" if precision == "medium" else "high"


def get_float32_matmul_precision() -> str:
    """What set_float32_matmul_precision set."""
    return _matmul_precision if _C._get_flag("matmul_tf32") else "highest"


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Makes every op repeat bit for bit. All of them can, so `warn_only` has nothing to warn of."""
    global _warn_only
    if not isinstance(mode, bool) or not isinstance(warn_only, bool):
        raise TypeError(f"use_deterministic_algorithms: got {mode!r} and {warn_only=}; pass bools")
    _C._set_flag("deterministic", mode)
    _warn_only = warn_only


def are_deterministic_algorithms_enabled() -> bool:
    """What use_deterministic_algorithms set."""
    return _C._get_flag("deterministic")


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that use_deterministic_algorithms got."""
    return _warn_only


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """use_deterministic_algorithms, as "default", "warn" or "error", or as 0, 1 or 2."""
    level = _DEBUG_MODES.index(debug_mode) if debug_mode in _DEBUG_MODES else debug_mode
    if level not in (0, 1, 2):
        error = RuntimeError if isinstance(debug_mode, int | str) else TypeError
        raise error(f"set_deterministic_debug_mode: got {debug_mode!r}; pass one of {_DEBUG_MODES}")
    use_deterministic_algorithms(level != 0, warn_only=level == 1)


def get_deterministic_debug_mode() -> int:
    """What set_deterministic_debug_mode set, as a number."""
    return (1 if _warn_only else 2) if are_deterministic_algorithms_enabled() else 0


def set_warn_always(b: bool, /) -> None:
    """Asks for warnings to repeat. Here they always do, as far as Python's filters allow."""
    global _warn_always
    _warn_always = b


def is_warn_always_enabled() -> bool:
    """What set_warn_always set."""
    return _warn_always


def set_flush_denormal(mode: bool) -> bool:
    """False, which says that subnormal numbers cannot be flushed to zero."""
    return False


def compiled_with_cxx11_abi() -> bool:
    """False, since there is no C++ in novatorch."""
    return False


def set_default_tensor_type(t: Any) -> None:
    """The older way to set the default dtype and device, as a type such as cuda.FloatTensor."""
    kind = type_named(t) if isinstance(t, str) else t
    _C.set_default_dtype(kind.dtype)
    _C.set_default_device("cuda" if kind.is_cuda else "cpu")


def get_num_interop_threads() -> int:
    """1: each op runs on the thread that calls it."""
    return 1


def set_num_interop_threads(count: int) -> None:
    """A hint about speed, which is ignored: there is no pool that runs ops side by side."""
