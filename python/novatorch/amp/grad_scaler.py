"""Loss scaling, which keeps float16 gradients from underflowing."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import novatorch
from novatorch import _C
from novatorch._core._tensor import Tensor

if TYPE_CHECKING:
    from novatorch.optim import Optimizer

_SAVED = {
    name: f"_{name}" for name in ("scale", "growth_factor", "backoff_factor", "growth_interval")
} | {"_growth_tracker": "_growth_tracker"}


class GradScaler:
    """Use it as `scale(loss).backward()`, `step(optimizer)`, `update()`.

    A step whose gradients overflowed is skipped and the scale shrinks; after `growth_interval`
    good steps it grows. To find out which, `step` waits for the device. With `enabled=False`
    everything passes through.
    """

    def __init__(
        self,
        device: Any = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if (
            enabled
            and novatorch.device(device).type == "cuda"
            and not novatorch.cuda.is_available()
        ):
            warnings.warn("GradScaler is for CUDA, which is not available; it is off", stacklevel=2)
            enabled = False
        if enabled and not 0 < backoff_factor < 1 < growth_factor:
            raise ValueError("growth_factor must be above 1, and backoff_factor between 0 and 1")
        self._enabled, self._scale = enabled, float(init_scale)
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval, self._growth_tracker = growth_interval, 0
        # Since the last update, by optimizer: whether its gradients are finite, and who stepped.
        self._finite: dict[int, Tensor] = {}
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """A loss, or each of several, times the scale."""
        if not self._enabled:
            return outputs
        if not isinstance(outputs, Tensor):
            return type(outputs)(map(self.scale, outputs))
        # The scale starts beyond float16's range.
        scaled = (outputs.float() if outputs.dtype == novatorch.float16 else outputs) * self._scale
        vars(scaled)["_unscaled"] = outputs.detach()  # the loss that the profiler logs
        return scaled

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, so that they can be clipped."""
        if not self._enabled:
            return
        if id(optimizer) in self._finite:
            raise RuntimeError(
                "unscale_() has already been called on this optimizer since the last update()."
            )
        parameters = dict.fromkeys(p for group in optimizer.param_groups for p in group["params"])
        gradients = _C.grads_of(list(parameters))
        if any(gradient.dtype == novatorch.float16 for gradient in gradients):
            raise ValueError(
                "Attempting to unscale FP16 gradients. Keep the parameters in float32, under "
                "autocast."
            )
        self._finite[id(optimizer)] = _C.unscale_(gradients, self._scale)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale if that is still to do, and step unless a gradient is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("Closure use is not currently supported if GradScaler is enabled.")
        if id(optimizer) in self._stepped:
            raise RuntimeError("step() has already been called since the last update().")
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        finite = self._finite[id(optimizer)] = self._finite[id(optimizer)].cpu()  # one wait only
        return optimizer.step(*args, **kwargs) if finite else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End the iteration: adjust the scale, or set it."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._finite:
            raise RuntimeError("GradScaler.update() needs a step() or an unscale_() before it")
        else:
            self._scale, self._growth_tracker = _C.next_loss_scale(
                self._scale,
                self._growth_factor,
                self._backoff_factor,
                self._growth_interval,
                self._growth_tracker,
                all(self._finite.values()),
            )
        self._finite.clear()
        self._stepped.clear()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """The scale and its settings. Empty while the scaler is off."""
        return {key: getattr(self, name) for key, name in _SAVED.items() if self._enabled}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take up what `state_dict` returned."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("the state is empty: it was saved from a GradScaler that was off")
        for key, name in _SAVED.items():
            setattr(self, name, state_dict[key])
