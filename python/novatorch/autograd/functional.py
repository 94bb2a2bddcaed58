"""Jacobians, Hessians and their products with vectors, for functions of tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.autograd.grad_mode import enable_grad
from novatorch.autograd.passes import grad

Tensors = tuple[Tensor, ...]


def _as_tuple(values: Any) -> Tensors:
    return values if isinstance(values, tuple) else (values,)


def _like(model: Any, values: Any) -> Any:
    """A tuple if `model` is one, and otherwise the only value."""
    return tuple(values) if isinstance(model, tuple) else values[0]


def _variables(inputs: Any, create_graph: bool) -> Tensors:
    return tuple(
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in _as_tuple(inputs)
    )


def _pull_back(outputs: Tensors, variables: Tensors, vectors: Any, create_graph: bool) -> Tensors:
    """The vectors times the Jacobian, with zeros where nothing depends on a variable."""
    pairs = [(y, v) for y, v in zip(outputs, vectors, strict=True) if y.requires_grad]
    roots, weights = [y for y, _ in pairs], [v for _, v in pairs]
    return grad(roots, variables, weights, True, create_graph, materialize_grads=True)


def _finished(result: Any, create_graph: bool) -> Any:
    return _like(result, [y if create_graph else y.detach() for y in _as_tuple(result)])


@enable_grad()
def vjp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False) -> Any:
    """func(*inputs), and the product of `v` with its Jacobian."""
    variables = _variables(inputs, create_graph)
    result = func(*variables)
    products = _pull_back(_as_tuple(result), variables, _as_tuple(v), create_graph)
    return _finished(result, create_graph), _like(inputs, products)


@enable_grad()
def jvp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False) -> Any:
    """func(*inputs), and the product of its Jacobian with `v`. It needs second derivatives."""
    variables = _variables(inputs, create_graph)
    result = func(*variables)
    # A vector times the Jacobian is linear in the vector, so its own Jacobian is the transpose.
    probes = tuple(_C.zeros_like(y, requires_grad=True) for y in _as_tuple(result))
    pulled = _pull_back(_as_tuple(result), variables, probes, True)
    products = _pull_back(pulled, probes, _as_tuple(v), create_graph)
    return _finished(result, create_graph), _like(result, products)


def jacobian_blocks(y: Tensor, variables: Tensors, create_graph: bool) -> list[Tensor]:
    rows = [_pull_back((value,), variables, [None], create_graph) for value in y.reshape(-1)]
    blocks = ([row[i] for row in rows] for i in range(len(variables)))
    return [
        (_C.stack(block) if rows else x.new_zeros(0)).view(y.shape + x.shape)
        for block, x in zip(blocks, variables, strict=True)
    ]


@enable_grad()
def jacobian(
    func: Callable[..., Any], inputs: Any, create_graph: bool = False, *, vectorize: bool = False
) -> Any:
    """For each output y and input x, a tensor of shape y.shape + x.shape. It takes a backward pass
    for each value of y."""
    variables = _variables(inputs, create_graph)
    result = func(*variables)
    return _like(
        result,
        [_like(inputs, jacobian_blocks(y, variables, create_graph)) for y in _as_tuple(result)],
    )


def hessian(
    func: Callable[..., Any], inputs: Any, create_graph: bool = False, *, vectorize: bool = False
) -> Any:
    """The Jacobian of the gradient of a function that returns one value."""

    def gradient(*variables: Tensor) -> Any:
        return _like(inputs, _pull_back((func(*variables),), variables, [None], True))

    return jacobian(gradient, inputs, create_graph)
