"""Runs a graph on example inputs, and notes what each node gave in its `meta`."""

from __future__ import annotations

from typing import Any, NamedTuple

import novatorch
from novatorch import Tensor
from novatorch.fx.interpreter import Interpreter
from novatorch.fx.node import Node, leaves_of, map_aggregate


class TensorMetadata(NamedTuple):
    shape: novatorch.Size
    dtype: novatorch.dtype
    requires_grad: bool
    stride: tuple[int, ...]


def _describe(x: Any) -> Any:
    if isinstance(x, Tensor):
        return TensorMetadata(x.shape, x.dtype, x.requires_grad, x.stride())
    return x


class ShapeProp(Interpreter):
    """Each node gets its result's "type", and its "tensor_meta" if that holds a tensor."""

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        n.meta["type"] = type(result)
        if any(isinstance(leaf, Tensor) for leaf in leaves_of(result)):
            n.meta["tensor_meta"] = map_aggregate(result, _describe)
        return result

    def propagate(self, *args: Any) -> Any:
        return self.run(*args)
