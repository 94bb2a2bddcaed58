"""Forward-mode derivatives, made from two backward passes.

A vector times the Jacobian is linear in the vector. So the gradient of that product with respect to
the vector, weighted by a tangent, is the Jacobian times the tangent.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.autograd import function, grad_mode
from novatorch.autograd.grad_mode import enable_grad
from novatorch.autograd.passes import grad
from novatorch.backends.cuda import sdp_kernel
from novatorch.overrides import TorchFunctionMode

Tensors = tuple[Tensor, ...]


def variable_for(x: Tensor) -> Tensor:
    """An alias with a gradient of its own, even if a function also reaches x some other way."""
    return x.view_as(x) if x.requires_grad else x.detach().requires_grad_()


class _NoGradCheck(TorchFunctionMode):
    """In PyTorch a tangent passes through `no_grad`. Here it would be lost with the history."""

    def __init__(self, duals: list[Tensor]) -> None:
        self._duals = duals

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from novatorch.utils._pytree import tree_leaves  # late, since utils builds on autograd

        result, name = func(*args, **(kwargs or {})), func.__name__
        if _C.is_grad_enabled() or name.startswith(("detach", "new_")) or name.endswith("_like"):
            return result
        if name == "__get__" and func.__self__.__name__ in ("data", "grad"):
            return result
        made = args[:1] if name == "__setitem__" else tree_leaves(result)
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        if any(
            isinstance(y, Tensor) and (y.is_floating_point() or y.is_complex()) for y in made
        ) and _C._reaches_any([x for x in given if x.requires_grad], self._duals):
            raise NotImplementedError(
                f"{name}: forward mode cannot pass a tangent through no_grad; detach() the tensor "
                "if it is to count as a constant, or else leave no_grad out"
            )
        return result


@contextlib.contextmanager
def forward_mode(duals: list[Tensor]) -> Iterator[None]:
    """The block that computes from `duals`, a list that may still grow."""
    outer, grad_mode.thread.no_grad_check = grad_mode.thread.no_grad_check, _NoGradCheck(duals)
    try:
        with sdp_kernel(False, True, False, False):  # the fused kernels have no second derivative
            yield
    finally:
        grad_mode.thread.no_grad_check = outer


def pull_back(
    outputs: Sequence[Tensor], variables: Sequence[Tensor], vectors: Any, create_graph: bool
) -> Tensors:
    """The vectors times the Jacobian, with zeros where nothing depends on a variable."""
    pairs = [(y, v) for y, v in zip(outputs, vectors, strict=True) if y.requires_grad]
    roots, weights = [y for y, _ in pairs], [v for _, v in pairs]
    gradients = grad(roots, variables, weights, True, create_graph, allow_unused=True)
    found = zip(gradients, variables, strict=True)
    return tuple(_C.zeros_like(x) if gradient is None else gradient for gradient, x in found)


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
