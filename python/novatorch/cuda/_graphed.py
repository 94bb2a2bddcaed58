"""Callables whose forward and backward passes are each a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.autograd.function import Function, once_differentiable
from novatorch.cuda.graphs import CUDAGraph, graph
from novatorch.utils import _pytree


class _Graphed:
    def __init__(
        self, function: Callable[..., Any], samples: Sequence[Any], allow_unused: bool
    ) -> None:
        self.function, self.samples, self.allow_unused = function, samples, allow_unused
        arguments = _pytree.tree_leaves(samples)
        if not all(isinstance(x, Tensor) for x in arguments):
            raise TypeError("make_graphed_callables: sample_args must hold only tensors")
        self.parameters = (
            list(function.parameters()) if isinstance(function, novatorch.nn.Module) else []
        )
        self.inputs = [*arguments, *self.parameters]
        self.forward, self.backward = CUDAGraph(), CUDAGraph()

    def run_forward(self) -> None:
        self.outputs, self.structure = _pytree.tree_flatten(self.function(*self.samples))

    def run_backward(self) -> None:
        roots = [y for y in self.outputs if y.requires_grad]
        wanted = [x for x in self.inputs if x.requires_grad]
        seeds = [seed for seed in self.seeds if seed is not None]
        found = iter(
            novatorch.autograd.grad(roots, wanted, seeds, allow_unused=self.allow_unused)
            if roots
            else [None] * len(wanted)
        )
        self.gradients = [next(found) if x.requires_grad else None for x in self.inputs]

    def make_seeds(self) -> None:
        self.seeds = [novatorch.zeros_like(y) if y.requires_grad else None for y in self.outputs]

    def __call__(self, *arguments: Any) -> Any:
        outputs = _Replay.apply(self, *_pytree.tree_leaves(arguments), *self.parameters)
        return _pytree.tree_unflatten(list(outputs), self.structure)


def _fill(targets: Sequence[Tensor | None], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        if target is not None and not target.is_set_to(source):
            if target.shape != source.shape:
                raise RuntimeError(
                    f"a graphed callable got {list(source.shape)}, but was captured with "
                    f"{list(target.shape)}"
                )
            target.copy_(source)


class _Replay(Function):
    @staticmethod
    def forward(ctx: Any, graphed: _Graphed, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.graphed = graphed
        _fill(graphed.inputs, inputs)
        graphed.forward.replay()
        outputs = tuple(y.detach() for y in graphed.outputs)
        ctx.mark_non_differentiable(
            *(y for y, seed in zip(outputs, graphed.seeds, strict=True) if seed is None)
        )
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        graphed = ctx.graphed
        _fill(graphed.seeds, gradients)
        graphed.backward.replay()
        return None, *(None if x is None else x.detach() for x in graphed.gradients)


def _in_place_of_forward(module: novatorch.nn.Module, graphed: _Graphed) -> novatorch.nn.Module:
    eager, was_training = module.forward, module.training

    def forward(*arguments: Any) -> Any:
        return (graphed if module.training == was_training else eager)(*arguments)

    module.forward = forward
    return module


def make_graphed(
    pairs: list[tuple[Any, Any]], warmups: int, allow_unused: bool, pool: Any
) -> list[Any]:
    all_graphed = [_Graphed(function, samples, allow_unused) for function, samples in pairs]
    for graphed in all_graphed * warmups:
        graphed.run_forward()
        graphed.make_seeds()
        graphed.run_backward()
    # In the order in which they will run, since they share memory.
    for graphed in all_graphed:
        with graph(graphed.forward, pool):
            graphed.run_forward()
    for graphed in reversed(all_graphed):
        graphed.make_seeds()
        with graph(graphed.backward, pool):
            graphed.run_backward()
    return [
        _in_place_of_forward(x.function, x) if isinstance(x.function, novatorch.nn.Module) else x
        for x in all_graphed
    ]
