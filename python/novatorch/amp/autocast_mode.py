"""Autocast: matmuls and convolutions in 16 bits, and losses in float32."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor
from novatorch.autograd.grad_mode import Mode

__all__ = [
    "autocast",
    "get_autocast_cpu_dtype",
    "get_autocast_dtype",
    "get_autocast_gpu_dtype",
    "is_autocast_cpu_enabled",
    "is_autocast_enabled",
    "set_autocast_dtype",
    "set_autocast_enabled",
]

_NARROW_DTYPES = _types.DTYPES["float16"], _types.DTYPES["bfloat16"]


def is_autocast_available(device_type: str) -> bool:
    """Whether autocast works on that type of device."""
    return device_type in ("cpu", "cuda")


def _get_mode(device_type: str) -> tuple[bool, _types.dtype]:
    """Autocast is off for another maker's device, where no tensor can be."""
    if device_type in _types._FOREIGN_DEVICE_TYPES:
        return False, _NARROW_DTYPES[0]
    return _C._get_autocast(device_type)


def _set_mode(device_type: str, enabled: bool, dtype: _types.dtype) -> tuple[bool, _types.dtype]:
    if device_type in _types._FOREIGN_DEVICE_TYPES:
        return _get_mode(device_type)
    return _C._set_autocast(device_type, enabled, dtype)


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Turns autocast on or off for this thread. A lone argument is `enabled`, for "cuda"."""
    kind, is_on = ("cuda", device_type) if enabled is None else (str(device_type), enabled)
    _set_mode(kind, bool(is_on), get_autocast_dtype(kind))


def set_autocast_dtype(device_type: str, dtype: _types.dtype) -> None:
    """Sets the dtype that autocast lowers to on that type of device."""
    _set_mode(device_type, is_autocast_enabled(device_type), dtype)


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside autocast for that type of device."""
    return _get_mode(device_type)[0]


def get_autocast_dtype(device_type: str) -> _types.dtype:
    """The dtype that autocast lowers to on that type of device."""
    return _get_mode(device_type)[1]


def get_autocast_gpu_dtype() -> _types.dtype:
    """get_autocast_dtype("cuda")."""
    return get_autocast_dtype("cuda")


def get_autocast_cpu_dtype() -> _types.dtype:
    """get_autocast_dtype("cpu")."""
    return get_autocast_dtype("cpu")


def is_autocast_cpu_enabled() -> bool:
    """is_autocast_enabled("cpu")."""
    return is_autocast_enabled("cpu")


class autocast(Mode):
    """Runs matmuls in `dtype`: by default float16 on a GPU and bfloat16 on the CPU.

    Casts of parameters are cached, and follow every change to them, so `cache_enabled` is a hint.
    """

    def __init__(
        self,
        device_type: str,
        dtype: _types.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self.device = _types.device(device_type).type
        self.fast_dtype = dtype or get_autocast_dtype(self.device)
        self._enabled = bool(enabled) and self.fast_dtype in _NARROW_DTYPES
        self._outer: list[tuple[bool, _types.dtype]] = []
        if enabled and not self._enabled and self.fast_dtype._name != "float32":
            warnings.warn(f"autocast is off, since it cannot lower to {dtype}", stacklevel=2)
        if self._enabled and self.device == "cuda" and _C._cuda_device_count() == 0:
            warnings.warn("autocast for 'cuda' is off, since there is no GPU", stacklevel=2)
            self._enabled = False

    def clone(self) -> Self:
        twin = super().clone()
        twin._outer = []
        return twin

    def __enter__(self) -> Self:
        is_narrow = self.fast_dtype in _NARROW_DTYPES
        dtype = self.fast_dtype if is_narrow else get_autocast_dtype(self.device)
        self._outer.append(_set_mode(self.device, self._enabled, dtype))
        return self

    def __exit__(self, *exception: object) -> None:
        _set_mode(self.device, *self._outer.pop())


def current_autocast(device_type: str) -> autocast:
    """A context that brings back the present mode of that type of device."""
    enabled, dtype = _get_mode(device_type)
    return autocast(device_type, dtype, enabled)


def _cast(value: Any, device_type: str, dtype: _types.dtype) -> Any:
    if isinstance(value, Tensor):
        is_eligible = value.is_floating_point() and value.dtype._name != "float64"
        return value.to(dtype) if is_eligible and value.device.type == device_type else value
    if isinstance(value, dict):
        return {key: _cast(item, device_type, dtype) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_cast(item, device_type, dtype) for item in value)
    return value


def custom_fwd(
    fwd: Callable[..., Any] | None = None,
    *,
    device_type: str,
    cast_inputs: _types.dtype | None = None,
) -> Any:
    """For a Function's `forward`: notes the autocast mode for `custom_bwd`.

    With `cast_inputs`, under autocast it casts float inputs to that dtype and turns autocast off.
    """
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *arguments: Any, **keywords: Any) -> Any:
        ctx._autocast = current_autocast(device_type)
        if cast_inputs is not None and is_autocast_enabled(device_type):
            arguments, keywords = _cast((arguments, keywords), device_type, cast_inputs)
            ctx._autocast = autocast(device_type, enabled=False)
        with ctx._autocast:
            return fwd(ctx, *arguments, **keywords)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """For a Function's `backward`: runs it in the autocast mode that its `forward` ran in."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *gradients: Any) -> Any:
        with ctx._autocast:
            return bwd(ctx, *gradients)

    return backward
