"""Products with Jacobians, and whole Jacobians, for `func`, `functional` and `gradcheck`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch._core._vmap import Mapping
from novatorch.autograd.grad_mode import enable_grad
from novatorch.autograd.passes import grad

Tensors = tuple[Tensor, ...]


class _Thread(threading.local):
    leaves: list[Tensor] | None = None


_thread = _Thread()


@contextlib.contextmanager
def own_leaves() -> Iterator[list[Tensor]]:
    """Lists the leaves that transforms make in the block. A history that leads to no others is of
    no use outside it."""
    outer, leaves = _thread.leaves, list[Tensor]()
    _thread.leaves = leaves
    try:
        yield leaves
    finally:
        _thread.leaves = outer
        if outer is not None:
            outer += leaves


def variable_for(x: Tensor) -> Tensor:
    """An alias with a gradient of its own, even if a function also reaches x some other way."""
    if x.requires_grad:
        return x.view_as(x)
    leaf = _C._without_history(x).requires_grad_()
    if _thread.leaves is not None:
        _thread.leaves.append(leaf)
    return leaf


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
    """A function of (tangents, create_graph) that gives the Jacobian of a recorded graph times the
    tangents. A vector times the Jacobian is linear in the vector, so that is its gradient."""
    floats = [y for y in outputs if y.requires_grad]
    probes = [_C.zeros_like(y, requires_grad=True) for y in floats]
    with enable_grad():
        pulled = pull_back(floats, variables, probes, True)

    def push_forward(tangents: Sequence[Tensor], create_graph: bool) -> Tensors:
        products = iter(pull_back(pulled, probes, tangents, create_graph) if probes else ())
        return tuple(next(products) if y.requires_grad else _C.zeros_like(y) for y in outputs)

    return push_forward


def _units(like: Sequence[Tensor], start: int, stop: int) -> list[Tensor]:
    """These of the unit vectors over all the values of `like`, with a part for each tensor."""
    parts = []
    for x in like:
        rows = _C.arange(start, stop, device=x.device).unsqueeze(1)
        ones = rows == _C.arange(x.numel(), device=x.device)
        parts.append(ones.to(x.dtype).view(stop - start, *x.shape))
        start, stop = start - x.numel(), stop - x.numel()
    return parts


def by_units(
    product: Callable[[list[Tensor]], Sequence[Tensor]],
    like: Sequence[Tensor],
    chunk_size: int | None = None,
    randomness: str = "error",
) -> list[list[Tensor]]:
    """Maps `product` over the unit vectors, `chunk_size` at a time; for 1 it does not use vmap. For
    each tensor x of `like` and each result y, it gives a tensor of shape x.shape + y.shape."""
    sizes = [x.numel() for x in like]
    total, chunks = sum(sizes), []
    for start in range(0, total or 1, chunk_size or total or 1):
        stop = min(total, start + (chunk_size or total))
        units = _units(like, start, stop)
        if chunk_size == 1 and total:
            chunks.append([y.unsqueeze(0) for y in product([unit[0] for unit in units])])
            continue
        with Mapping(stop - start, randomness) as mapping:
            chunks.append(list(map(mapping.expose, product(list(map(mapping.hide, units))))))
    rows = [(_C.cat(parts) if parts[1:] else parts[0]) for parts in zip(*chunks, strict=True)]
    starts = [sum(sizes[:i]) for i in range(len(like))]
    return [
        [y[start : start + x.numel()].reshape(x.shape + y.shape[1:]) for y in rows]
        for start, x in zip(starts, like, strict=True)
    ]


def reverse_blocks(
    outputs: Sequence[Tensor], variables: Sequence[Tensor], create_graph: bool, chunk_size: Any
) -> list[list[Tensor]]:
    """The Jacobian of each output for each variable, from backward passes."""

    def of(y: Tensor) -> list[Tensor]:
        return by_units(lambda v: pull_back([y], variables, v, create_graph), [y], chunk_size)[0]

    return [of(y) for y in outputs]


def forward_blocks(
    push_forward: Callable[[list[Tensor]], Sequence[Tensor]],
    inputs: Sequence[Tensor],
    chunk_size: int | None = None,
    randomness: str = "error",
) -> list[list[Tensor]]:
    """The Jacobian of each output for each input, from the outputs' tangents for the inputs'."""
    by_input = (
        [block.permute([*range(x.ndim, block.ndim), *range(x.ndim)]) for block in blocks]
        for x, blocks in zip(
            inputs, by_units(push_forward, inputs, chunk_size, randomness), strict=True
        )
    )
    return [list(blocks) for blocks in zip(*by_input, strict=True)]


def with_tangents(
    func: Callable[..., Any], inputs: Sequence[Tensor], tangents: Sequence[Tensor]
) -> tuple[list[Any], list[Any]]:
    """Calls func(*inputs) in a level of its own. It returns a list, which comes back with its
    tangents: None for an item that has none."""

    def tangent_of(y: Any) -> Tensor | None:
        found = _C._tangent_of(y, level) if isinstance(y, Tensor) else None
        if found is None or not leaves or _C._reaches_other_leaves([found], leaves):
            return found
        return _C._without_history(found)

    level = _C._dual_level_begin()
    try:
        with own_leaves() as leaves:
            pairs = zip(inputs, tangents, strict=True)
            results = func(*(_C._make_dual(x, tangent, level) for x, tangent in pairs))
        return results, list(map(tangent_of, results))
    finally:
        _C._dual_level_end()


def zero_if_none(tangents: Sequence[Tensor | None], like: Sequence[Tensor]) -> list[Tensor]:
    return [_C.zeros_like(y) if t is None else t for t, y in zip(tangents, like, strict=True)]
