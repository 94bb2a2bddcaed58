import math

from parity import Case, given, positive, uniform

SHAPE = (3, 4)
WIDE = given([-40, -17.9, -3, -0.5, 1e-3, 0.7, 7.9, 8.1, 18.1, 60])
EDGES = given([0, -1, -2.5, 1, math.inf, math.nan], "float64")
SOME = {"skip": "int64 bfloat16", "tolerance": 5}


def each(names):
    return lambda fw, *x: [getattr(fw.special, name)(*x) for name in names.split()]


def tails(fw, x):
    return fw.special.log_ndtr(x * 30), fw.special.erfcx(x.abs() * 99)


def windows(fw):
    own = {
        "exponential": {"tau": 2.5},
        "gaussian": {"std": 1.7},
        "general_cosine": {"a": [0.4, 0.3, 0.2]},
        "general_hamming": {"alpha": 0.7},
        "kaiser": {"beta": 5.0},
    }
    return [
        getattr(fw.signal.windows, name)(length, sym=sym, **own.get(name, {}))
        for name in sorted(fw.signal.windows.__all__)
        for length in (0, 1, 4, 7)
        for sym in (True, False)
    ], fw.signal.windows.exponential(5, center=1, sym=False, dtype=fw.float64)


def polynomials(fw, x):
    degrees = fw.arange(-1, 8, device=x.device)
    names = sorted(name for name in fw.special.__all__ if "_polynomial_" in name)
    return [
        getattr(fw.special, name)(x.unsqueeze(-1), degrees) for name in names
    ], fw.special.hermite_polynomial_h(x, 3)


CASES = {
    # PyTorch's are off by up to 1e-6 in float64, so test_numerics.py has the exact values.
    "bessel-waves": Case(
        each("bessel_j0 bessel_j1 bessel_y0 bessel_y1"), WIDE, skip="float64 bfloat16", tolerance=5
    ),
    "bessel-decaying": Case(
        each(
            "modified_bessel_k0 modified_bessel_k1 "
            "scaled_modified_bessel_k0 scaled_modified_bessel_k1"
        ),
        given([-1, 0, 1e-3, 0.7, 1.9, 2.1, 8, 60]),
        skip="bfloat16",
        tolerance=5,
    ),
    "airy": Case(
        each("airy_ai spherical_bessel_j0"), given([-20, -7.1, -7, -2, 0, 1, 2, 2.2, 9]), **SOME
    ),
    "polynomials": Case(polynomials, SHAPE, **SOME),
    "bessel": Case(each("i0e i1e"), WIDE, **SOME),
    "bessel-unscaled": Case(each("i0 i1"), SHAPE, **SOME),
    "normal-tails": Case(each("log_ndtr erfcx"), SHAPE, **SOME),
    "normal-tails-far": Case(tails, WIDE, gradient=False, **SOME),
    "entropy": Case(each("entr psi"), positive(SHAPE), **SOME),
    "xlog1py": Case(each("xlog1py"), SHAPE, positive((4,)), **SOME),
    "zeta": Case(
        lambda fw, s, q: fw.special.zeta(s.detach() + 1, q), *[positive(SHAPE)] * 2, **SOME
    ),
    "polygamma": Case(
        lambda fw, x: [fw.special.polygamma(n, x) for n in (2, 3)],
        given([-3.4, -0.3, 0.4, 2, 30]),
        **SOME,
    ),
    "multigammaln": Case(lambda fw, x: fw.special.multigammaln(x + 1, 3), positive(SHAPE), **SOME),
    "incomplete-gamma": Case(
        lambda fw, a, x: each("gammainc gammaincc")(fw, a.detach(), x),
        uniform(SHAPE, 0.1, 15),
        uniform((4,), 0.1, 20),
        **SOME,
    ),
    "edges": Case(
        lambda fw, x: [
            each("entr log_ndtr erfcx i0e")(fw, x),
            each("xlog1py gammainc gammaincc")(fw, x[:5, None], x[:5]),
            fw.special.zeta(x[:4, None] + 2, x[:4]),
        ],
        EDGES,
        skip="int64 bfloat16 empty 0-d",
    ),
    "top-level": Case(
        lambda fw, a, x: [
            fw.i0(x),
            fw.igamma(a.detach(), x),
            fw.igammac(a.detach(), x),
            fw.mvlgamma(x, 1),
            fw.polygamma(2, x),
        ],
        *[positive(SHAPE)] * 2,
        **SOME,
    ),
    "windows": Case(windows),
}
