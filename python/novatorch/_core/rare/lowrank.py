"""Approximate singular value decompositions, by the random projections of Halko et al. (2011)."""

from __future__ import annotations

from novatorch import _C, linalg
from novatorch._core._tensor import Tensor

__all__ = ["pca_lowrank", "svd_lowrank"]


def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V of rank q, with A - M close to U @ diag(S) @ V.mH.

    Each of the `niter` power iterations makes the leading singular values stand out more.
    """
    matrix = A if M is None else A - M
    is_wide = matrix.shape[-2] < matrix.shape[-1]
    tall = matrix.mH if is_wide else matrix
    probes = _C.randn(tall.shape[-1], 6 if q is None else q, dtype=A.dtype, device=A.device)
    basis = linalg.qr(tall @ probes).Q
    for _ in range(2 if niter is None else niter):
        basis = linalg.qr(tall @ linalg.qr(tall.mH @ basis).Q).Q
    left, values, right = linalg.svd(basis.mH @ tall, full_matrices=False)
    return (right.mH, values, basis @ left) if is_wide else (basis @ left, values, right.mH)


def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of samples in rows. The columns of V are the principal directions."""
    most = min(A.shape[-2:])
    if q is not None and not 0 <= q <= most:
        raise ValueError(f"pca_lowrank: got q={q} for A {list(A.shape)}; pass 0 to {most}")
    mean = A.mean(-2, keepdim=True) if center else None
    return svd_lowrank(A, min(6, most) if q is None else q, niter, mean)
