import math

from parity import Case, distinct, given, integers, mask, positive, uniform

SHAPE = (3, 37)
SPECIAL = given([0.0, -0.0, 1.0, -2.5, 0.5, 1.5, math.inf, -math.inf, math.nan])
WITHIN_ONE = uniform(SHAPE, -0.9, 0.9)
UNARY = {
    SHAPE: "neg abs sign sgn square floor ceil trunc round frac exp exp2 expm1 sin cos atan arctan "
    "sinh cosh tanh asinh erf erfc sigmoid relu logical_not",
    positive(SHAPE): "reciprocal sqrt rsqrt log log2 log10 log1p",
    WITHIN_ONE: "tan asin arcsin acos arccos atanh erfinv",
    uniform(SHAPE, 1.5, 4): "acosh",
    integers(SHAPE, -9, 9): "bitwise_not",
}
NO_IN_PLACE_GRADIENT = {"asinh", "acosh", "atanh"}  # in PyTorch
BINARY = {
    (SHAPE, (37,)): "add sub mul atan2 eq ne lt le gt ge logical_and logical_or logical_xor "
    "clamp_min clamp_max",
    (distinct((3, 7)), positive((3, 1))): "div true_divide remainder fmod",
    (positive(SHAPE), uniform((3, 1), 0, 2)): "pow",
    (integers(SHAPE, -9, 9), integers((37,), 1, 5)): "bitwise_and bitwise_or bitwise_xor "
    "bitwise_left_shift bitwise_right_shift floor_divide",
}


def three_forms(name, *inputs, **keywords):
    def call(fw, x, *rest):
        results = getattr(fw, name)(x, *rest, **keywords), getattr(x, name)(*rest, **keywords)
        if name in NO_IN_PLACE_GRADIENT or not (
            x.is_floating_point() or results[0].dtype == x.dtype
        ):
            return results
        return results, getattr(x.clone(), name + "_")(*rest, **keywords)

    return Case(call, *inputs, gradient=not name.startswith("logical"), tolerance=2)


def after(x, change):
    """A copy of x, after `change` has worked on it in place."""
    y = x.clone()
    change(y)
    return y


def augmented(fw, x, y):
    z = x.clone()
    z += y
    z *= 2
    z -= 1
    z /= y
    z **= 2
    return z


CASES = {
    **{name: three_forms(name, x) for x, names in UNARY.items() for name in names.split()},
    **{name: three_forms(name, *xs) for xs, names in BINARY.items() for name in names.split()},
    "add-alpha": three_forms("add", SHAPE, SHAPE, alpha=2),
    "add-alpha-bool": Case(
        lambda fw, x, y: [fw.add(x > 0, y > 0, alpha=a) for a in (0, 2)],
        SHAPE,
        SHAPE,
        gradient=False,
    ),
    "sub-alpha": three_forms("sub", SHAPE, SHAPE, alpha=0.5),
    "div-floor": three_forms("div", distinct((3, 7)), given([4.0]), rounding_mode="floor"),
    "div-trunc": three_forms("div", distinct((3, 7)), given([4.0]), rounding_mode="trunc"),
    "clamp": three_forms("clamp", SHAPE, min=-1, max=1),
    "clamp-one-bound": three_forms("clip", SHAPE, max=0),
    "clamp-tensors": three_forms("clamp", SHAPE, uniform((37,), -1, 0), positive((3, 1))),
    "lerp": three_forms("lerp", SHAPE, SHAPE, uniform((37,), 0, 1)),
    "lerp-number": three_forms("lerp", SHAPE, SHAPE, weight=0.25),
    "addcmul": three_forms("addcmul", SHAPE, SHAPE, (37,), value=2),
    "addcdiv": three_forms("addcdiv", SHAPE, SHAPE, positive((37,)), value=-0.5),
    "round-decimals": Case(lambda fw, x: x.round(decimals=1), given([0.12, -3.46, 25.0])),
    "extremes": Case(
        lambda fw, x, y: (fw.maximum(x, y), x.minimum(y), fw.max(x, y), x.min(y)),
        *(SHAPE, (37,)),
    ),
    "where": Case(
        lambda fw, x, y, m: (
            fw.where(m, x, y),
            x.where(m, 0.5),
            fw.where(m, 1, 0),
            fw.where(m, 2.0, x),
        ),
        *(SHAPE, (37,), mask((3, 1))),
    ),
    "arithmetic": Case(
        lambda fw, x, y: (x + y, x - y, x * y, x / y, -x, +x, abs(x), y**2, y**0.5, y**-1.0),
        *(SHAPE, positive((37,))),
    ),
    "reflected": Case(
        lambda fw, x: (
            1 + x,
            2.5 - x,
            3 * x,
            1 / x,
            2**x,
            True + x,
            fw.pow(2, x),
            fw.rsub(x, 1, alpha=2),
        ),
        positive(SHAPE),
    ),
    "augmented": Case(augmented, SHAPE, positive(SHAPE), tolerance=2),
    "signs": Case(
        lambda fw, x: (x // 4, x % 4, x % -4, 9 // (x + 30)), distinct((3, 7)), gradient=False
    ),
    "comparisons": Case(
        lambda fw, x: (x < 0, x <= 1, x > 0.5, x >= 2, x == 1, x != 1), distinct((9,))
    ),
    "bits": Case(
        lambda fw, x, m: (
            x & 3,
            x | 4,
            5 ^ x,
            x << 2,
            x >> 1,
            ~x,
            ~m,
            m & m,
            m ^ True,
            m + m,
            m * x,
        ),
        *(integers(SHAPE, -9, 9, "int32"), mask(SHAPE)),
    ),
    "promotion": Case(
        lambda fw, x, i, d: (
            x + i,
            i + 1.5,
            i / 2,
            x * d,
            i * d,
            x.half() + x,
            i.byte() + i.char(),
        ),
        *(SHAPE, integers(SHAPE, 0, 9, "int32"), given(2.0, "float64")),
        gradient=False,
    ),
    "special-values": Case(
        lambda fw, x: [
            getattr(fw, name)(x)
            for name in [
                "isnan",
                "isinf",
                "isfinite",
                "isposinf",
                "isneginf",
                "signbit",
                "round",
                "exp",
                "log",
                "sigmoid",
            ]
        ],
        SPECIAL,
        gradient=False,
    ),
    "nan_to_num": Case(
        lambda fw, x: (fw.nan_to_num(x), x.clone().nan_to_num_(1.0, posinf=5, neginf=-4)), SPECIAL
    ),
    "fill": Case(
        lambda fw, x, v: (x.clone().fill_(3), x.clone().zero_(), x.clone().fill_(v)), SHAPE, ()
    ),
    "copy": Case(lambda fw, x, y: after(x, lambda z: z[1:].copy_(y)), SHAPE, (37,)),
    "through-a-view": Case(
        lambda fw, x, y: after(x, lambda z: z.t()[2:5].mul_(y).add_(1)), SHAPE, (3,)
    ),
    "out": Case(
        lambda fw, x: (
            fw.add(x, 1, out=x.new_empty(0)),
            fw.exp(x, out=x.new_empty(x.shape).double()),
        ),
        SHAPE,
        gradient=False,
        skip="bfloat16",
    ),
    "isclose": Case(
        lambda fw, x: (
            fw.isclose(x, x * 1.25, rtol=0.1, atol=0.2),
            x.isclose(x, equal_nan=True),
            fw.allclose(x, x),
            fw.allclose(x[:3], x[:3] + 1e-9),
            fw.equal(x[:4], x[:4]),
            x.equal(x[:2]),
        ),
        SPECIAL,
    ),
    "neighbours": Case(
        lambda fw, x, y: [
            getattr(fw, name)(x, y)
            for name in ["logaddexp", "hypot", "copysign", "fmax", "fmin", "xlogy"]
        ],
        *(SHAPE, positive((37,))),
        tolerance=2,
    ),
    "formulas-of-mixed-dtypes": Case(
        lambda fw, x: (
            fw.xlogy(x, 3.3),
            fw.xlogy(3.3, x),
            x.copysign(-3.3),
            x.xlogy(x.sum().double()),
            x.copysign(x.detach().double()),
        ),
        positive(SHAPE),
    ),
    "atan2-at-the-origin": Case(
        lambda fw, y, x: y.atan2(x), given([0.0, 0, 1]), given([0.0, 2, 0]), skip="float64"
    ),
    "clamp-special": Case(
        lambda fw, x: x.clamp(x.view(-1, 1), x.view(-1, 1, 1)),
        SPECIAL,
        gradient=False,
        skip="empty",
    ),
    "hypot-special": Case(
        lambda fw, x: x.hypot(x.view(-1, 1)), SPECIAL, gradient=False, skip="empty"
    ),
    "xlogy-of-zero": Case(lambda fw, x: fw.xlogy(fw.zeros_like(x), x), SPECIAL, gradient=False),
    "unary-neighbours": Case(
        lambda fw, x: (fw.logit(x), x.logit(eps=0.2), fw.deg2rad(x), x.rad2deg(), fw.sinc(x)),
        uniform(SHAPE, 0.1, 0.9),
        skip="int64",
        tolerance=2,
    ),
    "gamma": Case(
        lambda fw, x: (x.lgamma(), fw.digamma(x), fw.special.gammaln(x + 90)),
        positive(SHAPE),
    ),
    "gamma-reflected": Case(
        lambda fw, x: (x.lgamma(), x.digamma()), given([-3.5, -0.75, 0.25, 1e-3]), skip="int64"
    ),
    "gamma-poles": Case(
        lambda fw, x: (x.lgamma(), x.digamma()),
        given([-2.0, -0.0, 0, 1, 2, math.inf]),
        gradient=False,
    ),
    "ldexp": Case(lambda fw, x, y: fw.ldexp(x, y), SHAPE, SHAPE, skip="int64 bfloat16"),
    "heaviside": Case(lambda fw, x, y: x.heaviside(y), distinct((9,)), (9,), gradient=False),
    "factor-first": Case(
        lambda fw, x, y: x.clone().add_(-2, y).addcmul_(3, y, y).addcdiv_(2, x, y),
        SHAPE,
        positive(SHAPE),
        tolerance=2,
    ),
}
