"""Jacobians, Hessians and their products with vectors, for functions of tensors.

With `strict`, a result that does not depend on an input is an error. With `vectorize`, the
passes for a whole Jacobian run as one, through vmap.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.autograd._jacobians import (
    Tensors,
    forward_blocks,
    linearized,
    pull_back,
    reverse_blocks,
    variable_for,
    with_tangents,
    zero_if_none,
)
from novatorch.autograd.grad_mode import enable_grad

Function = Callable[..., Any]


def _as_tuple(values: Any) -> Tensors:
    return values if isinstance(values, tuple) else (values,)


def _like(model: Any, values: Any) -> Any:
    """A tuple if `model` is one, and otherwise the only value."""
    return tuple(values) if isinstance(model, tuple) else values[0]


def _evaluate(func: Function, inputs: Any, create_graph: bool, strict: bool) -> tuple[Any, Tensors]:
    variables = tuple(variable_for(x if create_graph else x.detach()) for x in _as_tuple(inputs))
    result = func(*variables)
    outputs = _as_tuple(result)
    if strict and not (
        all(_C._reaches_any(outputs, [x]) for x in variables)
        and all(_C._reaches_any([y], variables) for y in outputs)
    ):
        raise RuntimeError("an output is independent of an input, which strict=True does not allow")
    return result, variables


def _vectors(v: Any, like: Tensors) -> Tensors:
    if v is None and (len(like) != 1 or like[0].numel() != 1):
        raise RuntimeError("the vector v can only be left out where it has a single value")
    return (_C.ones_like(like[0]),) if v is None else _as_tuple(v)


def _finished(result: Any, create_graph: bool) -> Any:
    return _like(result, [y if create_graph else y.detach() for y in _as_tuple(result)])


@enable_grad()
def vjp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> Any:
    """func(*inputs), and the product of `v` with its Jacobian."""
    result, variables = _evaluate(func, inputs, create_graph, strict)
    outputs = _as_tuple(result)
    products = pull_back(outputs, variables, _vectors(v, outputs), create_graph)
    return _finished(result, create_graph), _like(inputs, products)


@enable_grad()
def jvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> Any:
    """func(*inputs), and the product of its Jacobian with `v`. It needs second derivatives."""
    result, variables = _evaluate(func, inputs, create_graph, strict)
    products = linearized(_as_tuple(result), variables)(_vectors(v, variables), create_graph)
    return _finished(result, create_graph), _like(result, products)


@enable_grad()
def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """For each output y and input x, a tensor of shape y.shape + x.shape. It takes a pass for each
    value of y, or with "forward-mode" for each value of x."""
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"jacobian: got {strategy!r}; pass 'reverse-mode' or 'forward-mode'")
    if vectorize and strict:
        raise RuntimeError("jacobian: strict=True and vectorize=True cannot be used together")
    chunk_size = None if vectorize else 1
    if strategy == "reverse-mode":
        result, variables = _evaluate(func, inputs, create_graph, strict)
        by_output = reverse_blocks(_as_tuple(result), variables, create_graph, chunk_size)
        return _like(result, [_like(inputs, blocks) for blocks in by_output])
    if strict:
        raise RuntimeError("jacobian: strict=True needs strategy='reverse-mode'")

    def outputs_of(*values: Tensor) -> Tensors:
        nonlocal result
        return _as_tuple(result := func(*values))

    def push_forward(tangents: list[Tensor]) -> list[Tensor]:
        outputs, found = with_tangents(outputs_of, _as_tuple(inputs), tangents)
        return zero_if_none(found, outputs)

    by_output = forward_blocks(push_forward, _as_tuple(inputs), chunk_size)
    return _like(result, [_finished(_like(inputs, row), create_graph) for row in by_output])


def _gradient_of(func: Function, inputs: Any, values: list[Tensor]) -> Function:
    """It also appends the function's value to `values`."""

    def gradient(*variables: Tensor) -> Any:
        variables = tuple(map(variable_for, variables))
        values.append(func(*variables))
        if not isinstance(values[-1], Tensor) or values[-1].numel() != 1:
            raise RuntimeError("hessian: the function must return a tensor with one value")
        return _like(inputs, pull_back(values[-1:], variables, [None], True))

    return gradient


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian of the gradient of a function that returns one value."""
    gradient = _gradient_of(func, inputs, [])
    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def vhp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> Any:
    """func(*inputs), which is one value, and the product of `v` with its Hessian."""
    values: list[Tensor] = []
    _, product = vjp(_gradient_of(func, inputs, values), inputs, v, create_graph, strict)
    return _finished(values[0], create_graph), product


hvp = vhp  # a Hessian is symmetric
