"""L-BFGS, after Nocedal and Wright, "Numerical Optimization", chapters 3 and 7."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import novatorch
from novatorch import Tensor
from novatorch.optim.optimizer import Optimizer, ParamsT

_ENOUGH_DECREASE, _ENOUGH_FLATTENING = 1e-4, 0.9  # the constants of Wolfe's conditions
_MAX_TRIALS = 25
_LEAST_CURVATURE = 1e-10


def _real_view(x: Tensor) -> Tensor:
    return novatorch.view_as_real(x) if x.is_complex() else x


def _as_vector(tensors: list[Tensor]) -> Tensor:
    """In float32 at least, since the method lives on small differences."""
    vector = novatorch.cat([_real_view(x).flatten() for x in tensors])
    return vector.to(novatorch.promote_types(vector.dtype, novatorch.float32))


class _Trial(NamedTuple):
    """The loss at a distance along the search direction."""

    length: float
    loss: float
    slope: float
    gradient: Tensor


def _between(a: _Trial, b: _Trial) -> float:
    """The lowest point of a parabola from a to b, or the middle if that lies near an end."""
    span = b.length - a.length
    bend = b.loss - a.loss - a.slope * span
    share = -a.slope * span / (2 * bend) if bend > 0 else 0.5
    return a.length + span * (share if 0.1 <= share <= 0.9 else 0.5)


def _strong_wolfe(try_length: Callable[[float], _Trial], start: _Trial, length: float) -> _Trial:
    """Go further until a minimum is passed, then close in on it."""
    best, beyond = start, None
    for _ in range(_MAX_TRIALS):
        trial = try_length(length)
        if not trial.loss <= min(best.loss, start.loss + _ENOUGH_DECREASE * length * start.slope):
            beyond = trial
        elif abs(trial.slope) <= -_ENOUGH_FLATTENING * start.slope:
            return trial
        else:
            onwards = (math.inf if beyond is None else beyond.length) - best.length
            best, beyond = trial, best if trial.slope * onwards >= 0 else beyond
        length = 4 * length if beyond is None else _between(best, beyond)
    return best


class LBFGS(Optimizer):
    """A quasi-Newton method for small, smooth problems. Each step calls `closure` many times.

    It takes one group. `line_search_fn` is None, for steps of length `lr`, or "strong_wolfe".
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(f"line_search_fn is {line_search_fn!r}; pass None or 'strong_wolfe'")
        limits = {
            "max_iter": max_iter,
            "max_eval": max_eval or max_iter * 5 // 4,
            "history_size": history_size,
        }
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(
            params, {"lr": lr, **limits, **tolerances, "line_search_fn": line_search_fn}
        )
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS doesn't support per-parameter options (parameter groups)")

    def _state_dtype(self, parameter: Tensor) -> Any:
        return novatorch.promote_types(_real_view(parameter).dtype, novatorch.float32)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        memory = self._memory
        if "old_stps" in memory:  # PyTorch's names
            pairs = zip(*(memory.pop(key) for key in ("old_stps", "old_dirs", "ro")), strict=True)
            memory["history"] = [(move, change, 1 / float(ro)) for move, change, ro in pairs]
            memory["move"] = memory.pop("d") * memory.pop("t")
            memory["gradient"] = memory.pop("prev_flat_grad")

    @property
    def _memory(self) -> Any:
        """All the state, which is kept with the first parameter."""
        return self.state[self._all_parameters()[0]]

    def _evaluate(self, closure: Callable[[], Any]) -> tuple[Any, Tensor]:
        with novatorch.enable_grad():
            loss = closure()
        self._memory["func_evals"] += 1
        gradients = [
            novatorch.zeros_like(p) if p.grad is None else p.grad.to_dense()
            for p in self._all_parameters()
        ]
        return loss, _as_vector(gradients)

    def _place(self, point: Tensor) -> None:
        parameters = [_real_view(p) for p in self._all_parameters()]
        for parameter, part in zip(
            parameters, point.split([p.numel() for p in parameters]), strict=True
        ):
            parameter.copy_(part.view(parameter.shape))

    def _remember(self, gradient: Tensor) -> None:
        """Note how the last move changed the gradient."""
        memory, kept = self._memory, self.param_groups[0]["history_size"]
        if "move" in memory:
            change = gradient - memory["gradient"]
            if (curvature := float(change @ memory["move"])) > _LEAST_CURVATURE:
                memory["history"] = [*memory["history"], (memory["move"], change, curvature)][
                    -kept:
                ]
        memory["gradient"] = gradient

    def _direction(self, gradient: Tensor) -> Tensor:
        """The two-loop recursion: minus the gradient, times an estimate of the inverse Hessian."""
        history = self._memory["history"]
        direction, shares = -gradient, []
        for move, change, curvature in reversed(history):
            shares.append(move @ direction / curvature)
            direction -= shares[-1] * change
        if history:
            _, change, curvature = history[-1]
            direction *= curvature / (change @ change)
        for move, change, curvature in history:
            direction += (shares.pop() - change @ direction / curvature) * move
        return direction

    def _advance(
        self, closure: Callable[[], Any], start: _Trial, direction: Tensor, is_last: bool
    ) -> _Trial:
        group = self.param_groups[0]
        origin = _as_vector(self._all_parameters())

        def try_length(length: float) -> _Trial:
            self._place(origin + length * direction)
            loss, gradient = self._evaluate(closure)
            return _Trial(length, float(loss), float(gradient @ direction), gradient)

        # With no history the direction has no natural length, so the first move is cautious.
        length = group["lr"] * (
            1 if "move" in self._memory else min(1, 1 / float(start.gradient.abs().sum()))
        )
        if group["line_search_fn"]:
            reached = _strong_wolfe(try_length, start, length)
        else:
            reached = start._replace(length=length) if is_last else try_length(length)
        self._memory["move"] = reached.length * direction
        self._place(origin + self._memory["move"])
        return reached

    @novatorch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take up to `max_iter` iterations. Returns the loss before them."""
        if closure is None:
            raise TypeError("LBFGS.step needs a closure that computes the loss and its gradients")
        group, memory = self.param_groups[0], self._memory
        memory.setdefault("history", [])
        last_evaluation = memory.setdefault("func_evals", 0) + group["max_eval"]
        first_loss, gradient = self._evaluate(closure)
        loss, tiny = float(first_loss), group["tolerance_change"]
        for iteration in range(1, group["max_iter"] + 1):
            if gradient.abs().max() <= group["tolerance_grad"]:
                break
            memory["n_iter"] = memory.get("n_iter", 0) + 1
            self._remember(gradient)
            direction = self._direction(gradient)
            start = _Trial(0, loss, float(gradient @ direction), gradient)
            if start.slope > -tiny:
                break
            _, loss, _, gradient = self._advance(
                closure, start, direction, iteration == group["max_iter"]
            )
            has_stalled = abs(loss - start.loss) < tiny or memory["move"].abs().max() <= tiny
            if has_stalled or memory["func_evals"] >= last_evaluation:
                break
        return first_loss
