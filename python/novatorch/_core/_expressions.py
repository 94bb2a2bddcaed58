"""Pointwise expressions, given as text, that run as one kernel."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from novatorch import _C
from novatorch._core._tensor import Tensor


@functools.lru_cache(maxsize=256)
def _words_of(expression: str) -> frozenset[str]:
    return frozenset("".join(c if c.isalnum() or c == "_" else " " for c in expression).split())


class JITCompiler:
    """Runs an expression over tensors in one pass through memory, on any device, with gradients.

    >>> JITCompiler.instance().execute("relu(x * 2 + b)", {"x": x, "b": b})
    """

    @staticmethod
    @functools.cache
    def instance() -> JITCompiler:
        """The compiler of this process. Compiled expressions are shared by all instances."""
        return JITCompiler()

    def execute(self, expression: str, inputs: Mapping[str, Tensor | float]) -> Tensor:
        """The value of `expression`, whose names stand for the tensors and numbers of `inputs`.

        Inputs that it does not name are ignored. A mistake is a ValueError that shows its column.
        """
        if not isinstance(expression, str) or not isinstance(inputs, Mapping):
            raise TypeError(
                f"execute: got {type(expression).__name__} and {type(inputs).__name__}; "
                "pass an expression as a str, and a dict from its names to tensors or numbers"
            )
        words = _words_of(expression)
        names = [name for name in inputs if name in words]
        operands = [inputs[name] for name in names]
        try:
            return _C.evaluate(expression, " ".join(names), operands)
        except TypeError:
            for name, operand in zip(names, operands, strict=True):
                if not isinstance(operand, Tensor | int | float):
                    raise TypeError(
                        f"execute: the input '{name}' is a {type(operand).__name__}; "
                        "pass a tensor or a number"
                    ) from None
            raise
