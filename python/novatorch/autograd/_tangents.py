"""Forward-mode derivatives, made from two backward passes.

A vector times the Jacobian is linear in the vector. So the gradient of that product with respect to
the vector, weighted by a tangent, is the Jacobian times the tangent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.autograd import function
from novatorch.autograd.grad_mode import enable_grad
from novatorch.autograd.passes import grad

Tensors = tuple[Tensor, ...]


def variable_for(x: Tensor) -> Tensor:
    """An alias with a gradient of its own, even if a function also reaches x some other way."""
    return x.view_as(x) if x.requires_grad else x.detach().requires_grad_()


def pull_back(
    outputs: Sequence[Tensor], variables: Sequence[Tensor], vectors: Any, create_graph: bool
) -> Tensors:
    """The vectors times the Jacobian, with zeros where nothing depends on a variable."""
    pairs = [(y, v) for y, v in zip(outputs, vectors, strict=True) if y.requires_grad]
    roots, weights = [y for y, _ in pairs], [v for _, v in pairs]
    return grad(roots, variables, weights, True, create_graph, materialize_grads=True)


def linearized(outputs: Sequence[Tensor], variables: Sequence[Tensor]) -> Callable[..., Tensors]:
    """A function of (tangents, create_graph) that gives the Jacobian times the tangents."""
    floats = [y for y in outputs if y.requires_grad]
    probes = [_C.zeros_like(y, requires_grad=True) for y in floats]
    with enable_grad(), function.transposing():
        pulled = pull_back(floats, variables, probes, True)

    def push_forward(tangents: Sequence[Tensor], create_graph: bool) -> Tensors:
        products = iter(pull_back(pulled, probes, tangents, create_graph) if probes else ())
        return tuple(next(products) if y.requires_grad else _C.zeros_like(y) for y in outputs)

    return push_forward


def by_units(
    product: Callable[[Tensor], Sequence[Tensor]], like: Tensor, results: Sequence[Tensor]
) -> list[Tensor]:
    """Calls `product` with each unit vector in the shape of `like`. For each of its results, which
    are like `results`, it gives a tensor of shape like.shape + result.shape."""
    places = _C.arange(like.numel(), device=like.device).view(like.shape)
    products = [product((places == place).to(like.dtype)) for place in range(like.numel())]
    if not products:
        return [x.new_zeros(like.shape + x.shape) for x in results]
    stacks = map(_C.stack, zip(*products, strict=True))
    return [stack.view(like.shape + stack.shape[1:]) for stack in stacks]


def reverse_blocks(y: Tensor, variables: Sequence[Tensor], create_graph: bool) -> list[Tensor]:
    """The Jacobian of y for each variable, by a pass for each value of y."""
    return by_units(lambda unit: pull_back([y], variables, [unit], create_graph), y, variables)


def forward_blocks(outputs: Sequence[Tensor], x: Tensor, create_graph: bool) -> list[Tensor]:
    """The Jacobian of each output for x, by a pass for each value of x."""
    push_forward = linearized(outputs, [x])
    blocks = by_units(lambda unit: push_forward([unit], create_graph), x, outputs)
    return [block.permute([*range(x.ndim, block.ndim), *range(x.ndim)]) for block in blocks]
