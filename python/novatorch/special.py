"""Special functions, under the names of torch.special."""

import math

from novatorch import _C
from novatorch._C import (
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    log1p,
    log_softmax,
    logit,
    logsumexp,
    ndtr,
    round,
    sinc,
    softmax,
    xlogy,
)
from novatorch._C import lgamma as gammaln
from novatorch._C import sigmoid as expit
from novatorch._core import _types
from novatorch._core._tensor import Tensor

__all__ = [
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammaln",
    "log1p",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "round",
    "sinc",
    "softmax",
    "xlogy",
]


def ndtri(input: Tensor) -> Tensor:
    """The quantiles of the standard normal distribution: the inverse of `ndtr`."""
    shares = input.double()
    is_upper = shares > 0.5
    tail = (1 - shares).where(is_upper, shares)
    # erfinv cannot tell small shares apart, so Newton's steps on log(ndtr(x)) take it from there.
    x = (2 * tail.detach().clamp(min=1e-12) - 1).erfinv() * math.sqrt(2)
    x = x.where(tail > 1e-12, -(-2 * tail.detach().log() - 6).clamp(min=0).sqrt())
    for _ in range(4):
        reached = erfc(-x * math.sqrt(0.5)) / 2
        density = (-x.square() / 2).exp() / math.sqrt(2 * math.pi)
        x = x + (tail / reached).log() * reached / density
    x = x.masked_fill(tail == 0, -math.inf)
    dtype: _types.dtype = input.dtype if input.is_floating_point() else _C.get_default_dtype()
    return (-x).where(is_upper, x).to(dtype)
