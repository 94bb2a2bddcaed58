"""The classical orthogonal polynomials, by their recurrences in float64. They have no gradient."""

from __future__ import annotations

from collections.abc import Callable

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.special._series import in_float64


def _family(name: str, first: str, following: str) -> Callable[..., Tensor]:
    """The formulas give degree 1, and degree k + 1 from `last` and the one `before` it."""

    def polynomial(x: Tensor, n: Tensor) -> Tensor:
        x, degrees = x.detach(), n.long()
        if name.startswith("shifted"):
            x = 2 * x - 1
        before, last = _C.ones_like(x), _C.evaluate(first, "x", [x])
        result = (degrees == 0).double()
        for k in range(1, int(_C._all_samples(degrees).max()) + 1 if degrees.numel() else 0):
            result = last.where(degrees == k, result)
            before, last = last, _C.evaluate(following, "x k last before", [x, k, last, before])
        return result

    polynomial.__name__ = polynomial.__qualname__ = name
    polynomial.__doc__ = "The polynomial of degree n at x. A negative degree gives 0."
    return in_float64(polynomial)


_CHEBYSHEV = "2 * x * last - before"

chebyshev_polynomial_t = _family("chebyshev_polynomial_t", "x", _CHEBYSHEV)
chebyshev_polynomial_u = _family("chebyshev_polynomial_u", "2 * x", _CHEBYSHEV)
chebyshev_polynomial_v = _family("chebyshev_polynomial_v", "2 * x - 1", _CHEBYSHEV)
chebyshev_polynomial_w = _family("chebyshev_polynomial_w", "2 * x + 1", _CHEBYSHEV)
shifted_chebyshev_polynomial_t = _family("shifted_chebyshev_polynomial_t", "x", _CHEBYSHEV)
shifted_chebyshev_polynomial_u = _family("shifted_chebyshev_polynomial_u", "2 * x", _CHEBYSHEV)
shifted_chebyshev_polynomial_v = _family("shifted_chebyshev_polynomial_v", "2 * x - 1", _CHEBYSHEV)
shifted_chebyshev_polynomial_w = _family("shifted_chebyshev_polynomial_w", "2 * x + 1", _CHEBYSHEV)
hermite_polynomial_h = _family("hermite_polynomial_h", "2 * x", "2 * (x * last - k * before)")
hermite_polynomial_he = _family("hermite_polynomial_he", "x", "x * last - k * before")
laguerre_polynomial_l = _family(
    "laguerre_polynomial_l", "1 - x", "((2 * k + 1 - x) * last - k * before) / (k + 1)"
)
legendre_polynomial_p = _family(
    "legendre_polynomial_p", "x", "((2 * k + 1) * x * last - k * before) / (k + 1)"
)
