"""A module's tree: registering parameters, buffers and children, and walking over them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

from novatorch import _C, Tensor
from novatorch.nn.modules import global_hooks
from novatorch.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from novatorch.nn.modules.module import Module

# The helpers here are functions, so that no method of a subclass or a mixin collides with them.

_TABLES = ("_parameters", "_buffers", "_modules")
_REGISTRATION_HOOKS = {
    "parameter": global_hooks._global_parameter_registration_hooks,
    "buffer": global_hooks._global_buffer_registration_hooks,
    "module": global_hooks._global_module_registration_hooks,
}


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def table_of(module: ModuleTree, name: str) -> str | None:
    """Which of the module's three dicts has that name."""
    for table in _TABLES:
        if name in module.__dict__.get(table, ()):
            return table
    return None


def forget(module: ModuleTree, name: str, unless_in: str | None = None) -> None:
    """Free a name. A member that is replaced by one of its kind keeps its place."""
    module.__dict__.pop(name, None)
    table = table_of(module, name)
    if table and table != unless_in:
        del module.__dict__[table][name]
        module._non_persistent_buffers_set.discard(name)


def _store(module: ModuleTree, kind: str, name: str, value: object) -> None:
    if "_modules" not in module.__dict__:
        raise AttributeError(f"cannot assign {kind} '{name}' before Module.__init__() call")
    expected = {"parameter": Parameter, "buffer": Tensor, "module": ModuleTree}[kind]
    if value is not None and not isinstance(value, expected):
        wanted = "Module" if expected is ModuleTree else expected.__name__
        raise TypeError(
            f"cannot assign '{type(value).__name__}' as {kind} '{name}'; pass a {wanted} or None"
        )
    if value is not None or kind != "parameter":
        for hook in tuple(_REGISTRATION_HOOKS[kind].values()):
            replaced = hook(module, name, value)
            value = value if replaced is None else replaced
    module.__dict__[f"_{kind}s"][name] = value


def _register(module: ModuleTree, kind: str, name: str, value: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a {kind} name must be a string, not {type(name).__name__}")
    if not name or "." in name:
        raise KeyError(f"a {kind} name cannot be empty or contain '.', as '{name}' does")
    if name not in module.__dict__.get(f"_{kind}s", ()) and hasattr(module, name):
        raise KeyError(f"attribute '{name}' already exists")
    _store(module, kind, name, value)


def assign_member(module: ModuleTree, name: str, value: Any) -> bool:
    """Assign a parameter, a buffer or a child. It is false for a plain attribute, which is left."""
    table = table_of(module, name)
    if isinstance(value, Parameter):
        forget(module, name, unless_in="_parameters")
        module.register_parameter(name, value)
    elif table == "_parameters":
        module.register_parameter(name, value)
    elif isinstance(value, ModuleTree) or table == "_modules":
        forget(module, name, unless_in="_modules")
        _store(module, "module", name, value)
    elif table == "_buffers":
        _store(module, "buffer", name, value)
    elif isinstance(value, Buffer):
        forget(module, name)
        module.register_buffer(name, value, value.persistent)
    else:
        return False
    return True


def _member_at(module: ModuleTree, target: str, table: str) -> Any:
    path, _, name = target.rpartition(".")
    members = getattr(module.get_submodule(path), table)
    if name not in members:
        raise AttributeError(f"`{target}` is not among the module's {table[1:]}")
    return members[name]


class _UnlessMixedIn:
    """A method that PyTorch's Module lacks, and so must not hide another of that name.

    That may come from a base after Module, or from the `__getattr__` of a wrapper around a model.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method, self.__doc__ = method, method.__doc__

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is not None:
            with contextlib.suppress(AttributeError):
                return instance.__getattr__(self._method.__name__)
        later = super(ModuleTree, owner if instance is None else instance)
        return getattr(later, self._method.__name__, self._method.__get__(instance, owner))


class ModuleTree:
    """The part of `Module` that keeps its members.

    They live in PyTorch's three dicts and nowhere else, since programs edit those directly.
    """

    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    else:
        __getattr__ = _C._make_member_lookup(_TABLES)

    def __dir__(self) -> list[str]:
        members = [name for table in _TABLES for name in self.__dict__[table]]
        return sorted(name for name in {*super().__dir__(), *members} if not name[0].isdigit())

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or reserve its name with None."""
        if isinstance(param, Parameter) and not param.is_leaf:
            raise ValueError(f"cannot assign a non-leaf Tensor to parameter '{name}'")
        _register(self, "parameter", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module and, if `persistent`, is saved with it."""
        _register(self, "buffer", name, tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child module."""
        _register(self, "module", name, module)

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

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        parameter: Parameter = _member_at(self, target, "_parameters")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        buffer: Tensor = _member_at(self, target, "_buffers")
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

    def modules(self, remove_duplicate: bool = True) -> Iterator[Any]:
        """This module and each one below it, once."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_members(
        self,
        get_members_fn: Callable[[Any], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        for path, owner in owners:
            for name, tensor in get_members_fn(owner):
                if tensor is None or tensor in seen:
                    continue
                if remove_duplicate:
                    seen.add(tensor)
                yield _dotted(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names. A tied one comes once, under its first."""
        return self._named_members(
            lambda m: m._parameters.items(), prefix, recurse, remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names."""
        return self._named_members(lambda m: m._buffers.items(), prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    @_UnlessMixedIn
    def num_parameters(self) -> int:
        """The number of values in all parameters, counting a tied one once."""
        return sum(parameter.numel() for parameter in self.parameters())

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every module, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self
