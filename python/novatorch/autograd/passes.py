"""The two ways to run a backward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from novatorch import _C
from novatorch._core._overrides import overridable
from novatorch._core._tensor import Tensor
from novatorch._core._vmap import Mapping
from novatorch.autograd.graph import GradientEdge, standing_for

Tensors = Tensor | GradientEdge | Iterable[Tensor | GradientEdge]
Gradients = Tensor | Iterable[Tensor | None] | None

# The profiler sets it, to log the loss. It gets the root of each pass that has just one.
after_backward: Callable[[Tensor], None] | None = None


def _as_list(tensors: Any) -> list[Any]:
    if isinstance(tensors, Tensor):
        return [tensors]
    if isinstance(tensors, GradientEdge):
        tensors = [tensors]
    given = () if tensors is None else tensors.values() if isinstance(tensors, dict) else tensors
    return [standing_for(x) if type(x) is GradientEdge else x for x in given]


def _keeps_graph(retain_graph: bool | None, create_graph: bool) -> bool:
    return bool(create_graph if retain_graph is None else retain_graph)


@overridable
def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradients of `tensors` to the `grad` of each leaf, or only of `inputs`."""
    targets = _as_list(inputs)
    if inputs is not None and not targets:
        raise RuntimeError("backward: `inputs` is empty; leave it out to reach every leaf")
    keep = _keeps_graph(retain_graph, create_graph)
    roots = _as_list(tensors)
    _C._backward(roots, _as_list(grad_tensors), targets, keep, bool(create_graph))
    if after_backward and len(roots) == 1:
        after_backward(roots[0])


@overridable
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradient of `outputs` for each of `inputs`. It changes no `grad`.

    An input that they do not depend on is an error, unless `allow_unused` gives None for it or
    `materialize_grads` gives zeros. With `is_grads_batched`, the pass is mapped over the first
    dimension of `grad_outputs`.
    """
    if isinstance(inputs, dict):
        options = retain_graph, create_graph, only_inputs, allow_unused, is_grads_batched
        gradients = grad(outputs, _as_list(inputs), grad_outputs, *options, materialize_grads)
        return dict(zip(inputs, gradients, strict=True))
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads allows unused inputs; leave out allow_unused")
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported; use backward")
    targets, keep = _as_list(inputs), _keeps_graph(retain_graph, create_graph)
    roots, seeds = _as_list(outputs), _as_list(grad_outputs)

    def one_pass(given: list[Any]) -> tuple[Any, ...]:
        gradients = _C._gradients(roots, given, targets, keep, bool(create_graph))
        if materialize_grads:
            pairs = zip(gradients, targets, strict=True)
            return tuple(
                _C.zeros_like(x, requires_grad=bool(create_graph)) if found is None else found
                for found, x in pairs
            )
        if not allow_unused and any(found is None for found in gradients):
            raise RuntimeError(
                "One of the differentiated Tensors appears to not have been used in the graph. "
                "Set allow_unused=True if this is the desired behavior."
            )
        return gradients

    if not is_grads_batched:
        return one_pass(seeds)
    counts = {0 if seed is None or seed.ndim == 0 else len(seed) for seed in seeds}
    if len(counts) != 1 or 0 in counts:
        raise RuntimeError(
            "grad: with is_grads_batched, give all grad_outputs a first dimension of one size"
        )
    with Mapping(counts.pop()) as mapping:
        gradients = one_pass([mapping.hide(seed) for seed in seeds])
        return tuple(None if found is None else mapping.expose(found) for found in gradients)
