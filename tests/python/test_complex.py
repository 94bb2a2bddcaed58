"""An op that has no complex form must raise, and not go on with the real part."""

import pytest

import novatorch as nt

UNARY = "prod cov corrcoef sinc logit deg2rad signbit lgamma digamma nan_to_num histc bincount"
BINARY = "ldexp logaddexp hypot xlogy copysign repeat_interleave"
CALLS = {
    **{name: lambda z, name=name: getattr(nt, name)(z) for name in UNARY.split()},
    **{name: lambda z, name=name: getattr(nt, name)(z.real, z) for name in BINARY.split()},
    "logsumexp": lambda z: z.logsumexp(0),
    "logcumsumexp": lambda z: z[:1].logcumsumexp(0),
    "unravel_index": lambda z: nt.unravel_index(z, (3,)),
    "weights": lambda z: z.real.long().bincount(z),
    "labels": lambda z: nt._C.token_loss(nt.zeros(1, 2, 3, device=z.device), z[None]),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_op_of_real_numbers_refuses_complex_ones(name, device):
    with pytest.raises(NotImplementedError, match="complex"):
        CALLS[name](nt.tensor([1 + 1j, 2j], device=device))
