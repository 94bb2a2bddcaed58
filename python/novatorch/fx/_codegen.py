"""Writes a graph as the source of a `forward`. Only identifiers and literals enter the text."""

from __future__ import annotations

import builtins
import keyword
import math
import operator
import re
from typing import Any, NamedTuple

import novatorch
from novatorch.fx.node import Node, _Shown, map_aggregate
from novatorch.overrides import resolve_name

BINARY_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "floordiv": "//", "truediv": "/", "mod": "%", "pow": "**",
    "lshift": "<<", "rshift": ">>", "and_": "&", "or_": "|", "xor": "^", "matmul": "@",
}  # fmt: skip
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "gt": ">", "le": "<=", "ge": ">="}
UNARY_OPERATORS = {"pos": "+", "neg": "-", "invert": "~"}
_FORMATS = {
    **{getattr(operator, n): f"{{}} {s} {{}}" for n, s in (BINARY_OPERATORS | COMPARISONS).items()},
    **{getattr(operator, name): f"{sign}{{}}" for name, sign in UNARY_OPERATORS.items()},
    operator.getitem: "{}[{}]",
}


class PythonCode(NamedTuple):
    src: str
    globals: dict[str, Any]


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def _attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if _is_name(name) else f"getattr({owner}, {name!r})"


class _Writer:
    def __init__(self, nodes: list[Node], root: str) -> None:
        self.root, self.names = root, {node.name for node in nodes}
        if not all(map(_is_name, [root, *self.names])):
            raise ValueError("python_code: the name of a node is not an identifier")
        self.globals: dict[str, Any] = {"torch": novatorch}

    def constant(self, value: Any) -> str:
        """A literal, or else a global that holds it."""
        is_finite = type(value) is float and math.isfinite(value)
        if is_finite or type(value) in (int, bool, str, bytes, type(None), type(...)):
            return repr(value)
        hint = getattr(value, "__name__", type(value).__name__)
        if getattr(builtins, hint, None) is value:
            return hint
        if callable(value) and (path := resolve_name(value)) and ".Tensor." not in path:
            return path
        name = "_" + re.sub(r"\W", "_", hint, flags=re.ASCII)
        while name in self.names or self.globals.setdefault(name, value) is not value:
            name += "_"
        return name

    def value(self, value: Any) -> str:
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return f"{self.constant(type(value))}({self.arguments(value, {})})"
        if isinstance(value, dict):
            return repr({_Shown(self.value(k)): _Shown(self.value(v)) for k, v in value.items()})
        if isinstance(value, tuple | list):
            items = [_Shown(self.value(item)) for item in value]
            return repr(items if isinstance(value, list) else tuple(items))
        if isinstance(value, slice):
            return repr(map_aggregate(value, lambda part: _Shown(self.value(part))))
        return value.name if isinstance(value, Node) else self.constant(value)

    def operand(self, value: Any) -> str:
        text = self.value(value)
        return f"({text})" if text[0] in "-0123456789" else text

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        named = [
            f"{key} = {self.value(value)}" if _is_name(key) else f"**{self.value({key: value})}"
            for key, value in kwargs.items()
        ]
        return ", ".join([*map(self.value, args), *named])

    def expression(self, node: Node) -> str:
        args, kwargs, target = node.args, node.kwargs, node.target
        if node.op == "call_method":
            return (
                f"{_attribute(self.operand(args[0]), target)}({self.arguments(args[1:], kwargs)})"
            )
        if node.op == "call_function":
            if target in _FORMATS and not kwargs:
                return _FORMATS[target].format(self.operand(args[0]), *map(self.value, args[1:]))
            if target is getattr and len(args) == 2 and isinstance(args[1], str):
                return _attribute(self.operand(args[0]), args[1])
            return f"{self.constant(target)}({self.arguments(args, kwargs)})"
        path = self.root
        for part in target.split("."):
            path = _attribute(path, part)
        return path if node.op == "get_attr" else f"{path}({self.arguments(args, kwargs)})"


def python_code(nodes: list[Node], root: str, shows_shapes: bool) -> PythonCode:
    writer, parameters, lines = _Writer(nodes, root), [root], []
    last_users = {used: node for node in nodes for used in node.all_input_nodes}
    takes_positions, has_default = True, False
    for node in nodes:
        if node.op == "placeholder":
            name = node.target.lstrip("*")
            if not _is_name(name):
                raise ValueError(f"python_code: the input {node.target!r} is not an identifier")
            name = node.name if name == root else name
            stars = node.target[: node.target.count("*")]
            if takes_positions and has_default and not node.args and not stars:
                parameters.append("*")  # only so may it follow a default
            takes_positions &= not stars and "*" not in parameters
            has_default |= bool(node.args)
            parameters.append(stars + name + "".join(f" = {writer.value(x)}" for x in node.args))
            if name != node.name:
                lines.append(f"{node} = {name}")
        elif node.op == "output":
            lines.append(f"return {writer.value(node.args[0])}")
        else:
            # A value is dropped at its last use, or a model would hold all its activations.
            dead = [used for used in node.all_input_nodes if last_users[used] is node]
            dead += [] if node.users else [node]
            line = f"{node} = {writer.expression(node)}"
            line += f";  {' = '.join(map(repr, dead))} = None" if dead else ""
            shape = getattr(node.meta.get("tensor_meta"), "shape", None) if shows_shapes else None
            lines.append(line if shape is None else f"{line}  # {[*map(int, shape)]}")
    body = "".join(f"    {line}\n" for line in lines or ["pass"])
    return PythonCode(f"def forward({', '.join(parameters)}):\n{body}", writer.globals)
