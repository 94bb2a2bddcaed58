import math

from parity import Case

SQUARE, TALL, WIDE = (2, 5, 5), (2, 6, 4), (3, 7)


def case(call, *inputs):
    return Case(call, *inputs, skip="bfloat16 int64", tolerance=20)


def identity(fw, x):
    return fw.eye(x.shape[-1], dtype=x.dtype, device=x.device)


def regular(fw, x):
    return x + 4 * identity(fw, x)


def definite(fw, x):
    return x @ x.mT + identity(fw, x)


def eigh(fw, x):
    """Eigenvectors have no fixed sign, so their squares are compared."""
    values, vectors = fw.linalg.eigh(x + x.mT)
    return values, vectors.square(), fw.linalg.eigh(x, UPLO="U").eigenvalues, fw.linalg.eigvalsh(x)


def least_squares(fw, x):
    full = fw.linalg.lstsq(x.detach(), x.detach().cos(), driver="gelsd")
    return fw.linalg.lstsq(x, x.sin()).solution, fw.linalg.lstsq(x, x[..., 0].exp())[0], full


def svd(fw, x):
    u, s, vh = fw.linalg.svd(x, full_matrices=False)
    full = fw.linalg.svd(x.detach())
    return u.square(), s, u @ vh, full.U @ full.U.mT, full.Vh.mT @ full.Vh, fw.linalg.svdvals(x)


def triangular(fw, a, b):
    solve, a = fw.linalg.solve_triangular, regular(fw, a)
    return (
        solve(a, b, upper=True),
        solve(a, b, upper=False, unitriangular=True),
        solve(a, b.mT, upper=True, left=False),
    )


def rank_deficient(fw, x):
    low = x[:, :2] @ x[:2].detach()
    return fw.linalg.pinv(low.detach(), rtol=1e-5), fw.linalg.matrix_rank(low, rtol=1e-5)


def lu(fw, x):
    factors, pivots = fw.linalg.lu_factor(x)
    return (
        fw.linalg.lu(x),
        factors,
        pivots,
        fw.lu_unpack(factors, pivots),
        fw.lu(x.detach(), get_infos=True),
    )


def lu_solve(fw, a, b):
    factors = fw.linalg.lu_factor(regular(fw, a).flip(-1))
    return (
        fw.lu_solve(b.detach(), factors[0].detach(), factors[1]),
        [fw.linalg.lu_solve(*factors, b, adjoint=adjoint) for adjoint in (False, True)],
        fw.linalg.lu_solve(*factors, b.mT, left=False),
    )


def with_status(fw, a, b):
    return (
        fw.linalg.inv_ex(regular(fw, a)),
        fw.linalg.solve_ex(regular(fw, a), b),
        fw.linalg.solve_ex(regular(fw, a), b[:, 0]),
        fw.linalg.cholesky_ex(definite(fw, a), upper=True),
        [f(a.detach().triu(1)).info for f in (fw.linalg.inv_ex, fw.linalg.cholesky_ex)],
    )


def eig(fw, x):
    """The eigenvalues have no fixed order and the vectors no fixed phase, so each is summed."""
    values, vectors = fw.linalg.eig(x)
    weighted = vectors.abs().square() * values.abs().unsqueeze(-2)
    return (
        values.exp().sum(-1),
        weighted.sum(-1),
        fw.linalg.eigvals(x).abs().sum(-1),
        fw.linalg.eigvals(x.detach()).real.sort()[0],
    )


def ldl(fw, a, b):
    factors = fw.linalg.ldl_factor(a.detach())
    return (
        factors,
        fw.linalg.ldl_solve(*factors, b.detach()),
        fw.linalg.ldl_factor_ex(a.detach() * 0).info,
    )


def reflections(fw, x):
    compact, tau = fw.geqrf(x.detach())
    return (
        (compact, tau),
        fw.linalg.householder_product(x, tau),
        fw.ormqr(compact, tau, x, transpose=True),
        fw.ormqr(compact, tau, x.mT, left=False),
    )


def tolerances(fw, x):
    limits = x.new_tensor([0.1, 1.5])
    return (
        fw.linalg.pinv(x.detach(), atol=limits),
        fw.linalg.matrix_rank(x, atol=limits, rtol=limits / 3),
        fw.linalg.matrix_rank(x, 1.0),
    )


def of_tensors(fw, a, b):
    blocks = regular(fw, a).reshape(2, 3, 6)
    return fw.linalg.tensorinv(blocks), fw.linalg.tensorsolve(blocks.permute(2, 0, 1), b, dims=(0,))


def older_solvers(fw, a, b):
    return (
        fw.triangular_solve(b, regular(fw, a), transpose=True).solution,
        fw.cholesky_inverse(fw.linalg.cholesky(definite(fw, a))),
        fw.chain_matmul(b.T, b, b.T),
        fw.svd(a.detach(), compute_uv=False),
    )


def transformed(fw, x):
    def results(a):
        return (
            *fw.linalg.lu(a)[1:],
            fw.linalg.inv_ex(regular(fw, a)).inverse,
            fw.linalg.solve(regular(fw, a), a),
            fw.linalg.cholesky(definite(fw, a)),
            fw.linalg.eigvals(a).abs().sum(-1),
            fw.linalg.eig(a).eigenvectors.abs().sum(-1),
            fw.linalg.eigvalsh(a + a.mT),
            fw.linalg.svdvals(a),
            fw.linalg.matrix_exp(a),
        )

    x = x.detach()
    return fw.vmap(results)(x), fw.func.jvp(results, (x,), (x.cos(),))[1]


CASES = {
    "transformed": Case(transformed, SQUARE, skip="bfloat16 int64 empty 0-d", tolerance=20),
    **{f"lu-{shape}": case(lu, shape) for shape in (SQUARE, TALL, WIDE)},
    "lu_solve": case(lu_solve, SQUARE, (5, 3)),
    "with-status": case(with_status, SQUARE, (5, 3)),
    "eig": case(eig, SQUARE),
    "ldl": case(ldl, (4, 7, 7), (7, 3)),
    "reflections": case(reflections, TALL),
    "tolerances": Case(tolerances, TALL, skip="bfloat16 int64 empty", tolerance=20),
    "of-tensors": Case(of_tensors, (6, 6), (2, 3), skip="bfloat16 int64 empty", tolerance=20),
    "vander": Case(
        lambda fw, x: (fw.linalg.vander(x, N=4), fw.vander(x.detach()[0])), (2, 3), skip="bfloat16"
    ),
    "older-solvers": case(older_solvers, SQUARE, (5, 3)),
    "vector_norm": case(
        lambda fw, x: (
            fw.linalg.vector_norm(x),
            fw.linalg.vector_norm(x, 1, dim=(0, 2), keepdim=True),
        ),
        TALL,
    ),
    "norm": case(
        lambda fw, x: (
            fw.linalg.norm(x),
            fw.linalg.norm(x, dim=-1, keepdim=True),
            fw.linalg.norm(x, 1, axis=0),
        ),
        TALL,
    ),
    "matrix-norms": case(
        lambda fw, x: [
            fw.linalg.norm(x, order, (2, 0), True)
            for order in ("fro", "nuc", 1, -1, 2, -2, math.inf)
        ],
        (3, 2, 4),
    ),
    "largest-matrix-norms": case(
        lambda fw, x: [fw.linalg.norm(x.detach(), order) for order in (1, 2, math.inf)], (3, 4)
    ),
    "matrix_rank-hermitian": case(
        lambda fw, x: fw.linalg.matrix_rank(x.triu(1) + 1, rtol=1e-5, hermitian=True), (4, 4)
    ),
    "vecdot": case(
        lambda fw, x, y: (fw.linalg.vecdot(x, y), fw.linalg.cross(x, y)), (4, 3), (4, 3)
    ),
    "cholesky": case(
        lambda fw, x: (
            fw.linalg.cholesky(definite(fw, x)),
            fw.linalg.cholesky(definite(fw, x), upper=True),
        ),
        SQUARE,
    ),
    "eigh": case(eigh, SQUARE),
    "eigh-larger": case(lambda fw, x: fw.linalg.eigvalsh(x + x.mT), (128, 128)),
    **{f"qr-{shape}": case(lambda fw, x: fw.linalg.qr(x), shape) for shape in (SQUARE, TALL, WIDE)},
    "qr-modes": case(
        lambda fw, x: (fw.linalg.qr(x.detach(), "complete"), fw.linalg.qr(x.detach(), mode="r").R),
        TALL,
    ),
    "lstsq": case(least_squares, TALL),
    "cond": Case(  # of an empty batch, PyTorch's result alone has no gradient
        lambda fw, x: [fw.linalg.cond(x), fw.linalg.cond(x, -2), fw.linalg.cond(x.detach(), 1)],
        SQUARE,
        skip="bfloat16 int64 empty",
        tolerance=20,
    ),
    "multi_dot": case(lambda fw, x: fw.linalg.multi_dot([x[0], x.T, x]), (3, 4)),
    **{f"svd-{shape}": case(svd, shape) for shape in (SQUARE, TALL, WIDE)},
    **{f"pinv-{shape}": case(lambda fw, x: fw.linalg.pinv(x), shape) for shape in (TALL, WIDE)},
    "rank-deficient": case(rank_deficient, (5, 5)),
    "solve": case(
        lambda fw, a, b: (
            fw.linalg.solve(regular(fw, a), b),
            fw.linalg.solve(regular(fw, a), b[:, 0]),
        ),
        SQUARE,
        (5, 3),
    ),
    "solve_triangular": case(triangular, SQUARE, (5, 3)),
    "inv": case(lambda fw, x: (fw.linalg.inv(regular(fw, x)), regular(fw, x).inverse()), SQUARE),
    "det": case(
        lambda fw, x: (fw.linalg.det(x), fw.linalg.slogdet(x).logabsdet, x.detach().slogdet()),
        SQUARE,
    ),
    "matrix_power": case(
        lambda fw, x: [fw.linalg.matrix_power(regular(fw, x), n) + x for n in (0, 3, -2)], SQUARE
    ),
    "matrix_exp": case(lambda fw, x: (fw.linalg.matrix_exp(x), (x / 99).matrix_exp()), SQUARE),
    "older-names": case(
        lambda fw, x, b: (
            definite(fw, x).logdet(),
            x.pinverse(),
            fw.svd(x).V.square(),
            fw.cholesky_solve(b, fw.linalg.cholesky(definite(fw, x))),
        ),
        *(SQUARE, (5, 3)),
    ),
}
