"""Checks of gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.autograd.functional import jacobian_blocks
from novatorch.autograd.passes import grad


class GradcheckError(RuntimeError):
    """A gradient differs from the finite difference."""


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _float_outputs(func: Callable[..., Any], inputs: Sequence[Any]) -> list[Tensor]:
    return [y for y in _as_tuple(func(*inputs)) if isinstance(y, Tensor) and y.is_floating_point()]


def _flat_output(func: Callable[..., Any], inputs: Sequence[Any]) -> Tensor:
    return _C.cat([y.reshape(-1) for y in _float_outputs(func, inputs)])


def _variables(inputs: Sequence[Any]) -> list[Tensor]:
    return [x for x in inputs if isinstance(x, Tensor) and x.requires_grad]


def _numerical_jacobian(evaluate: Callable[[], Tensor], x: Tensor, eps: float) -> Tensor:
    columns, original = [], x.detach().clone()
    for step in _C.eye(x.numel(), dtype=x.dtype, device=x.device) * eps:
        sides = []
        for sign in 1, -1:
            x.data.copy_(original + sign * step.view(x.shape))
            sides.append(evaluate().detach())
        columns.append((sides[0] - sides[1]) / (2 * eps))
    x.data.copy_(original)
    return _C.stack(columns, 1)


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Whether the gradients of `func` match central differences. Use float64 inputs."""
    inputs = _as_tuple(inputs)
    if not _variables(inputs):
        raise ValueError("gradcheck: no input requires grad")
    for position, x in enumerate(_variables(inputs)):
        if x.numel() == 0:
            continue
        numerical = _numerical_jacobian(lambda: _flat_output(func, inputs), x, eps)
        analytical = jacobian_blocks(_flat_output(func, inputs), (x,), False)[0].reshape(
            numerical.shape
        )
        if not ((analytical - numerical).abs() <= atol + rtol * numerical.abs()).all():
            if not raise_exception:
                return False
            raise GradcheckError(
                f"Jacobian mismatch with respect to input {position},\n"
                f"numerical: {numerical}\nanalytical: {analytical}"
            )
    return True


def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any
) -> bool:
    """gradcheck for the gradients of `func`, as functions of its inputs and of `grad_outputs`."""
    inputs = _as_tuple(inputs)
    if grad_outputs is None:
        grad_outputs = [_C.randn_like(y).requires_grad_() for y in _float_outputs(func, inputs)]
    count = len(inputs)

    def gradients(*values: Any) -> tuple[Tensor, ...]:
        outputs, variables = _float_outputs(func, values[:count]), _variables(values[:count])
        return grad(outputs, variables, values[count:], create_graph=True, materialize_grads=True)

    return gradcheck(gradients, inputs + _as_tuple(grad_outputs), **options)
