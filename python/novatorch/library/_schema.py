"""An op's schema, such as `(Tensor x, *, float scale=1.0) -> Tensor`: reading and inferring one."""

from __future__ import annotations

import ast
import inspect
import re
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import novatorch

_REQUIRED = inspect.Parameter.empty
_TYPE_NAMES: dict[Any, str] = {
    novatorch.Tensor: "Tensor",
    novatorch.dtype: "ScalarType",
    novatorch.device: "Device",
    int: "SymInt",
    float: "float",
    bool: "bool",
    str: "str",
}
_SCHEMA = re.compile(r"\s*([\w:.]*)\s*\((.*)\)\s*->\s*(.+?)\s*", re.DOTALL)
_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|\([^)]*\)|\[[^]]*\]|[^,])+""")
_ARGUMENT = re.compile(r"\s*([^=]*[^=\s])\s+(\w+)\s*(?:=(.+))?", re.DOTALL)


class Argument(NamedTuple):
    name: str
    type: str
    default_value: Any
    kwarg_only: bool

    @property
    def is_write(self) -> bool:
        return "!" in self.type


def _default(text: str | None) -> Any:
    if text is None:
        return _REQUIRED
    word = text.strip().removeprefix("torch.")
    try:
        return ast.literal_eval(word)
    except (ValueError, SyntaxError):
        named = getattr(novatorch, word, None)
        if isinstance(named, novatorch.dtype | novatorch.memory_format | novatorch.layout):
            return named
        raise ValueError(f"cannot read the default {text!r} of a schema") from None


class Schema:
    """The name, the arguments and the results of one overload."""

    def __init__(self, text: str) -> None:
        if not (parts := _SCHEMA.fullmatch(text)):
            raise ValueError(f"got the schema {text!r}; write it as 'name(Tensor x) -> Tensor'")
        self._text = text
        name, _, overload_name = parts[1].partition(".")
        self.name: str = name
        self.overload_name: str = overload_name
        self.arguments: list[Argument] = []
        kwarg_only = False
        for item in _ITEM.findall(parts[2].strip()):
            if item.strip() == "*":
                kwarg_only = True
            elif found := _ARGUMENT.fullmatch(item.rstrip()):
                self.arguments.append(Argument(found[2], found[1], _default(found[3]), kwarg_only))
            else:
                raise ValueError(f"the schema {text!r} needs a type and a name for {item!r}")
        self.is_mutable = any(argument.is_write for argument in self.arguments)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The value of each argument, in order. A TypeError if the call does not fit."""
        positional = [argument.name for argument in self.arguments if not argument.kwarg_only]
        given = dict(zip(positional, args, strict=False))
        if len(args) > len(positional) or given.keys() & kwargs:
            raise TypeError(f"{self} got too many arguments")
        given |= kwargs
        bound = {name: given.pop(name, default) for name, _, default, _ in self.arguments}
        if given:
            raise TypeError(f"{self} has no argument '{next(iter(given))}'")
        for name, kind, _, _ in self.arguments:
            if bound[name] is _REQUIRED:
                raise TypeError(f"{self} is missing the argument '{name}'")
            if not _fits(kind, bound[name]):
                raise TypeError(f"{self} got a {type(bound[name]).__name__} for '{name}'")
        return bound

    def __str__(self) -> str:
        return self._text


def _fits(kind: str, value: Any) -> bool:
    """Whether a tensor stands where the schema has one, which tells overloads apart."""
    kind = re.sub(r"\(.*\)", "", kind)
    return kind != "Tensor" or isinstance(value, novatorch.Tensor)


def _type_name(annotation: Any) -> str:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        kinds = [part for part in parts if part is not types.NoneType]
        mark = "?" * (len(kinds) < len(parts))
        if len(kinds) == 1:
            return _type_name(kinds[0]) + mark
        if set(kinds) <= {int, float, bool}:
            return "Scalar" + mark
    elif origin in (list, Sequence):
        return _type_name(parts[0]) + "[]"
    elif annotation in _TYPE_NAMES:
        return _TYPE_NAMES[annotation]
    raise ValueError(
        f"infer_schema: got the annotation {annotation}; each parameter and the result need one "
        "of Tensor, int, float, bool, str, dtype and device, or an Optional or a Sequence of them"
    )


def infer_schema(
    prototype_function: Callable[..., Any],
    /,
    *,
    mutates_args: Iterable[str] | str,
    op_name: str | None = None,
) -> str:
    """The schema that a function's annotations describe."""
    hints = typing.get_type_hints(prototype_function)
    parameters = inspect.signature(prototype_function).parameters
    mutated = set(parameters if mutates_args == "unknown" else mutates_args)
    if unknown := mutated - set(parameters):
        raise ValueError(f"infer_schema: mutates_args names {sorted(unknown)}, which it lacks")
    items: list[str] = []
    for position, (name, parameter) in enumerate(parameters.items()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ValueError("infer_schema: an op cannot take *args or **kwargs")
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in items:
            items.append("*")
        kind = _type_name(hints.get(name))
        kind = kind.replace("Tensor", f"Tensor(a{position}!)") if name in mutated else kind
        default = parameter.default
        default = str(default) if isinstance(default, novatorch.device) else default
        items.append(f"{kind} {name}" + ("" if default is _REQUIRED else f"={default!r}"))
    result = hints.get("return")
    if result is types.NoneType or typing.get_origin(result) is tuple:
        returns = f"({', '.join(map(_type_name, typing.get_args(result)))})"
    else:
        returns = _type_name(result)
    return f"{op_name or ''}({', '.join(items)}) -> {returns}"
