"""What PyTorch's tracers need in place of Python's control flow. Nothing is traced here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

__all__ = ["cond", "sym_ite", "sym_not", "sym_sum", "while_loop"]


def cond(
    pred: Any,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    operands: Sequence[Any] = (),
) -> Any:
    """One of the two functions of the operands. It reads `pred`, which waits for the GPU."""
    return (true_fn if pred else false_fn)(*operands)


def while_loop(
    cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]
) -> tuple[Any, ...]:
    """Replaces the values by `body_fn` of them, for as long as `cond_fn` of them holds."""
    values = tuple(carried_inputs)
    while cond_fn(*values):
        values = tuple(body_fn(*values))
    return values


def sym_ite(b: bool, t: Any, f: Any) -> Any:
    """t if b else f."""
    return t if b else f


def sym_not(a: bool) -> bool:
    """not a."""
    return not a


def sym_sum(*args: Any) -> Any:
    """The sum of the sizes, or of one list of them."""
    return sum(args[0] if len(args) == 1 and isinstance(args[0], Sequence) else args)
