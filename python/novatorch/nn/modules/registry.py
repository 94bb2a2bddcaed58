"""A module's tree: registering parameters, buffers and children, and walking over them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from novatorch import Tensor
from novatorch.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from novatorch.nn.modules.module import Module

_TABLES = ("_parameters", "_buffers", "_modules")


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class ModuleTree:
    """The part of `Module` that keeps its members.

    They live in PyTorch's three dicts and nowhere else, since programs edit those directly.
    """

    def __init__(self) -> None:
        self._parameters: dict[str, Parameter | None] = {}
        self._buffers: dict[str, Tensor | None] = {}
        self._modules: dict[str, Any] = {}
        self._non_persistent_buffers_set: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        # Every forward pass comes through here for each weight and child, so it is unrolled.
        attributes = self.__dict__
        if "_modules" in attributes:
            if name in (members := attributes["_parameters"]):
                return members[name]
            if name in (members := attributes["_modules"]):
                return members[name]
            if name in (members := attributes["_buffers"]):
                return members[name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        table = self._table_of(name)
        if isinstance(value, Parameter):
            self._forget(name, unless_in="_parameters")
            self.register_parameter(name, value)
        elif table == "_parameters":
            self.register_parameter(name, value)
        elif isinstance(value, ModuleTree) or table == "_modules":
            self._check_member("module", name, value, ModuleTree)
            self._forget(name, unless_in="_modules")
            self._modules[name] = value
        elif table == "_buffers":
            self._check_member("buffer", name, value, Tensor)
            self._buffers[name] = value
        elif isinstance(value, Buffer):
            self._forget(name)
            self.register_buffer(name, value, value.persistent)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if self._table_of(name):
            self._forget(name)
        else:
            object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        members = [name for table in _TABLES for name in self.__dict__[table]]
        return sorted(name for name in {*super().__dir__(), *members} if not name[0].isdigit())

    def _table_of(self, name: str) -> str | None:
        for table in _TABLES:
            if name in self.__dict__.get(table, ()):
                return table
        return None

    def _forget(self, name: str, unless_in: str | None = None) -> None:
        """Free a name. A member that is replaced by one of its kind keeps its place."""
        self.__dict__.pop(name, None)
        table = self._table_of(name)
        if table and table != unless_in:
            del self.__dict__[table][name]
            self._non_persistent_buffers_set.discard(name)

    def _check_member(self, kind: str, name: str, value: object, expected: type) -> None:
        if "_modules" not in self.__dict__:
            raise AttributeError(f"cannot assign {kind} '{name}' before Module.__init__() call")
        if value is not None and not isinstance(value, expected):
            wanted = "Module" if expected is ModuleTree else expected.__name__
            raise TypeError(
                f"cannot assign '{type(value).__name__}' as {kind} '{name}'; "
                f"pass a {wanted} or None"
            )

    def _register(self, kind: str, name: str, value: object, expected: type) -> None:
        self._check_member(kind, name, value, expected)
        if not isinstance(name, str):
            raise TypeError(f"a {kind} name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a {kind} name cannot be empty or contain '.', as '{name}' does")
        members = self.__dict__[f"_{kind}s"]
        if name not in members and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")
        members[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or reserve its name with None."""
        self._register("parameter", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module and, if `persistent`, is saved with it."""
        self._register("buffer", name, tensor, Tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child module."""
        self._register("module", name, module, ModuleTree)

    register_module = add_module

    def get_submodule(self, target: str) -> Any:
        """The module at a dotted path, such as "blocks.0.attention"."""
        module = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, ModuleTree):
                raise AttributeError(f"`{name}` is not an nn.Module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. If `strict`, one must be there already."""
        if not target:
            raise ValueError("set_submodule: the target cannot be empty")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        parent.add_module(name, module)

    def _get_member(self, target: str, table: str) -> Any:
        path, _, name = target.rpartition(".")
        members = getattr(self.get_submodule(path), table)
        if name not in members:
            raise AttributeError(f"`{target}` is not among the module's {table[1:]}")
        return members[name]

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        parameter: Parameter = self._get_member(target, "_parameters")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        buffer: Tensor = self._get_member(target, "_buffers")
        return buffer

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each direct child once, with its name."""
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        """Each direct child once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """This module and all below it, parents first, with their dotted paths."""
        seen = set() if memo is None else memo
        # A stack, because a nested generator would pass each module up through every level.
        pending: list[tuple[str, ModuleTree]] = [(prefix, self)]
        while pending:
            path, module = pending.pop()
            if module is None or module in seen:
                continue
            if remove_duplicate:
                seen.add(module)
            yield path, module
            if module._modules:
                children = reversed(module._modules.items())
                pending += [(_dotted(path, name), child) for name, child in children]

    def modules(self) -> Iterator[Any]:
        """This module and each one below it, once."""
        return (module for _, module in self.named_modules())

    def _named_tensors(
        self, table: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        for path, owner in owners:
            for name, tensor in getattr(owner, table).items():
                if tensor is None or tensor in seen:
                    continue
                if remove_duplicate:
                    seen.add(tensor)
                yield _dotted(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names. A tied one comes once, under its first."""
        return self._named_tensors("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names."""
        return self._named_tensors("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def num_parameters(self) -> int:
        """The number of values in all parameters, counting a tied one once."""
        return sum(parameter.numel() for parameter in self.parameters())

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every module, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self
