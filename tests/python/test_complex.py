"""An op that has no complex form must raise, and not go on with the real part."""

import pytest

import novatorch as nt

UNARY = "logit deg2rad signbit lgamma digamma histc bincount floor relu amax sort"
BINARY = "logaddexp hypot xlogy copysign repeat_interleave"
CALLS = {
    **{name: lambda z, name=name: getattr(nt, name)(z) for name in UNARY.split()},
    **{name: lambda z, name=name: getattr(nt, name)(z.real, z) for name in BINARY.split()},
    "logcumsumexp": lambda z: z[:1].logcumsumexp(0),
    "mse_loss": lambda z: nt.nn.functional.mse_loss(z, z),
    "kl_div": lambda z: nt.nn.functional.kl_div(z, z, reduction="sum"),
    "cosine_similarity": lambda z: nt.cosine_similarity(z, z, 0),
    "bessel_j0": lambda z: nt.special.bessel_j0(z),
    "unravel_index": lambda z: nt.unravel_index(z, (3,)),
    "weights": lambda z: z.real.long().bincount(z),
    "labels": lambda z: nt._C.token_loss(nt.zeros(1, 2, 3, device=z.device), z[None]),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_op_of_real_numbers_refuses_complex_ones(name, device):
    with pytest.raises(NotImplementedError, match="complex"):
        CALLS[name](nt.tensor([1 + 1j, 2j], device=device))


@pytest.mark.parametrize("dtype", [nt.complex64, nt.complex128])
def test_random_values_have_independent_parts(dtype, device):
    nt.manual_seed(0)
    normal, uniform = (draw(20_000, dtype=dtype, device=device) for draw in (nt.randn, nt.rand))
    covariance = nt.view_as_real(normal).T.cov().flatten()
    assert covariance.tolist() == pytest.approx([0.5, 0, 0, 0.5], abs=0.02)
    assert uniform.mean().item() == pytest.approx(0.5 + 0.5j, abs=0.01)
