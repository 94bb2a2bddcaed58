"""Tables of calls that must give the same values and gradients in novatorch and PyTorch.

Each module here is a family, with CASES = {name: Case(call, *inputs)}. `call` gets the framework
and a tensor for each input, and returns tensors or plain values, in any nesting. An input is a
shape, for normal values, or comes from a function below.

A case runs in every one of VARIANTS, and PyTorch must accept the first. Where PyTorch raises,
novatorch must raise too, unless:

- PyTorch lacks the dtype. Our values are then compared with its values in float32.
- PyTorch lacks the second derivative. Ours is then compared with differences of its first.
- The variant is in PYTORCH_ALONE_RAISES.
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

# By reason: a variant, and the cases in which PyTorch raises there and novatorch has an answer.
PYTORCH_ALONE_RAISES = {
    "The result is empty, and PyTorch fails to make it": (
        "empty",
        "autograd-derivatives distributions-affine-vectors layers-pixel_shuffle foreach-addcdiv",
    ),
    "MKL refuses a batch of no signals": (
        "empty",
        "fourier-length-15 fourier-length-67 fourier-length-134 fourier-length-360 "
        "fourier-length-1029 fourier-length-2048 fourier-many-lines "
        "fourier-resized fourier-several",
    ),
    "A number counts as a vector of one": (
        "0-d",
        "distributions-Dirichlet losses-cosine_embedding losses-cosine_embedding-zero "
        "losses-multilabel_soft_margin losses-multilabel_soft_margin-bytes shape-cartesian_prod",
    ),
    "PyTorch takes a plain `value` for a list, and indexes it": ("0-d", "foreach-addcdiv"),
    "PyTorch's gradient needs a contiguous input": ("strided", "losses-nll-spatial"),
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
    twice:     False says that gradients of gradients raise
    tolerance: multiplies the tolerance of the dtype, for a call that is badly conditioned
    """

    def __init__(self, call, *inputs, skip="", gradient=True, twice=True, tolerance=1):
        self.call = call
        self.inputs = [item if isinstance(item, Input) else Input(item) for item in inputs]
        variants = VARIANTS if inputs else ["float32"]
        self.variants = [variant for variant in variants if variant not in skip.split()]
        self.gradient, self.twice, self.tolerance = gradient, twice, tolerance
