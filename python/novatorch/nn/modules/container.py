"""Modules that hold other modules or parameters, as a list or a dict does."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, Self

from novatorch import Tensor
from novatorch.nn.modules.module import Module
from novatorch.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    """What all containers share. These hold modules; `_HoldsParameters` changes that."""

    @property
    def _items(self) -> Mapping[str, Any]:
        return self._modules

    def _put(self, key: str, item: Any) -> None:
        self.add_module(key, item)

    def _take(self, key: str) -> Any:
        return self._modules.pop(key)

    def _clear(self) -> None:
        for key in list(self._items):
            self._take(key)

    def __len__(self) -> int:
        return len(self._items)


class _Attributes(Mapping[str, Any]):
    """A container's items, wherever the module keeps each."""

    def __init__(self, owner: _HoldsParameters) -> None:
        self._owner = owner

    def __getitem__(self, key: str) -> Any:
        if key not in self._owner._keys:
            raise KeyError(key)
        return getattr(self._owner, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._owner._keys)

    def __len__(self) -> int:
        return len(self._owner._keys)


class _HoldsParameters(_Container):
    """As in PyTorch, an item may also be a module or any other object."""

    def __init__(self) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}

    @property
    def _items(self) -> Mapping[str, Any]:
        return _Attributes(self)

    def _put(self, key: str, item: Any) -> None:
        is_plain = isinstance(item, Tensor) and not isinstance(item, Parameter)
        if key not in self._keys and hasattr(self, key):
            raise KeyError(f"attribute '{key}' already exists")
        setattr(self, key, Parameter(item) if is_plain else item)
        self._keys[key] = None

    def _take(self, key: str) -> Any:
        del self._keys[key]
        item = getattr(self, key)
        delattr(self, key)
        return item

    def _child_reprs(self) -> list[str]:
        return [
            f"({key}): Parameter containing: [{x.dtype} of size {'x'.join(map(str, x.shape))}]"
            if isinstance(x, Tensor)
            else f"({key}): Object of type: {type(x).__name__}"
            for key, x in self._items.items()
        ]


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._part(list(self._items.items())[index])
        return self._items[self._key(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._key(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def _key(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range")
        return list(self._items)[index]

    def _part(self, named: list[tuple[str, Any]]) -> Any:
        kind: Any = type(self)
        return kind([item for _, item in named])

    def _renumber(self, items: list[Any]) -> None:
        self._clear()
        self.extend(items)

    def append(self, item: Any) -> Self:
        """Add an item at the end."""
        number = len(self)
        while str(number) in self._items:  # a slice of a Sequential keeps its numbers
            number += 1
        self._put(str(number), item)
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        """Add items at the end."""
        if isinstance(items, Tensor):
            raise TypeError("extend: got a tensor; pass a list of items, or use append")
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, item: Any) -> Self:
        """Add an item before `index`, and number all afresh."""
        *items, added = self.append(item)
        items.insert(index, added)
        self._renumber(items)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        """Remove an item and return it."""
        item = self[key]
        del self[key]
        return item


class Sequential(_List):
    """Calls its modules in order, each on the result of the last. A dict gives them names."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], Mapping)
        for name, module in args[0].items() if is_named else enumerate(args):
            self.add_module(str(name), module)

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input

    def insert(self, index: int, item: Any) -> Self:
        """Add a module before `index`, and number all afresh."""
        if not isinstance(item, Module):
            raise AssertionError(f"insert: got {type(item).__name__}; pass a Module")
        if abs(index) > len(self):
            raise IndexError(f"insert: index {index} is out of range for {len(self)} modules")
        return super().insert(index, item)

    def add(self, layer: Module) -> Self:
        """The same as `append`."""
        return self.append(layer)

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> Sequential:
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def _part(self, named: list[tuple[str, Any]]) -> Sequential:
        return Sequential(dict(named))


class ModuleList(_List):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module | None] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_reprs(self) -> list[str]:
        lines, first = [], 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            label = f"({first}):" if count == 1 else f"({first}-{first + count - 1}): {count} x"
            lines.append(f"{label} {text}")
            first += count
        return lines


class ParameterList(_HoldsParameters, _List):
    """A list of parameters. A plain tensor becomes one."""

    def __init__(self, values: Iterable[Tensor | None] | None = None) -> None:
        super().__init__()
        if isinstance(values, Tensor):
            raise TypeError("ParameterList: got one tensor; pass a list of them")
        if values is not None:
            self.extend(values)


class _Dict(_Container):
    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self._take(key)

    def keys(self) -> KeysView[str]:
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        return self._items.items()

    def pop(self, key: str) -> Any:
        return self._take(key)

    def clear(self) -> None:
        self._clear()

    def update(self, items: Any) -> None:
        """Add the entries of a mapping, or of a sequence of pairs."""
        for key, item in dict(items).items():
            self._put(key, item)


class ModuleDict(_Dict):
    """A dict of modules, which are its attributes too."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:  # a subclass may have an `update` of its own
            self.update(modules)


class ParameterDict(_HoldsParameters, _Dict):
    """A dict of parameters, which are its attributes too. A plain tensor becomes one."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        # PyTorch sorts the keys of a plain dict, and optimizers' saved state goes by position.
        if parameters is not None:
            self.update(sorted(parameters.items()) if type(parameters) is dict else parameters)

    def get(self, key: str, default: Any = None) -> Any:
        return self._items.get(key, default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        if not len(self):
            raise KeyError("popitem: the ParameterDict is empty")
        *_, last = self
        return last, self.pop(last)

    def copy(self) -> ParameterDict:
        return ParameterDict(list(self.items()))

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        return ParameterDict([(key, default) for key in keys])

    def __reversed__(self) -> Iterator[str]:
        return reversed(list(self))

    def __or__(self, other: Any) -> ParameterDict:
        return self.copy().__ior__(other)

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self
