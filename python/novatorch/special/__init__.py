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
from novatorch._core import _out, _overrides, _types
from novatorch._core._tensor import Tensor
from novatorch.special._bessel import (
    airy_ai,
    bessel_j0,
    bessel_j1,
    bessel_y0,
    bessel_y1,
    modified_bessel_k0,
    modified_bessel_k1,
    scaled_modified_bessel_k0,
    scaled_modified_bessel_k1,
    spherical_bessel_j0,
)
from novatorch.special._polynomials import (
    chebyshev_polynomial_t,
    chebyshev_polynomial_u,
    chebyshev_polynomial_v,
    chebyshev_polynomial_w,
    hermite_polynomial_h,
    hermite_polynomial_he,
    laguerre_polynomial_l,
    legendre_polynomial_p,
    shifted_chebyshev_polynomial_t,
    shifted_chebyshev_polynomial_u,
    shifted_chebyshev_polynomial_v,
    shifted_chebyshev_polynomial_w,
)
from novatorch.special._series import (
    erfcx,
    gammainc,
    gammaincc,
    i0,
    i0e,
    i1,
    i1e,
    in_float64,
    log_ndtr,
    polygamma,
    zeta,
)

__all__ = [
    "airy_ai",
    "bessel_j0",
    "bessel_j1",
    "bessel_y0",
    "bessel_y1",
    "chebyshev_polynomial_t",
    "chebyshev_polynomial_u",
    "chebyshev_polynomial_v",
    "chebyshev_polynomial_w",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "modified_bessel_k0",
    "modified_bessel_k1",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1",
    "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u",
    "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w",
    "sinc",
    "softmax",
    "spherical_bessel_j0",
    "xlog1py",
    "xlogy",
    "zeta",
]

psi, modified_bessel_i0, modified_bessel_i1 = digamma, i0, i1


def entr(input: Tensor) -> Tensor:
    """-x * log(x), which is 0 at 0 and -inf below it."""
    return (-xlogy(input, input)).masked_fill(input < 0, -math.inf)


@in_float64
def xlog1py(input: Tensor, other: Tensor) -> Tensor:
    """input * log1p(other), which is 0 where `input` is."""
    return input * other.masked_fill((input == 0) & ((other <= -1) | other.isinf()), 0).log1p()


def multigammaln(input: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function of dimension p."""
    if p < 1:
        raise RuntimeError(f"multigammaln: got p={p}; pass 1 or more")
    halves = _C.arange(p, device=input.device) / 2
    return (input[..., None] - halves.to(_C.result_type(input, 0.5))).lgamma().sum(-1) + p * (
        p - 1
    ) / 4 * math.log(math.pi)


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


_out.accept_out({globals()[name] for name in __all__})
_overrides.make_overridable(globals(), __all__)
