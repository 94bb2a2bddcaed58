from parity import Case, positive, uniform

ARGUMENTS = {  # name: the ways to call it after the first list, given another list
    "add": lambda y: [((y,), {"alpha": 2}), ((1.5,), {}), (([1, 2],), {})],
    "sub": lambda y: [((y,), {}), ((y,), {"alpha": -1})],
    "mul": lambda y: [((y,), {}), ((0.5,), {}), ((y[0][0, 0].detach(),), {})],
    "div": lambda y: [((y,), {}), (([2.0, 4.0],), {})],
    "maximum": lambda y: [((y,), {}), ((1.0,), {})],
    "minimum": lambda y: [((y,), {})],
    "lerp": lambda y: [((y, 0.25), {}), ((y, y), {})],
    "addcmul": lambda y: [((y, y), {"value": 2}), ((y, y), {}), ((y, y, [1.0, 2.0]), {})],
    "addcdiv": lambda y: [((y, y, -0.5), {})],
    **{name: lambda y: [((), {})] for name in ("neg", "sqrt", "reciprocal", "abs", "sign", "exp")},
}
INPUTS = [positive(shape) for shape in ((3, 5), (7,), (3, 5), (7,))]


def both_forms(name):
    def call(fw, *tensors):
        x, y, results = list(tensors[:2]), list(tensors[2:]), []
        for values, keywords in ARGUMENTS[name](y):
            copies = [item.detach().clone() for item in x]
            with fw.no_grad():
                getattr(fw, f"_foreach_{name}_")(copies, *values, **keywords)
            results += [copies, getattr(fw, f"_foreach_{name}")(x, *values, **keywords)]
        return results

    return Case(call, *INPUTS, skip="int64", tolerance=2)


def others(fw, *tensors):
    zeroed, copied = ([x.detach().clone() for x in tensors[:2]] for _ in range(2))
    with fw.no_grad():
        fw._foreach_zero_(zeroed)
        fw._foreach_copy_(copied, tensors[2:])
    return zeroed, copied, fw._foreach_norm(tensors), fw._foreach_clone(tensors)


def unary(fw, x):
    names = "acos asin atan ceil cos cosh erf erfc expm1 floor frac lgamma log log10 log1p log2"
    results = [fw._foreach_max([x])]
    for name in f"{names} round rsqrt sigmoid sin sinh tan tanh trunc".split():
        copies = [x.detach().clone()]
        with fw.no_grad():
            getattr(fw, f"_foreach_{name}_")(copies)
        results += [copies, getattr(fw, f"_foreach_{name}")([x])]
    return results


CASES = {
    **{name: both_forms(name) for name in ARGUMENTS},
    "unary": Case(unary, uniform((5,), 0.1, 0.9), skip="int64 bfloat16 empty", gradient=False),
    "others": Case(others, *INPUTS),
}
