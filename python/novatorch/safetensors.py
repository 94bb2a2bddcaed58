"""Tensors in the safetensors format, with the functions of the reference library."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Self

import novatorch
from novatorch import _C, Tensor
from novatorch.nn import Module

__all__ = ["load_file", "load_model", "safe_open", "save_file", "save_model"]

Path = str | os.PathLike[str]


def save_file(
    tensors: Mapping[str, Tensor], filename: Path, metadata: Mapping[str, str] | None = None
) -> None:
    """Write tensors of any device and layout. An old file stays whole until the new one is."""
    if not isinstance(tensors, Mapping):
        raise ValueError(f"save_file: got a {type(tensors).__name__}; pass a dict of tensors")
    for name, tensor in tensors.items():
        if not isinstance(name, str) or not isinstance(tensor, Tensor):
            raise ValueError(
                f"save_file: {name!r} is a {type(tensor).__name__}; "
                "pass tensors, with strings as names"
            )
        if hasattr(tensor, "full_tensor"):
            raise ValueError(
                f"save_file: {name!r} is a DTensor; pass its full_tensor(), or use "
                "distributed.checkpoint"
            )
    pairs = dict(metadata or {})
    for key, value in pairs.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"save_file: the metadata holds {key!r}: {value!r}; pass only strings")
    _C.safetensors_save(
        os.fsencode(filename),
        list(tensors),
        list(tensors.values()),
        list(pairs),
        list(pairs.values()),
        len(pairs),
    )


class safe_open:
    """An open file, from which tensors are read one by one. Its header is checked at once."""

    def __init__(self, filename: Path, framework: str = "pt", device: Any = "cpu") -> None:
        if framework not in ("pt", "torch", "pytorch", "novatorch"):
            raise ValueError(f"safe_open: framework is {framework!r}; only 'pt' gives our tensors")
        os.stat(filename)  # for Python's own FileNotFoundError
        self._device = novatorch.device(device)
        self._file = _C.safetensors_open(os.fsencode(filename))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file = None

    @property
    def _open_file(self) -> Any:
        if self._file is None:
            raise ValueError("safe_open: the file is closed; read it inside the `with` block")
        return self._file

    def keys(self) -> list[str]:
        """The names of the tensors, sorted."""
        return _C.safetensors_names(self._open_file)

    def metadata(self) -> dict[str, str] | None:
        """The strings that were saved with the tensors, if any."""
        return dict(zip(*_C.safetensors_metadata(self._open_file), strict=True)) or None

    def get_tensor(self, name: str) -> Tensor:
        """A copy of one tensor, which outlives the file."""
        return _C.safetensors_read(self._open_file, name, self._device)


def load_file(filename: Path, device: Any = "cpu") -> dict[str, Tensor]:
    """Every tensor of a file, on `device`."""
    with safe_open(filename, device=device) as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}


def _first_names(model: Module) -> dict[str, str]:
    """For each key of the model's state, the first in sorted order that has the same tensor."""
    first: dict[Tensor, str] = {}
    return {
        name: first.setdefault(tensor, name)
        for name, tensor in sorted(model.state_dict(keep_vars=True).items())
    }


def save_model(model: Module, filename: Path, metadata: Mapping[str, str] | None = None) -> None:
    """Write a model's state, with each tied tensor once."""
    first = _first_names(model)
    state = {name: tensor for name, tensor in model.state_dict().items() if first[name] == name}
    save_file(state, filename, metadata)


def load_model(
    model: Module, filename: Path, strict: bool = True, device: Any = "cpu"
) -> tuple[list[str], list[str]]:
    """Load a state in which a tied tensor needs only one of its names.

    Returns the missing and the unexpected keys.
    """
    state, first = load_file(filename, device), _first_names(model)
    stored = {first[name]: tensor for name, tensor in state.items() if name in first}
    tied = {name: stored[leader] for name, leader in first.items() if leader in stored}
    return model.load_state_dict(tied | state, strict)
