"""uint64 keeps all 64 bits, and refuses the ops that would read the first as a sign."""

import numpy as np
import pytest

import novatorch as nt

VALUES = [0, 7, 2**63, 2**64 - 2048]


def test_values_beyond_int64_are_kept_converted_and_combined(device):
    x, want = nt.tensor(VALUES, dtype=nt.uint64, device=device), np.array(VALUES, "uint64")
    assert x.tolist() == VALUES and x[-1].item() == VALUES[-1]
    assert x.cpu().numpy().dtype == want.dtype and nt.from_numpy(want).equal(x.cpu())
    assert x.double().tolist() == want.astype("float64").tolist()
    assert (x * 1.0).tolist() == want.astype("float32").tolist()
    assert x.double().to(nt.uint64).tolist() == VALUES
    assert x.long().tolist() == want.astype("int64").tolist()
    assert (x * 3 + x ^ 2**63).tolist() == (want * 3 + want ^ 2**63).tolist()
    assert (x == 2**63).tolist() == [False, False, True, False]
    assert nt.cat([x, x.flip(0)])[[3, 5]].tolist() == VALUES[:1:-1]
    assert x.clone().fill_(2**64 - 1).tolist() == [2**64 - 1] * 4
    assert x.clone().random_(5, 6).tolist() == [5] * 4
    assert x.flip(0).sort().values.tolist() == x.repeat(2).unique().tolist() == VALUES
    assert nt.iinfo(x.dtype).max == 2**64 - 1


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x < 1,
        lambda x: x // 2,
        lambda x: x >> 1,
        nt.amax,
        nt.abs,
        lambda x: x.scatter_reduce(0, nt.tensor([0]), x, "amax"),
    ],
)
def test_an_op_that_needs_the_sign_raises(call):
    with pytest.raises(NotImplementedError, match="uint64"):
        call(nt.tensor(VALUES, dtype=nt.uint64))


def test_a_number_beyond_int64_does_not_wrap_into_one():
    with pytest.raises(RuntimeError, match="overflow"):
        nt.arange(3) + 2**63
