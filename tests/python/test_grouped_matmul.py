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


def test_a_bias_and_a_wider_result():
    a, b = nt.full((2, 3), 1 + 2**-7, dtype=nt.bfloat16), nt.ones(2, 3, 1, dtype=nt.bfloat16)
    y = nt._grouped_mm(a, b, nt.tensor([1, 2]).int(), nt.tensor([[0.0], [8.0]]), nt.float32)
    assert y.tolist() == [[3 + 3 * 2**-7], [11 + 3 * 2**-7]]


@pytest.mark.parametrize("ends", [[3, 2], [1, 9], [-1, 2], [2], None])
def test_bad_offsets_are_refused(ends):
    with pytest.raises(RuntimeError, match="grouped_mm"):
        grouped_mm(nt.ones(4, 2), nt.ones(2, 2, 2), offs=ends and nt.tensor(ends).int())
