"""The tables of parity/ again: under vmap against a loop, and forward mode against backward."""

import warnings

import pytest

import novatorch as nt
from test_parity import CASES, flatten, make_inputs

FAMILIES = "conv fourier indexing layers linalg losses pointwise products reduce shape spatial"
# As in PyTorch, the gradients of these are not the derivatives of their values, or there are none.
NO_TANGENTS = "layers-embedding", "losses-ctc", "shape-cat-promotes", "shape-narrow-casts"


def results_of(case, *inputs):
    """It gets copies, since it may work in place."""
    results = flatten(case.call(nt, *(x.clone() for x in inputs)))
    tensors = [y for y in results if isinstance(y, nt.Tensor)]
    return [nt.view_as_real(y.clone()) if y.is_complex() else y for y in tensors]


def mixed(results):
    floats = [y.flatten().float() for y in results if y.requires_grad]
    return sum((y * nt.arange(len(y)).cos()).sum() for y in floats)


def assert_close(ours, wanted):
    nt.testing.assert_close(ours, wanted, rtol=2e-3, atol=2e-3, equal_nan=True)


def check_mapped(case, inputs, dims):
    def with_samples(x, dim):
        samples = x if dim is None else nt.stack([x, x * 0.97 if x.requires_grad else x])
        return samples.detach().requires_grad_(x.requires_grad)

    inputs = list(map(with_samples, inputs, dims))
    pairs = list(zip(inputs, dims, strict=True))
    each = (results_of(case, *(x if d is None else x[i] for x, d in pairs)) for i in range(2))
    try:
        wanted = list(map(nt.stack, zip(*each, strict=True)))
        ours = nt.vmap(lambda *xs: results_of(case, *xs), dims, randomness="different")(*inputs)
    except RuntimeError as error:
        assert "cannot be read" in str(error) or "equal size" in str(error)
        return
    assert_close(ours, wanted)
    if any(y.requires_grad for y in wanted):
        variables = [x for x in inputs if x.requires_grad]
        sides = (
            nt.autograd.grad(mixed(y), variables, materialize_grads=True) for y in (ours, wanted)
        )
        assert_close(*sides)


def check_tangents(case, inputs):
    results, variables = results_of(case, *inputs), [x for x in inputs if x.requires_grad]
    if not any(y.requires_grad for y in results):
        return
    gradients = nt.autograd.grad(mixed(results), variables, materialize_grads=True)
    wanted = sum((g * x.sin()).sum() for g, x in zip(gradients, variables, strict=True)).float()
    forward_ad = nt.autograd.forward_ad
    with forward_ad.dual_level():
        duals = (
            forward_ad.make_dual(x.detach(), x.detach().sin()) if x.requires_grad else x
            for x in inputs
        )
        tangents = [forward_ad.unpack_dual(y).tangent for y in results_of(case, *duals)]
    pairs = zip(tangents, results, strict=True)
    ours = mixed(t.clone().requires_grad_() for t, y in pairs if y.requires_grad and t is not None)
    if wanted.isfinite():
        assert_close(ours + 0 * wanted, wanted)


@pytest.mark.parametrize("family", FAMILIES.split())
def test_a_family_under_vmap_and_in_forward_mode(family):
    for name, case in CASES.items():
        if not name.startswith(f"{family}-") or not case.inputs:
            continue
        inputs = make_inputs(nt, case, case.variants[0], "cpu")
        places = range(len(inputs))
        try:
            with warnings.catch_warnings(action="ignore"):
                for mapped in {tuple(places), *((place,) for place in places)}:
                    check_mapped(case, inputs, tuple(0 if i in mapped else None for i in places))
                if not name.startswith(NO_TANGENTS):
                    check_tangents(case, inputs)
        except Exception as error:
            error.add_note(f"in the case {name}")
            raise
