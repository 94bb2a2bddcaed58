"""L D L^T of symmetric matrices that may be indefinite, with Bunch and Kaufman's pivots.

The results are in the format of LAPACK's sytrf. They are computed on the host, with no gradient.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.linalg._checks import check_info, on_host

_LEAST_GROWTH = (1 + 17**0.5) / 8  # the threshold under which the values grow the least


class Factors(NamedTuple):
    LD: Tensor
    pivots: Tensor


class CheckedFactors(NamedTuple):
    LD: Tensor
    pivots: Tensor
    info: Tensor


def _transposed(a: Any, hermitian: bool) -> Any:
    return a.conj().T if hermitian else a.T


def _mirrored(a: Any, hermitian: bool) -> Any:
    return numpy.tril(a) + _transposed(numpy.tril(a, -1), hermitian)


def _choose_pivot(a: Any) -> tuple[int, int]:
    """The size of the next block of D, and the row to swap with the block's last."""
    column = abs(a[:, 0].real) + abs(a[:, 0].imag)
    if not column[0] < _LEAST_GROWTH * column[1:].max(initial=0):
        return 1, 0
    other = 1 + int(column[1:].argmax())
    row = abs(a[other].real) + abs(a[other].imag)
    largest = numpy.delete(row, other).max()
    if column[0] >= _LEAST_GROWTH * column[other] * (column[other] / largest):
        return 1, 0
    return 1 if row[other] >= _LEAST_GROWTH * largest else 2, other


def _factor(a: Any, pivots: Any, hermitian: bool) -> int:
    """Works in place, and returns the number of the first pivot that is zero, or 0."""
    a[:], start, info = _mirrored(a, hermitian), 0, 0
    while start < len(a):
        rest = a[start:, start:]
        size, other = _choose_pivot(rest)
        rest[[size - 1, other]] = rest[[other, size - 1]]
        rest[:, [size - 1, other]] = rest[:, [other, size - 1]]
        if rest[:size, :size].any():
            rest[size:, :size] = rest[size:, :size] @ numpy.linalg.inv(rest[:size, :size])
            rest[size:, size:] -= rest[size:, :size] @ rest[:size, size:]
        else:
            info = info or start + 1
        pivots[start : start + size] = (start + other + 1) * (1 if size == 1 else -1)
        start += size
    return info


def ldl_factor_ex(
    A: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> CheckedFactors:
    """`ldl_factor`, and for each matrix the number of its first pivot that is zero, or 0."""
    factors = on_host("linalg.ldl_factor", A).copy()
    pivots, info = (numpy.zeros(A.shape[:end], numpy.int32) for end in (-1, -2))
    for at in numpy.ndindex(info.shape):
        info[at] = _factor(factors[at], pivots[at], hermitian)
    found = CheckedFactors(
        *(_C.tensor(x, device=A.device) for x in (numpy.tril(factors), pivots, info))
    )
    if check_errors:
        check_info("ldl_factor", found.info, "singular; ldl_factor_ex factors it all the same")
    return found


def ldl_factor(A: Tensor, *, hermitian: bool = False) -> Factors:
    """L and D in one matrix, and the pivots, of the symmetric matrix with A's lower triangle."""
    return Factors(*ldl_factor_ex(A, hermitian=hermitian, check_errors=True)[:2])


def _substitute(factors: Any, pivots: Any, b: Any, hermitian: bool) -> None:
    steps, start = [], 0
    while start < len(b):
        end = start + (1 if pivots[start] > 0 else 2)
        steps.append((slice(start, end), [end - 1, abs(pivots[start]) - 1]))
        start = end
    for block, swapped in steps:
        b[swapped] = b[swapped[::-1]]
        b[block.stop :] -= factors[block.stop :, block] @ b[block]
        b[block] = numpy.linalg.solve(_mirrored(factors[block, block], hermitian), b[block])
    for block, swapped in reversed(steps):
        b[block] -= _transposed(factors[block.stop :, block], hermitian) @ b[block.stop :]
        b[swapped] = b[swapped[::-1]]


def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """X with A @ X == B, from `ldl_factor(A)`."""
    factors = on_host("linalg.ldl_solve", LD)
    if pivots.shape != LD.shape[:-1] or B.shape[-2:-1] != LD.shape[-1:] or B.dtype != LD.dtype:
        raise RuntimeError(
            f"linalg.ldl_solve: got pivots {list(pivots.shape)} and B of {B.dtype} "
            f"{list(B.shape)} for LD of {LD.dtype} {list(LD.shape)}; pass what ldl_factor gave, "
            "and a B with as many rows"
        )
    batch = numpy.broadcast_shapes(LD.shape[:-2], B.shape[:-2])
    factors = numpy.broadcast_to(factors, (*batch, *LD.shape[-2:]))
    swaps = pivots.expand(*batch, -1).numpy(force=True)
    solution = B.expand(*batch, -1, -1).numpy(force=True).copy()
    try:
        for at in numpy.ndindex(batch):
            _substitute(factors[at], swaps[at], solution[at], hermitian)
    except numpy.linalg.LinAlgError:
        raise RuntimeError("linalg.ldl_solve: the factors are those of a singular matrix") from None
    return B.new_tensor(solution)
