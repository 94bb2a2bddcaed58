"""`compile` makes the expression after a convolution its epilogue, and the results stay eager's."""

import pytest
from numpy.testing import assert_allclose

import novatorch as nt
from novatorch.nn import functional as F
from plans import forced, having, is_emulated, steps  # noqa: F401

pytestmark = pytest.mark.usefixtures("forced")

# The input's shape, the weight's and the options. On Hopper, five of them run on its own kernel.
LAYERS = {
    "plain": ((3, 24, 7, 9), (40, 24, 3, 3), {"padding": 1}),
    "transposed": ((2, 16, 5, 6), (16, 24, 3, 3), {"stride": 2, "output_padding": 1}),
    "large": ((70, 64, 17, 16), (136, 64, 3, 3), {"padding": 1}),
    "large strided": ((40, 32, 33, 30), (256, 32, 1, 1), {"stride": 2}),
    "large transposed": ((50, 64, 16, 15), (64, 128, 4, 4), {"stride": 2, "output_padding": 0}),
    "thin": ((3, 3, 9, 11), (16, 3, 3, 3), {}),
    "depthwise": ((2, 16, 9, 8), (16, 1, 3, 3), {"groups": 16}),
    "odd groups": ((2, 6, 5, 7), (10, 3, 2, 3), {"groups": 2}),
}


def sample(shape, dtype, device):
    """Small integers, whose sums are the same in any order."""
    x = nt.randint(-2, 3, shape).to(device, dtype)
    return x.contiguous(memory_format=nt.channels_last) if x.ndim == 4 else x


def assert_same(got, want):
    for a, b in zip(got, want, strict=True):
        assert_allclose(*(x.detach().float().cpu().numpy() for x in (a, b)), rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize("dtype", [nt.bfloat16, nt.float32], ids=str)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_scale_a_residual_and_an_activation(layer, dtype, device):
    if "large" in layer and (device == "cpu" or is_emulated(device)):
        pytest.skip("it is there for the tiles of a real GPU")
    x_shape, weight_shape, options = LAYERS[layer]
    convolve = F.conv_transpose2d if "output_padding" in options else F.conv2d
    x, weight = sample(x_shape, dtype, device), sample(weight_shape, dtype, device)
    shape = convolve(x, weight, **options).shape
    bias, skip = sample(shape[1:2], dtype, device), sample(shape, dtype, device)
    scale = sample((shape[0], shape[1], 1, 1), nt.float32, device)

    def block():
        y = convolve(x, weight, bias, **options)
        return y, F.silu(y * scale + skip)

    assert_same(nt.compile(block)(), block())
    if device == "cuda" or dtype == nt.float32:  # the CPU convolves in float32, between two casts
        assert len(having("convolution", "epilogue")) == 1
        assert not steps("pointwise")


def test_the_input_gradient_takes_in_that_of_the_activation(device):
    x = sample((2, 16, 6, 5), nt.float32, device).requires_grad_()
    weight = sample((16, 16, 3, 3), nt.float32, device).requires_grad_()

    def gradients():
        y = F.conv2d(x.relu(), weight)
        return nt.autograd.grad(y, (x, weight), nt.ones_like(y))

    assert_same(nt.compile(gradients)(), gradients())
    assert len(having("convolution", "epilogue")) == 1


def test_an_operand_that_is_not_aligned(device):
    x, weight = sample((2, 8, 4, 4), nt.float32, device), sample((8, 8, 1, 1), nt.float32, device)
    scale = sample((9, 1, 1), nt.float32, device)[1:]

    def block():
        return [F.conv2d(x, weight) * scale]

    assert_same(nt.compile(block)(), block())
