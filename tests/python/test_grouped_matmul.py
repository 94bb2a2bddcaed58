"""grouped_mm, against a loop over its groups."""

import pytest

import novatorch as nt
from novatorch.nn.functional import grouped_mm

ENDS = [2, 2, 5]  # the second group is empty, and the last value belongs to none
PARTS = [slice(0, 2), slice(2, 2), slice(2, 5)]
CASES = {
    "rows": (
        [(6, 4), (3, 4, 2)],
        lambda a, b: nt.cat([*(a[at] @ b[g] for g, at in enumerate(PARTS)), a.new_zeros(1, 2)]),
    ),
    "columns": (
        [(3, 2, 4), (4, 6)],
        lambda a, b: nt.hstack(
            [*(a[g] @ b[:, at] for g, at in enumerate(PARTS)), a.new_zeros(2, 1)]
        ),
    ),
    "shared": ([(2, 6), (6, 4)], lambda a, b: nt.stack([a[:, at] @ b[at] for at in PARTS])),
    "batched": ([(3, 2, 4), (3, 4, 2)], nt.bmm),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(device, name):
    shapes, reference = CASES[name]
    operands = [nt.randn(shape, device=device, requires_grad=True) for shape in shapes]
    offs = None if name == "batched" else nt.tensor(ENDS, dtype=nt.int32, device=device)
    found, expected = (
        (y, nt.autograd.grad(y.sin().sum(), operands))
        for y in (grouped_mm(*operands, offs=offs), reference(*operands))
    )
    nt.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "kernel", ["hopper_128x256_paired", "hopper_64x64", "mma", "turing", "simt"]
)
@pytest.mark.parametrize("dtype", [nt.float16, nt.float32])
@pytest.mark.parametrize("transposed", [False, True])
def test_each_gpu_kernel_keeps_to_its_group(device, kernel, dtype, transposed):
    """One group is empty, one has NaN, and the last rows, with more NaN, belong to none."""
    if device == "cpu":
        pytest.skip("these are the GPU's kernels")
    ends = nt.tensor([3, 3, 140, 141, 430, 494], dtype=nt.int32)
    a, dy = (nt.randint(-2, 3, (500, width)).to(dtype) for width in (72, 136))
    a[140] = a[494:] = dy[140] = dy[494:] = float("nan")
    b = nt.randint(-2, 3, (6, 72, 136)).to(dtype)
    b = b.mT.contiguous().mT if transposed else b

    def results(place):
        operands = [x.to(place).requires_grad_() for x in (a, b)]
        y = grouped_mm(*operands, offs=ends.to(place))
        return [x.cpu() for x in (y, *nt.autograd.grad(y, operands, dy.to(place)))]

    tf32 = nt.backends.cuda.matmul.allow_tf32
    nt.backends.cuda.matmul.allow_tf32 = kernel != "simt"
    nt._C._force_matmul_kernel(kernel)
    try:
        found = results(device)
    finally:
        nt._C._force_matmul_kernel("")
        nt.backends.cuda.matmul.allow_tf32 = tf32
    nt.testing.assert_close(found, results("cpu"), rtol=0, atol=0, equal_nan=True)


def test_second_derivatives(device):
    a, b = (
        nt.randn(shape, dtype=nt.float64, device=device, requires_grad=True)
        for shape in ((6, 2), (3, 2, 2))
    )
    offs = nt.tensor(ENDS, device=device)
    assert nt.autograd.gradgradcheck(lambda a, b: grouped_mm(a, b, offs=offs), (a, b))


def test_a_bias_and_a_wider_result():
    a, b = nt.full((2, 3), 1 + 2**-7, dtype=nt.bfloat16), nt.ones(2, 3, 1, dtype=nt.bfloat16)
    y = nt._grouped_mm(a, b, nt.tensor([1, 2]).int(), nt.tensor([[0.0], [8.0]]), nt.float32)
    assert y.tolist() == [[3 + 3 * 2**-7], [11 + 3 * 2**-7]]


@pytest.mark.parametrize("ends", [[3, 2], [1, 9], [-1, 2], [2], None])
def test_bad_offsets_are_refused(device, ends):
    a, b = nt.ones(4, 2, device=device), nt.ones(2, 2, 4, device=device)
    with pytest.raises(RuntimeError, match="grouped_mm"):
        grouped_mm(a, b, offs=ends and nt.tensor(ends, device=device).int()).cpu()
