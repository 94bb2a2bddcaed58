"""Fractional pooling, a linear layer with its loss, and gradients of convolutions."""

from parity import Case, distinct, integers, positive, uniform


def case(call, *inputs, **options):
    return Case(call, *inputs, skip="int64 bfloat16 empty 0-d", **options)


def fractional(fw, x, draws):
    draws, nn = draws.detach().contiguous(), fw.nn
    return (
        nn.FractionalMaxPool3d(2, (2, 3, 4), None, True, draws)(x),
        nn.FractionalMaxPool2d((3, 2), None, 0.5, True, draws[..., :2].contiguous())(x[:, :, 0]),
        nn.functional.fractional_max_pool2d(x[0, :, 0], 2, 3).shape,
    )


def with_indices(fw, x):
    F = fw.nn.functional
    return F.max_pool1d_with_indices(x, 2), F.adaptive_max_pool2d_with_indices(x, (2, 3))


def linear_loss(fw, x, matrix, bias, weight, target):
    options = None, fw.nn.LinearCrossEntropyOptions(batch_chunk_size=2)
    layer = fw.nn.LinearCrossEntropyLoss(3, 4, bias=True, weight=weight.detach(), ignore_index=1)
    state = {"linear.weight": matrix, "linear.bias": bias}
    # The reference is the plain form, since PyTorch's chunks have no second derivative.
    layer.options = options[fw.__name__ != "torch"]
    return (
        fw.func.functional_call(layer, state, (x, target)),
        fw.nn.functional.linear_cross_entropy(x, matrix, target, reduction="none"),
    )


def convolution_gradients(fw, x, weight, dy):
    grad = fw.nn.grad
    return grad.conv1d_input(x.shape, weight, dy, 2), grad.conv1d_weight(x, weight.shape, dy, 2)


CASES = {
    "fractional": case(fractional, distinct((1, 2, 4, 6, 7)), uniform((1, 2, 3), 0, 1)),
    "with_indices": case(with_indices, distinct((2, 4, 6))),
    "linear_cross_entropy": case(
        linear_loss, (5, 3), (4, 3), (4,), positive((4,)), integers((5,), 0, 4)
    ),
    "convolution_gradients": case(convolution_gradients, (2, 3, 8), (4, 3, 3), (2, 4, 3)),
}
