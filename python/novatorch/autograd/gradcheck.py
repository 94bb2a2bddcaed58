"""Checks of gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.autograd._tangents import forward_blocks, reverse_blocks
from novatorch.autograd.passes import grad


class GradcheckError(RuntimeError):
    """A gradient differs from the finite difference."""


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _float_outputs(func: Callable[..., Any], inputs: Sequence[Any]) -> list[Tensor]:
    """A complex output counts as its two parts."""
    outputs = [y for y in _as_tuple(func(*inputs)) if isinstance(y, Tensor)]
    reals = (_C.view_as_real(y) if y.is_complex() else y for y in outputs)
    return [y for y in reals if y.is_floating_point()]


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


def _jacobian(y: Tensor, x: Tensor, mode: str) -> Tensor:
    return (forward_blocks([y], x, False) if mode == "forward" else reverse_blocks(y, [x], False))[
        0
    ]


def _problems(
    func: Callable[..., Any],
    inputs: Sequence[Any],
    eps: float,
    is_close: Callable[[Tensor, Tensor], bool],
    modes: dict[str, bool],
    nondet_tol: float,
) -> Iterator[str]:
    for position, x in enumerate(_variables(inputs)):
        if x.numel() == 0:
            continue
        numerical = _numerical_jacobian(lambda: _flat_output(func, inputs), x, eps)
        for mode in filter(modes.get, modes):
            y = _flat_output(func, inputs)
            analytical, again = (_jacobian(y, x, mode).reshape(numerical.shape) for _ in range(2))
            if not is_close(analytical, numerical):
                yield (
                    f"Jacobian mismatch in {mode} mode with respect to input {position},\n"
                    f"numerical: {numerical}\nanalytical: {analytical}"
                )
            if ((analytical - again).abs() > nondet_tol).any():
                yield f"two passes gave input {position} different gradients; see nondet_tol"


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Whether the gradients of `func` match central differences. Use float64 inputs.

    Whole Jacobians are compared, which covers `fast_mode` and the batched checks. The backward pass
    itself skips a step that gets no gradient, and casts each gradient to its input's dtype.
    """
    inputs = _as_tuple(inputs)
    if not _variables(inputs):
        raise ValueError("gradcheck: no input requires grad")
    if not (check_forward_ad or check_backward_ad):
        raise ValueError("gradcheck: pass check_forward_ad or check_backward_ad")

    if not _float_outputs(func, inputs):
        return True  # integers have no gradient to be wrong

    def is_close(found: Tensor, wanted: Tensor) -> bool:
        return bool(((found - wanted).abs() <= atol + rtol * wanted.abs()).all())

    modes = {"backward": check_backward_ad, "forward": check_forward_ad}
    problem = next(_problems(func, inputs, eps, is_close, modes, nondet_tol), None)
    if problem and raise_exception:
        raise GradcheckError(problem)
    return problem is None


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """gradcheck for the gradients of `func`, as functions of its inputs and of `grad_outputs`."""
    inputs = _as_tuple(inputs)
    if grad_outputs is None:
        grad_outputs = [_C.randn_like(y).requires_grad_() for y in _float_outputs(func, inputs)]
    count = len(inputs)

    def gradients(*values: Any) -> tuple[Tensor, ...]:
        outputs, variables = _float_outputs(func, values[:count]), _variables(values[:count])
        return grad(outputs, variables, values[count:], create_graph=True, materialize_grads=True)

    options |= {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev}
    return gradcheck(gradients, inputs + _as_tuple(grad_outputs), **options)
