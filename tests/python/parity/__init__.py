"""Tables of calls that must give the same values and gradients in novatorch and PyTorch.

Each module here is a family, with CASES = {name: Case(call, *inputs)}. `call` gets the framework
and a tensor for each input, and returns tensors or plain values, in any nesting. An input is a
shape, for normal values, or comes from a function below.

A case runs in every one of VARIANTS that PyTorch accepts; it must accept the first.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

VARIANTS = {  # name: (dtype of the float inputs, how they are changed)
    "float32": ("float32", None),
    "float64": ("float64", None),  # also checks gradients of gradients
    "bfloat16": ("bfloat16", None),
    "int64": ("int64", None),
    "strided": ("float32", "strided"),  # transposed, with gaps and an offset
    "empty": ("float32", "empty"),  # the first input's first size becomes 0, in every input
    "0-d": ("float32", "0-d"),
}


@dataclass(frozen=True)
class Input:
    """`draw(rng, shape)` makes the values. With a `dtype`, it keeps that and needs no gradient."""

    shape: tuple
    draw: Callable = lambda rng, shape: rng.standard_normal(shape)
    dtype: str | None = None

    def reshaped(self, shape):
        return replace(self, shape=shape)


def uniform(shape, low, high):
    return Input(shape, lambda rng, size: rng.uniform(low, high, size))


def positive(shape):
    return uniform(shape, 0.5, 3)


def distinct(shape):
    """Values without ties in any variant, for up to 256 of them."""
    return Input(shape, lambda rng, size: rng.permutation(int(np.prod(size))).reshape(size) - 7.0)


def integers(shape, low, high, dtype="int64"):
    return Input(shape, lambda rng, size: rng.integers(low, high, size), dtype)


def mask(shape):
    return Input(shape, lambda rng, size: rng.random(size) < 0.5, "bool")


def given(values, dtype=None):
    """These very values."""
    return Input(np.shape(values), lambda rng, size: np.resize(values, size), dtype)


class Case:
    """A call and its inputs.

    skip:      variants to leave out, with spaces between
    gradient:  False compares only the values
    twice:     True demands gradients of gradients; otherwise they may raise, but not be wrong
    tolerance: multiplies the tolerance of the dtype, for a call that is badly conditioned
    """

    def __init__(self, call, *inputs, skip="", gradient=True, twice=False, tolerance=1):
        self.call = call
        self.inputs = [item if isinstance(item, Input) else Input(item) for item in inputs]
        variants = VARIANTS if inputs else ["float32"]
        self.variants = [variant for variant in variants if variant not in skip.split()]
        self.gradient, self.twice, self.tolerance = gradient, twice, tolerance
