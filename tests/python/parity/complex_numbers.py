from parity import Case, given, positive

PAIRS = (3, 4, 2)
ON_THE_AXES = given([[0.0, 0], [0, 1], [2, 0]])
ON_THE_CUTS = given([[2.0, 0.0], [-2, 0.0], [2, -0.0], [-2, -0.0], [0.0, 2], [-0.0, -2]])
WITH_CUTS = "sqrt log log1p asin acos atan asinh acosh atanh"
FUNCTIONS = f"{WITH_CUTS} sin cos tan sinh cosh tanh exp2 expm1 log2 log10 rsqrt sigmoid sgn"


def case(call, *inputs, tolerance=1):
    """`call` gets each input whose last size is 2 as a complex tensor."""

    def run(fw, *tensors):
        pairs = [x.contiguous() for x in tensors]
        return call(fw, *(fw.view_as_complex(x) if x.shape[-1] == 2 else x for x in pairs))

    return Case(run, *inputs, skip="bfloat16 int64", tolerance=tolerance)


def rotary(fw, x, angles):
    turns = fw.polar(fw.ones_like(angles), angles)
    return fw.view_as_real(x * turns[None, :]).flatten(1)


def in_place(fw, x, y):
    z = x.clone()
    z *= y
    z += 1j
    return z


def solvers(fw, x):
    linalg, identity = fw.linalg, fw.eye(x.shape[-1], dtype=x.dtype, device=x.device)
    a, factor = x + 4 * identity, fw.linalg.cholesky(x @ x.mH + identity)
    return (
        (linalg.solve(a, x), linalg.solve(a, x, left=False), linalg.inv(a), linalg.matrix_exp(x)),
        (linalg.det(x), linalg.slogdet(x), linalg.solve_triangular(a, x, upper=True)),
        (factor, linalg.cholesky(x @ x.mH + identity, upper=True), fw.cholesky_solve(x, factor)),
    )


def factorisations(fw, x):
    """A vector's phase is free, so what is compared does not depend on it."""
    u, s, vh = fw.linalg.svd(x, full_matrices=False)
    square = x[..., :3, :3]
    values, vectors = fw.linalg.eigh(square + square.mH, "U")
    older = fw.svd(x)
    return (
        (
            s,
            u.abs(),
            u @ vh,
            older.U @ older.V.mH,
            values,
            (vectors * values[..., None, :].exp()) @ vectors.mH,
        ),
        (fw.linalg.eigvalsh(square + square.mH), fw.linalg.svdvals(x)),
        (fw.linalg.qr(x), fw.linalg.pinv(x), fw.linalg.matrix_norm(x, "nuc")),
        fw.linalg.lstsq(x, x.sin()).solution,
    )


def promotion(fw, x):
    x = x.detach()
    others = x.real.float(), x.real.double(), x.real.long(), x.cfloat(), x.cdouble(), 0.1 + 0.1j
    everything = [*others, *(y[0, 0] for y in others[:-1])]
    return [fw.result_type(a, b) for a in everything for b in everything], x + (0.1 + 0.1j)


def closeness(fw, x):
    inf, nan = float("inf"), float("nan")
    a, b = [1 + 1j, 1, inf, inf, 1, complex(0, nan)], [1.01 + 1j, 1 + 1j, inf, -inf, inf, nan]
    a, b = (fw.tensor(values, dtype=x.dtype, device=x.device) for values in (a, b))
    return x.isclose(x + 1e-2), a.isclose(b, rtol=0.1), a.isclose(b, equal_nan=True)


CASES = {
    "rotary": case(rotary, PAIRS, (4,)),
    "parts": case(lambda fw, x: (x.real, x.imag, fw.real(x), x.conj(), x.abs(), x.angle()), PAIRS),
    "angle-of-reals": case(lambda fw, x: x.angle(), given([-2.0, -0.0, 0.0, 3.0])),
    "on-the-axes": case(lambda fw, x: (x.angle(), x.bool(), x.detach().nonzero()), ON_THE_AXES),
    "powers-of-zero": case(lambda fw, x: x.detach() ** (1 + 1j), ON_THE_AXES),
    "real-exponent": case(lambda fw, x, y: x**y, PAIRS, given([1.5, 0.0])),
    "sums-of-reals": case(
        lambda fw, x: [f(x.detach(), 0, dtype=fw.complex64) for f in (fw.sum, fw.mean)], (3, 4)
    ),
    "from-parts": case(
        lambda fw, a, b: (fw.complex(a, b), fw.polar(a, b), a.real, a.conj()),
        positive((3, 4)),
        (4,),
    ),
    "arithmetic": case(
        lambda fw, x, y: (x + y, x - y, x * y, x / y, -x, x * x, x.exp(), x == y), PAIRS, (4, 2)
    ),
    "with-reals": case(
        lambda fw, x, r: (x * r, r + x, 2 * x, x / 3, r * 1j, (1j * r).exp()), PAIRS, (4,)
    ),
    "powers": case(lambda fw, x, y: (x**2, x**0.5, x**y, x.sqrt(), x.log()), PAIRS, (4, 2)),
    **{
        name: case(lambda fw, x, name=name: getattr(fw, name)(x), PAIRS)
        for name in FUNCTIONS.split()
    },
    "branch-cuts": case(
        lambda fw, x: [getattr(x.detach(), name)() for name in WITH_CUTS.split()], ON_THE_CUTS
    ),
    "constant-powers": case(lambda fw, x: [x**p for p in (-2, -1, 0, 1, 3, 1.5, 2j)], PAIRS),
    "scaled": case(
        lambda fw, x, y: (x.add(y, alpha=2j), x.sub(y, alpha=1j), x.lerp(y, 0.3), x.lerp(y, y)),
        *(PAIRS, (4, 2)),
    ),
    "logic": case(
        lambda fw, x: (x.logical_not(), x.logical_and(x.flip(0)), x.logical_xor(x.real)),
        ON_THE_AXES,
    ),
    "formulas": case(
        lambda fw, x, y: (
            x.addcmul(x, y, value=2),
            x.addcdiv(x, y),
            x.sinc(),
            x.detach().nan_to_num(),
        ),
        *(PAIRS, (4, 2)),
    ),
    "statistics": case(
        lambda fw, x: (x.var(1), x.std(), x.logsumexp(0), x.cov(), x.corrcoef(), fw.trapezoid(x)),
        PAIRS,
    ),
    "products": case(lambda fw, x: (x.prod(), x.prod(0), x.cumprod(1), x.cumsum(0)), (3, 7, 2)),
    "products-of-zeros": case(lambda fw, x: (x.prod(), x.cumprod(0)), ON_THE_AXES),
    "layers": case(
        lambda fw, x, b: (fw.nn.functional.linear(x, x, b), b.addmm(x, x.mH, beta=2), b.vdot(b)),
        *(PAIRS, (3, 2)),
    ),
    "solvers": case(solvers, (2, 4, 4, 2), tolerance=20),
    "factorisations-tall": case(factorisations, (2, 5, 3, 2), tolerance=20),
    "factorisations-wide": case(factorisations, (3, 4, 2), tolerance=20),
    "promotion": case(promotion, PAIRS),
    "isclose": case(closeness, PAIRS),
    "in-place": case(in_place, PAIRS, (4, 2)),
    "moving": case(
        lambda fw, x: (
            x.t().contiguous(),
            x[1:, [0, 2]],
            fw.cat([x, x]),
            fw.stack([x, x]),
            x.repeat(2, 1),
            x.flip(0),
        ),
        PAIRS,
    ),
    "expanding": case(
        lambda fw, x: (x.expand(2, 3, 4), x[None].view(1, 3, 1, 4), x.reshape(-1)[2:]), PAIRS
    ),
    "casts": case(
        lambda fw, x, r: (
            r.to(fw.complex64),
            x.float(),
            x.tolist(),
            x[0, 0].item(),
            fw.ones_like(x),
            x.new_zeros(2),
            fw.linspace(0, 1, 3, dtype=x.dtype, device=x.device),
        ),
        *(PAIRS, (4,)),
    ),
    "sums": case(lambda fw, x: (x.sum(), x.sum(-1, keepdim=True), x.mean(0)), PAIRS),
    "matmul": case(lambda fw, x, y: (x @ y, fw.einsum("ij,jk->ki", x, y)), PAIRS, (4, 5, 2)),
}
