"""torch.func."""

from parity import Case


def case(call, *inputs):
    return Case(call, *inputs, skip="int64 bfloat16 empty")


def mapping(fw, x, w):
    def pair(row, extra):
        return (row * extra["w"]).cumsum(0), row.sum()

    return fw.vmap(pair, (1, {"w": None}), (1, 0))(x, {"w": w}), fw.vmap(fw.vmap(fw.sin))(x)


def gradients_of_each_sample(fw, x, weight, bias):
    layer = fw.nn.Linear(4, 3)

    def loss(parameters, sample):
        return fw.func.functional_call(layer, parameters, (sample,)).tanh().sum()

    each = fw.func.vmap(fw.func.grad(loss), (None, 0))({"weight": weight, "bias": bias}, x)
    return each["weight"], each["bias"], type(layer.weight).__name__


def derivatives(fw, x, w):
    f = fw.func
    # The function also reaches x as a constant.
    slopes, (value, aux) = f.grad_and_value(lambda a, b: ((a * b * x).sum(), a + 1), (0, 1), True)(
        x, w
    )
    y, pull_back = f.vjp(lambda a: a.exp() @ w, x)
    jacobians = f.jacrev(lambda a, b: (a.sin() @ b, (b * b).sum()), (0, 1))(x, w)
    curvature = f.hessian(lambda b: (x @ b).sin().sum())(w)
    return slopes, value, aux, pull_back(y), jacobians[0], jacobians[1][1], curvature


CASES = {
    "vmap": case(mapping, (3, 4), (3,)),
    "functional_call": case(gradients_of_each_sample, (2, 4), (3, 4), (3,)),
    "derivatives": case(derivatives, (2, 3), (3,)),
}
