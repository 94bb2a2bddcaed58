"""Checks of gradients against finite differences. A complex number counts as its two parts."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch._core._vmap import Mapping
from novatorch.autograd._jacobians import pull_back, with_tangents, zero_if_none
from novatorch.autograd.passes import grad


class GradcheckError(RuntimeError):
    """A gradient differs from the finite difference."""


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _floats(result: Any) -> list[Tensor]:
    tensors = (y for y in _as_tuple(result) if isinstance(y, Tensor))
    return [y for y in tensors if y.is_floating_point() or y.is_complex()]


def _is_variable(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _flat(x: Tensor) -> Tensor:
    x = x.detach().to_dense() if x.is_sparse else x.detach()
    return (_C.view_as_real(x) if x.is_complex() else x).reshape(-1).double()


def _directions(x: Tensor, is_random: bool) -> Tensor:
    """Tensors like x, stacked: every unit vector, or one random one that leaves the seed alone."""
    count = _flat(x).numel()
    if is_random:
        from novatorch.random import Generator

        rows = _C.rand(1, count, generator=Generator().manual_seed(count), dtype=_flat(x).dtype)
        rows = (rows / rows.norm()).to(x.device)
    else:
        rows = _C.eye(count, dtype=_flat(x).dtype, device=x.device)
    if x.is_complex():
        return _C.view_as_complex(rows.view(len(rows), *x.shape, 2).to(x.real.dtype))
    return rows.view(len(rows), *x.shape).to(x.dtype)


class _Check:
    """One function at one point. A Jacobian has a row for each value of an output, and a column
    for each direction in which an input moves."""

    def __init__(
        self, func: Callable[..., Any], inputs: Sequence[Any], eps: float, atol: float, rtol: float
    ) -> None:
        self.func, self.inputs, self.eps, self.atol, self.rtol = func, inputs, eps, atol, rtol
        self.positions = [i for i, x in enumerate(inputs) if _is_variable(x) and x.numel()]
        self.outputs = _floats(func(*inputs))

    def differences(self, position: int, directions: Tensor) -> list[Tensor]:
        """The input is moved in place, since the function may reach it some other way."""
        x, columns = self.inputs[position], []
        original = x.detach().clone()
        try:
            for direction in directions:
                sides = []
                for step in self.eps, -self.eps:
                    x.data.copy_(original + step * direction)
                    sides.append([y.detach().clone() for y in _floats(self.func(*self.inputs))])
                for what in "shape", "dtype":
                    if any(
                        getattr(a, what) != getattr(b, what) for a, b in zip(*sides, strict=True)
                    ):
                        raise AssertionError(
                            f"gradcheck: the function must return outputs with the same {what} "
                            "when inputs are perturbed"
                        )
                pairs = zip(*sides, strict=True)
                columns.append([(_flat(a) - _flat(b)) / (2 * self.eps) for a, b in pairs])
        finally:
            x.data.copy_(original)
        return [_C.stack(parts, 1) for parts in zip(*columns, strict=True)]

    def tangents(self, position: int, direction: Tensor) -> list[Tensor]:
        values = [x.detach() if isinstance(x, Tensor) else x for x in self.inputs]

        def of_dual(x: Tensor) -> list[Tensor]:
            return _floats(self.func(*values[:position], x, *values[position + 1 :]))

        outputs, found = with_tangents(of_dual, [values[position].clone()], [direction.clone()])
        return zero_if_none(found, outputs)

    def gradient(self, y: Tensor, position: int, weight: Tensor) -> Tensor:
        return pull_back([y], [self.inputs[position]], [weight], False)[0]

    def mismatch(self, what: str, found: Tensor, wanted: Tensor, scale: float = 1) -> Iterator[str]:
        if not ((found - wanted).abs() <= scale * self.atol + self.rtol * wanted.abs()).all():
            yield f"{what},\nnumerical: {wanted}\nanalytical: {found}"

    def forward(self, position: int, directions: Tensor, numerical: list[Tensor]) -> Iterator[str]:
        columns = zip(*(self.tangents(position, u) for u in directions), strict=True)
        for i, (parts, wanted) in enumerate(zip(columns, numerical, strict=True)):
            yield from self.mismatch(
                f"Jacobian computed with forward mode mismatch for output {i} with respect to "
                f"input {position}",
                _C.stack(list(map(_flat, parts)), 1),
                wanted,
            )

    def backward(
        self, position: int, directions: Tensor, numerical: list[Tensor], fast: bool, spread: float
    ) -> Iterator[str]:
        if not any(y.requires_grad for y in self.outputs) and any(d.any() for d in numerical):
            yield "Numerical gradient for function expected to be zero, as no output requires grad"
        for i, (y, wanted) in enumerate(zip(self.outputs, numerical, strict=True)):
            if not (y.requires_grad and y.numel()):
                continue
            weights, scale = _directions(y, fast), 1.0
            found, again = (
                _C.stack([_flat(self.gradient(y, position, weight)) for weight in weights])
                for _ in range(2)
            )
            if ((found - again).abs() > spread).any():
                yield f"Backward is not reentrant: passes differ for input {position} (nondet_tol)"
            if fast:
                u, v = _flat(directions), _flat(weights)
                found, wanted, scale = found @ u, v @ wanted, float(u.sum()) * float(v.sum())
            what = f"Jacobian mismatch for output {i} with respect to input {position}"
            yield from self.mismatch(what, found, wanted, scale)
            if _flat(self.gradient(y, position, _C.zeros_like(y))).any():
                yield f"backward not multiplied by grad_output, for output {i} and input {position}"

    def batched(self, product: Callable[[Tensor], list[Tensor]], like: Tensor) -> Iterator[str]:
        vectors = _C.cat([_directions(like, True) * factor for factor in (1, -2)])
        failed = "gradcheck or gradgradcheck failed while testing batched gradient computation"
        try:
            with Mapping(len(vectors)) as mapping:
                together = list(map(mapping.expose, product(mapping.hide(vectors))))
        except RuntimeError as error:
            yield f"{failed}: {error}"
            return
        for found, *parts in zip(together, *map(product, vectors), strict=True):
            yield from self.mismatch(failed, _flat(found), _flat(_C.stack(parts)))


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
    masked: bool | None = None,
) -> bool:
    """Whether the derivatives of `func` match central differences. Use float64 inputs.

    `fast_mode` compares one random projection of each Jacobian. The batched checks compare `vmap`
    with a loop. A sparse input varies in all its places, or with `masked` in those that it stores.
    Each output has passes of its own, which leave the others' gradients undefined, and every pass
    casts a gradient to its input's dtype: so those two checks are always made.
    """
    inputs = _as_tuple(inputs)
    if not (check_forward_ad or check_backward_ad):
        raise AssertionError("gradcheck: pass check_forward_ad or check_backward_ad")
    if (check_batched_grad and not check_backward_ad) or (
        check_batched_forward_grad and not check_forward_ad
    ):
        raise AssertionError("gradcheck: a batched check needs the plain check of its mode")
    if any(_is_variable(x) and x.is_sparse for x in inputs):
        func, inputs = _of_dense(func, inputs, bool(masked))
    _check_inputs(inputs)
    check = _Check(func, inputs, eps, atol, rtol)

    def pull_back_to(y: Tensor, position: int, weight: Tensor) -> list[Tensor]:
        return [check.gradient(y, position, weight)]

    def problems(position: int) -> Iterator[str]:
        directions = _directions(inputs[position], fast_mode)
        numerical = check.differences(position, directions)
        if check_forward_ad:
            yield from check.forward(position, directions, numerical)
        if check_backward_ad:
            yield from check.backward(position, directions, numerical, fast_mode, nondet_tol)
        if check_batched_forward_grad:
            yield from check.batched(lambda u: check.tangents(position, u), inputs[position])
        for y in filter(_is_variable, check.outputs if check_batched_grad else ()):
            yield from check.batched(functools.partial(pull_back_to, y, position), y)

    found = (problem for position in check.positions for problem in problems(position))
    problem = next(found, None) if check.outputs else None  # integers have no gradient to be wrong
    if problem and raise_exception:
        raise GradcheckError(problem)
    return problem is None


def _of_dense(func: Callable[..., Any], inputs: Sequence[Any], masked: bool) -> tuple[Any, Any]:
    """The function with a dense variable for each sparse one."""

    def restored(x: Any, original: Any) -> Any:
        if x is original:
            return x
        stored = (
            original.detach() if masked else (x * 0 + 1).detach().to_sparse(original.sparse_dim())
        )
        return x.sparse_mask(stored.coalesce())

    dense = [
        x.detach().to_dense().requires_grad_() if _is_variable(x) and x.is_sparse else x
        for x in inputs
    ]
    return lambda *values: func(*map(restored, values, inputs)), dense


def _check_inputs(inputs: Sequence[Any]) -> None:
    if not any(map(_is_variable, inputs)):
        raise ValueError("gradcheck: no input requires grad")
    for position, x in enumerate(inputs):
        if not _is_variable(x):
            continue
        if x.element_size() < (16 if x.is_complex() else 8):
            warnings.warn(
                f"Input #{position} requires gradient and is not a double precision floating point "
                "or complex, so this check will likely fail",
                stacklevel=3,
            )
        if any(size > 1 and not stride for size, stride in zip(x.shape, x.stride(), strict=True)):
            raise RuntimeError(
                f"gradcheck: input {position} has a dimension with stride 0, so its values cannot "
                "be moved one by one; pass its contiguous()"
            )


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """gradcheck for the gradients of `func`, as functions of its inputs and of `grad_outputs`."""
    inputs = _as_tuple(inputs)
    count, positions = len(inputs), [i for i, x in enumerate(inputs) if _is_variable(x)]

    def weight_for(y: Tensor) -> Tensor:
        pairs = _C.stack([_C.randn_like(y)] * 2, -1)[..., 0]
        return (pairs if gen_non_contig_grad_outputs else pairs.contiguous()).requires_grad_()

    def differentiable(values: Sequence[Any]) -> list[Tensor]:
        return list(filter(_is_variable, _floats(func(*values))))

    def gradients(*values: Any) -> tuple[Tensor, ...]:
        variables = [values[i].requires_grad_() for i in positions]  # forward mode detaches them
        outputs = differentiable(values[:count])
        if not outputs:
            return ()
        return grad(outputs, variables, values[count:], create_graph=True, materialize_grads=True)

    if grad_outputs is None:
        grad_outputs = list(map(weight_for, differentiable(inputs)))
    options |= {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev}
    return gradcheck(gradients, inputs + _as_tuple(grad_outputs), **options)
