"""A module over the C library's reader."""

from __future__ import annotations

import os
from typing import IO, Any, NamedTuple

import numpy as np

import novatorch
from novatorch import _C, Tensor
from novatorch.nn import Module, Parameter


class Port(NamedTuple):
    """An input or an output. A size that may vary is its name, or None if it has none."""

    name: str
    dtype: novatorch.dtype | None
    shape: tuple[int | str | None, ...] | None


def _port(name: str, dtype: Any, sizes: Any, size_names: list[str]) -> Port:
    if sizes is None:
        return Port(name, dtype, None)
    pairs = zip(sizes, size_names, strict=True)
    return Port(name, dtype, tuple(size if size >= 0 else label or None for size, label in pairs))


class _Graph:
    """The C model. It never changes, so copies of a module share it."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def __deepcopy__(self, memo: dict[int, Any]) -> _Graph:
        return self

    def __reduce__(self) -> Any:
        raise TypeError(
            "a model from an ONNX file cannot be pickled; save its state_dict(), and load the "
            "file again"
        )


class Model(Module):
    """What `load` returns. `inputs` and `outputs` describe what it takes and gives.

    A weight named "encoder.fc.bias" in the file has that name in `state_dict()` too.
    """

    def __init__(self, description: tuple[Any, ...], device: novatorch.device) -> None:
        super().__init__()
        handle, inputs, outputs, names, tensors, parameter_count = description
        self._graph = _Graph(handle)
        self.inputs = tuple(_port(*port) for port in inputs)
        self.outputs = tuple(_port(*port) for port in outputs)
        self.register_buffer("_on_device", novatorch.empty(0, device=device), persistent=False)
        self._homes: list[tuple[Module | None, str]] = []
        for index, (name, tensor) in enumerate(zip(names, tensors, strict=True)):
            owner, leaf = self._free_place(name)
            if index < parameter_count:
                owner.register_parameter(leaf, Parameter(tensor))
            else:
                owner.register_buffer(leaf, tensor.detach())
            self._homes.append((None if owner is self else owner, leaf))
        # The C model's own tensors would otherwise keep the memory when the module moves.
        for tensor in tensors:
            tensor.data = tensor.new_empty(0)

    def _free_place(self, name: str) -> tuple[Module, str]:
        """The module that the dots of the name lead to. A part that is taken gets underscores."""
        owner: Module = self
        *path, leaf = (part or "_" for part in name.split(".", 32))
        for part in path:
            while part not in owner._modules and hasattr(owner, part):
                part += "_"
            if part not in owner._modules:
                owner.add_module(part, Module())
            owner = getattr(owner, part)
        leaf = leaf.replace(".", "_")
        while hasattr(owner, leaf):
            leaf += "_"
        return owner, leaf

    def forward(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Takes tensors or NumPy arrays, by position or by name. One output is not in a tuple."""
        names = [port.name for port in self.inputs]
        if len(arguments) > len(names) or keywords.keys() != set(names[len(arguments) :]):
            given = [f"{len(arguments)} inputs by position", *map(repr, keywords)]
            raise TypeError(f"got {', '.join(given)}; the model takes each of {names} once")
        inputs = [*arguments, *(keywords[name] for name in names[len(arguments) :])]
        outputs = _C.onnx_run(
            self._graph.handle,
            [_as_tensor(value, port) for value, port in zip(inputs, self.inputs, strict=True)],
            [getattr(self if owner is None else owner, leaf) for owner, leaf in self._homes],
            self.get_buffer("_on_device").device,
        )
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def extra_repr(self) -> str:
        return "\n".join(
            f"{role} {port.name}: {port.dtype} {port.shape}"
            for role, ports in (("input", self.inputs), ("output", self.outputs))
            for port in ports
        )


def _as_tensor(value: Any, port: Port) -> Tensor:
    if isinstance(value, Tensor):
        return value
    return novatorch.tensor(value, dtype=None if isinstance(value, np.ndarray) else port.dtype)


def load(path: str | os.PathLike[str] | IO[bytes], device: Any = None) -> Model:
    """Reads an ONNX file, whose weights become the module's parameters. It needs no other package.

    An operator that novatorch lacks raises NotImplementedError, and a damaged file ValueError.
    """
    device = novatorch.empty(0, device=device).device
    if hasattr(path, "read"):
        return Model(_C.onnx_parse(path.read(), device), device).eval()
    return Model(_C.onnx_load(os.fsencode(path), device), device).eval()
