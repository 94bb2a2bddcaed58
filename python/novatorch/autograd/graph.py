"""The recorded graph: the names of its steps, and hooks on the tensors that they save."""

import functools
from collections.abc import Callable
from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor


class Node:
    """A step of the recorded graph. Its class is named for the op, such as AddBackward0."""

    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


@functools.cache
def node_named(name: str) -> Node:
    if "Backward" not in name:
        name = "".join(word.capitalize() for word in name.split("_")) + "Backward0"
    node: Node = type(name, (Node,), {})()
    return node


class saved_tensors_hooks:
    """Inside the block, what ops save goes through `pack_hook`, and back through `unpack_hook`."""

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        self._packer = lambda tensor: functools.partial(unpack_hook, pack_hook(tensor))
        self._outer: list[Any] = []

    def __enter__(self) -> None:
        self._outer.append(_C._swap_packer(self._packer))

    def __exit__(self, *exception: object) -> None:
        _C._swap_packer(self._outer.pop())


class save_on_cpu(saved_tensors_hooks):
    """Keeps what ops save in host memory until the backward pass needs it."""

    def __init__(self, pin_memory: bool = False) -> None:
        def pack(tensor: Tensor) -> tuple[Any, Tensor]:
            pinned = pin_memory and tensor.is_cuda
            return tensor.device, tensor.cpu().pin_memory() if pinned else tensor.cpu()

        super().__init__(pack, lambda packed: packed[1].to(packed[0], non_blocking=pin_memory))
