from parity import Case, distinct, given, integers, mask, positive, uniform

SHAPE = (3, 5, 4)


def along_dims(name, x=SHAPE, **options):
    def call(fw, x):
        function, method = getattr(fw, name), getattr(x, name)
        return method(-1), function(x, dim=0, keepdim=True), function(x, axis=0, keepdims=False)

    return Case(call, x, **options)


def whole(name, x=SHAPE):
    return Case(lambda fw, x: (getattr(fw, name)(x), getattr(x, name)()), x)


def along_several(name):
    return Case(lambda fw, x: getattr(x, name)((0, 2)), distinct(SHAPE), tolerance=2)


def masked(fw, x, keep):
    keep[0, 0] = keep[1, 1] = True
    m, dims = fw.masked, (0, 1)
    spreads = m.var(x, dims, False, mask=keep), m.std(x, dims, keepdim=True, mask=keep), m.var(x, 1)
    return m.sum(x, 1, mask=keep), m.mean(x, dims, keepdim=True, mask=keep), spreads


def differences(fw, x, gaps):
    places = gaps.cumsum(0)
    uneven = [fw.gradient(x, spacing=[places], dim=1, edge_order=order) for order in (1, 2)]
    return fw.gradient(x), fw.gradient(x, spacing=[0.5, 2], dim=(2, 0), edge_order=2), uneven


RANKING = ["amax", "amin", "max", "min", "argmax", "argmin", "median"]
SMOOTH = ["sum", "mean", "var", "std", "any", "all", "nansum", "nanmean"]
CASES = {
    "masked": Case(masked, SHAPE, mask((3, 5, 1)), skip="int64 empty 0-d"),
    "gradient": Case(differences, SHAPE, positive((5,)), skip="int64 bfloat16", tolerance=3),
    **{name: along_dims(name) for name in [*SMOOTH, "logsumexp"]},
    **{name: along_dims(name, distinct(SHAPE)) for name in RANKING},
    **{f"{name}-whole": whole(name) for name in SMOOTH},
    **{f"{name}-whole": whole(name, distinct(SHAPE)) for name in RANKING},
    **{
        f"{name}-several": along_several(name)
        for name in ["sum", "mean", "amax", "var", "logsumexp"]
    },
    "prod": along_dims("prod", uniform(SHAPE, 0.5, 1.5)),
    "prod-zeros": Case(
        lambda fw, x: (x.prod(1), x.prod()), given([[2.0, 0, 3], [0, 0, 1], [1, 2, 3]])
    ),
    "ties": Case(lambda fw, x: (x.amax(1), x.max(), x.argmax(1)), given([[1.0, 3, 3], [2, 2, 2]])),
    "median-ties": Case(lambda fw, x: (x.median(), x.nanmedian()), given([[1.0, 3, 3], [2, 2, 2]])),
    "dtype": Case(
        lambda fw, x, m: (x.sum(dtype=fw.float64), m.sum(0), m.any(1), m.all(), m.cumsum(0)),
        *(SHAPE, mask(SHAPE)),
    ),
    "corrections": Case(
        lambda fw, x: (
            x.var(1, unbiased=False),
            x.std(False),
            x.var(2, correction=2),
            x.var(0, False, True),
        ),
        SHAPE,
    ),
    "var_mean": Case(
        lambda fw, x: (fw.var_mean(x, dim=-1, keepdim=True), fw.std_mean(x, False)), SHAPE
    ),
    "aminmax": Case(
        lambda fw, x: (fw.aminmax(x), x.aminmax(dim=1, keepdim=True).max), SHAPE, gradient=False
    ),
    "norm": Case(
        lambda fw, x: (x.norm(), fw.norm(x, 1), x.norm(dim=-1, keepdim=True), x.norm(p=3, dim=0)),
        SHAPE,
    ),
    "norm-others": Case(
        lambda fw, x: (x.norm(float("inf"), 1), x.norm(0), x.norm("fro", (0, 1))), distinct(SHAPE)
    ),
    "norm-nuclear": Case(
        lambda fw, x: (fw.norm(x.sum(1), "nuc"), x.norm("nuc", (2, 0), keepdim=True)),
        (3, 2, 4),
        skip="bfloat16",
    ),
    "norm-of-zeros": Case(lambda fw, x: x.norm(dim=1), given([[0.0, 0], [3, 4]]), skip="float64"),
    "cumsum": Case(lambda fw, x: (x.cumsum(0), fw.cumsum(x, dim=-1)), SHAPE),
    "cumprod": Case(lambda fw, x: (x.cumprod(0), fw.cumprod(x, -1)), positive(SHAPE)),
    "cumprod-zeros": Case(lambda fw, x: x.cumprod(1), given([[2.0, 0, 3, 0], [0, 1, 2, 3]])),
    "scans-of-many-short-rows": Case(
        lambda fw, x: [(x.cumsum(d), x.cumprod(d), x.logcumsumexp(d)) for d in (1, 2)],
        (131, 3, 4),
        skip="bfloat16 int64",
    ),
    "cummax-ties": Case(
        lambda fw, x: [(x.cummax(d), x.cummin(d)) for d in range(3)], integers((131, 3, 4), 0, 5)
    ),
    "cummax": Case(lambda fw, x: (x.cummax(-1), fw.cummin(x, 0)), distinct(SHAPE)),
    "diff": Case(lambda fw, x: (x.diff(), fw.diff(x, 2, 1), x.diff(dim=0, prepend=x)), SHAPE),
    "sort": Case(
        lambda fw, x: (x.sort(), fw.sort(x, 0, descending=True).values, x.argsort(dim=-1)),
        distinct(SHAPE),
    ),
    "sort-stable": Case(
        lambda fw, x: (x.sort(stable=True), fw.argsort(x, stable=True, descending=True)),
        integers((2, 50), 0, 4),
    ),
    "topk": Case(
        lambda fw, x: (x.topk(1), fw.topk(x, k=2, dim=1, largest=False).indices), distinct(SHAPE)
    ),
    "kthvalue": Case(lambda fw, x: (x.kthvalue(2), fw.kthvalue(x, 1, 0, True)), distinct(SHAPE)),
    "quantile": Case(
        lambda fw, x: (x.quantile(0.3), fw.quantile(x, x.new_tensor([0, 0.6, 1]), 1, keepdim=True)),
        distinct(SHAPE),
    ),
    "count_nonzero": Case(lambda fw, x: (x.count_nonzero(), fw.count_nonzero(x, 0)), mask(SHAPE)),
    "unique": Case(
        lambda fw, x: (x.unique(), fw.unique(x, return_inverse=True, return_counts=True)),
        integers(SHAPE, -3, 9),
    ),
    "unique-rows": Case(
        lambda fw, x: fw.unique(x, return_inverse=True, return_counts=True, dim=0),
        integers((9, 2), 0, 2),
    ),
    "unique_consecutive": Case(
        lambda fw, x: fw.unique_consecutive(x, return_inverse=True, return_counts=True),
        integers((20,), 0, 2),
    ),
    "bincount": Case(
        lambda fw, x, w: (fw.bincount(x), x.bincount(minlength=12), fw.bincount(x, w)),
        *(integers((20,), 0, 7), (20,)),
        gradient=False,
    ),
    "histc-edges": Case(
        lambda fw, x: (x.histc(10, 0, 1), x.histc(1, 0.7, 0.8)),
        given([tenths / 10 for tenths in range(11)]),
        gradient=False,
        skip="bfloat16",
    ),
    "histc-of-one-large-value": Case(
        lambda fw, x: x.histc(4), given([1e10, 1e10]), gradient=False, skip="bfloat16"
    ),
    "histc": Case(
        lambda fw, x: (x.histc(4), fw.histc(x, 5, -1, 1)), SHAPE, gradient=False, skip="bfloat16"
    ),
    "bucketize": Case(
        lambda fw, x, edges: (
            fw.bucketize(x, edges),
            fw.bucketize(x, edges, right=True, out_int32=True),
        ),
        *(distinct(SHAPE), given([-3.0, 0, 0, 4.5, 9, 20])),
    ),
    "searchsorted": Case(
        lambda fw, x, y: (
            fw.searchsorted(x.cumsum(1), y),
            fw.searchsorted(x[0].cumsum(0), 2, side="right"),
            fw.searchsorted(x, y, sorter=x.argsort()),
        ),
        *(integers((3, 9), 0, 3), integers((3, 5), -1, 12)),
    ),
    "isin": Case(lambda fw, x, y: fw.isin(x, y), integers(SHAPE, 0, 9), integers((4,), 0, 9)),
    "softmax": Case(
        lambda fw, x: (
            x.softmax(-1),
            fw.softmax(x, 0),
            fw.log_softmax(x, dim=-1),
            x.log_softmax(0),
        ),
        SHAPE,
    ),
    "softmax-dtype": Case(lambda fw, x: x.softmax(1, dtype=fw.float64), SHAPE),
    "logcumsumexp": Case(
        lambda fw, x: (x.logcumsumexp(-1), fw.logcumsumexp(x * 50, 0)),
        SHAPE,
        skip="bfloat16",
        tolerance=4,
    ),
    "mode": Case(lambda fw, x: (x.mode(), fw.mode(x, 1, True).values), integers(SHAPE, 0, 3)),
    # PyTorch's area under integers is a float, unless there are none. Ours always is.
    "trapezoid-bytes": Case(
        lambda fw, y: fw.trapezoid(y), given([200, 200, 10], "uint8"), gradient=False, skip="empty"
    ),
    "trapezoid": Case(
        lambda fw, y, x: (
            fw.trapezoid(y),
            fw.trapezoid(y, x, dim=1),
            fw.trapz(y, y * 2, dim=0),
            fw.trapezoid(y, dx=0.5),
        ),
        SHAPE,
        (5,),
        skip="empty",
        tolerance=2,
    ),
    "cov": Case(
        lambda fw, x: (x.cov(), fw.cov(x[0], correction=0), fw.corrcoef(x)), (3, 9), skip="empty"
    ),
    "renorm": Case(lambda fw, x: x.renorm(2, 1, 3.2), SHAPE, skip="float64 bfloat16"),
}
