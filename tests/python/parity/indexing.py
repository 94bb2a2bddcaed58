import numpy as np

from parity import Case, distinct, given, integers, mask, positive

SHAPE = (6, 5, 4)
SUBSCRIPTS = {
    "integer": -2,
    "integers": (1, 2, 3),
    "slices": np.s_[1:, ::2, -3:99],
    "empty-slice": np.s_[:, 3:1],
    "axes": np.s_[None, ..., None],
    "ellipsis": np.s_[..., 1],
    "nothing": (),
    "true": True,
    "bools": np.s_[True, :, True],
    "bool-and-list": np.s_[:, True, [0, 1]],
    "list": np.s_[:, [-1], :],
    "lists": np.s_[[0, 2], :, [1, 3]],
    "adjacent-lists": np.s_[:, [[0], [2]], [1, 3]],
    "integer-and-list": np.s_[1, :, [0, 2]],
    "empty-list": np.s_[:, []],
    "bool-list": np.s_[..., [True, False, True, False]],
    "array": np.array([3, 0]),
    "numpy-integer": np.int64(2),
    "range": np.s_[range(2), range(2)],
}


def assigned(x, key, value):
    y = x.clone()
    y[key] = value
    return y


def added(x, key, value):
    y = x.clone()
    y[key] += value
    return y


def reading(key):
    return Case(lambda fw, x: x[key], SHAPE, twice=True)


def writing(key):
    return Case(lambda fw, x, y: (assigned(x, key, 2), assigned(x, key, y[key])), SHAPE, SHAPE)


def both_forms(name, call, *inputs, **options):
    def run(fw, x, *rest):
        return call(getattr(x, name), *rest), call(getattr(x.clone(), name + "_"), *rest)

    return Case(run, *inputs, **options)


def scatter_reduce(reduce, include_self):
    def call(method, index, source):
        return method(1, index, source, reduce, include_self=include_self)

    return both_forms(
        "scatter_reduce",
        call,
        positive((3, 4)),
        integers((3, 6), 0, 3),
        positive((3, 6)),
        skip="bfloat16",
    )


UNIQUE = given([[2, 0], [1, 3], [4, 2]], "int64")
CASES = {
    **{f"read-{name}": reading(key) for name, key in SUBSCRIPTS.items()},
    **{f"write-{name}": writing(key) for name, key in SUBSCRIPTS.items()},
    "read-tensor": Case(
        lambda fw, x, i: (x[i], x[:, i], x[i, i], x[i.int()]),
        SHAPE,
        integers((2, 7), -4, 4),
        twice=True,
    ),
    "read-0d-tensor": Case(lambda fw, x, i: (x[i], x[:i], x[i.cpu(), 1]), SHAPE, given(2, "int64")),
    "read-mask": Case(lambda fw, x, m: (x[m], x[x > 0]), SHAPE, mask((6, 5))),
    "read-inner-mask": Case(lambda fw, x, m: x[1:, m], SHAPE, mask((5,))),
    "write-mask": Case(lambda fw, x: assigned(x, x < 0, -7), SHAPE),
    "write-mask-values": Case(
        lambda fw, x, m, y: (assigned(x, m, y), added(x, m, y)), SHAPE, mask((6, 5)), (4,)
    ),
    "write-leading-ones": Case(lambda fw, x, y: assigned(x, 1, y), SHAPE, (1, 1, 5, 4)),
    "gather": Case(
        lambda fw, x, i: (x.gather(0, i), fw.gather(x, -1, i)),
        SHAPE,
        integers((6, 3, 2), 0, 4),
        twice=True,
    ),
    "index_select": Case(
        lambda fw, x, i: (x.index_select(-1, i), fw.index_select(x, 0, i)),
        SHAPE,
        integers((7,), 0, 4),
        twice=True,
    ),
    "take": Case(lambda fw, x, i: fw.take(x, i), SHAPE, integers((2, 3), -9, 99)),
    "take_along_dim": Case(
        lambda fw, x, i: x.take_along_dim(i, 1), SHAPE, integers((6, 2, 1), -5, 5)
    ),
    "scatter": both_forms(
        "scatter", lambda f, i, y: f(-1, i, y), (3, 5), UNIQUE, (3, 2), twice=True
    ),
    "scatter-value": both_forms("scatter", lambda f, i: f(1, i, value=7), (3, 5), UNIQUE),
    "scatter-nothing": Case(lambda fw, x, i: x.scatter(0, i, 1), (3, 5), given([], "int64")),
    "scatter_add": both_forms(
        "scatter_add", lambda f, i, y: f(-1, i, y), (3, 5), integers((3, 9), 0, 5), (3, 9)
    ),
    **{
        f"scatter_reduce-{reduce}-{own}": scatter_reduce(reduce, own)
        for reduce in ("sum", "mean", "amax", "amin", "prod")
        for own in (True, False)
    },
    "index_add": both_forms(
        "index_add", lambda f, i, y: f(1, i, y, alpha=2), (3, 5), integers((7,), 0, 5), (3, 7)
    ),
    "index_copy": both_forms(
        "index_copy", lambda f, i, y: f(1, i, y), (3, 5), given([4, 1], "int64"), (3, 2)
    ),
    "index_fill": both_forms(
        "index_fill", lambda f, i: f(1, i, -2), (3, 5), given([4, 1], "int64")
    ),
    "index_put": both_forms(
        "index_put",
        lambda f, i, y: f((i, i), y, accumulate=True),
        SHAPE,
        integers((9,), 0, 3),
        (9, 4),
    ),
    "masked_fill": both_forms(
        "masked_fill", lambda f, m: f(m, -3), SHAPE, mask((5, 1)), twice=True
    ),
    "masked_fill-tensor": both_forms(
        "masked_fill", lambda f, m, v: f(m, v), SHAPE, mask(SHAPE), ()
    ),
    "masked_scatter": both_forms(
        "masked_scatter", lambda f, m, y: f(m, y), (3, 4), mask((4,)), (2, 7)
    ),
    "masked_select": Case(lambda fw, x, m: x.masked_select(m), SHAPE, mask((5, 1))),
    "nonzero": Case(
        lambda fw, x: (x.nonzero(), fw.nonzero(x, as_tuple=True), fw.where(x > 3), x.argwhere()),
        distinct((3, 5)),
    ),
    "unravel_index": Case(lambda fw, i: fw.unravel_index(i, SHAPE), integers((2, 3), 0, 120)),
    "scatter-adding": both_forms(
        "scatter",
        lambda f, i: f(1, i, 2, reduce="add"),
        (3, 5),
        integers((3, 9), 0, 5),
        gradient=False,
    ),
    "scatter-multiplying": both_forms(
        "scatter",
        lambda f, i, y: f(1, i, y, reduce="multiply"),
        (3, 5),
        integers((3, 9), 0, 5),
        (3, 9),
        gradient=False,
    ),
    **{
        f"scatter_reduce-rows-{reduce}": Case(
            lambda fw, x, i, y, reduce=reduce: x.scatter_reduce(0, i.expand(4, 9), y, reduce),
            given([[1.0, np.nan, -np.inf] * 3, [2.0, 3, 4] * 3]),
            given([[0], [1], [1], [0]], "int64"),
            given([[5.0, 1, 2] * 3, [np.nan, 1, 9] * 3, [3.0, 7, 0.5] * 3, [-1.0, 2, np.inf] * 3]),
            skip="empty 0-d",
            gradient=False,
        )
        for reduce in ("amax", "amin", "prod")
    },
    **{
        f"rows-of-{width}": Case(
            lambda fw, x, y: (x[[4, -1, 0]], x[1:, 1:][[2, 0]], assigned(x, [3, -5], y)),
            (5, width),
            (width,),
            skip="empty 0-d",
        )
        for width in (2, 3, 4, 9)
    },
    "scatter_reduce-zeros": Case(
        lambda fw, x, i, y: x.scatter_reduce(0, i, y, "prod"),
        given([2.0, 0, 3, 4]),
        given([0, 0, 1, 2, 2, 2], "int64"),
        given([0.0, 3, 5, 0, 2, 0]),
        skip="empty 0-d",
    ),
    "read-list-of-tensors": Case(lambda fw, x: x[[fw.tensor(0), fw.tensor(1)]], SHAPE),
}
