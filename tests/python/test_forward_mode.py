"""Dual tensors: views and writes, levels, memory, and fused ops."""

import weakref

import pytest

import novatorch as nt
from twins import assert_same, normal


def through_views(fw, x):
    y = fw.zeros(2, 3, device=x.device)
    row = y[1]
    y[:, 1:] = x[:2]
    row.mul_(x)
    y.t()[0].add_(x.exp()[1:])
    y[0, 2] = 5
    return y.sin() + row


def without_gradients(fw, x):
    with fw.no_grad():
        doubled = x * x
    with fw.inference_mode():
        constant = x * x
    return doubled * constant.clone() * x.detach()


def of_aliases(fw, x):
    y = x + 1
    y.mul_(3)  # which must leave x's tangent alone
    return y * x


PROGRAMS = {
    "views": through_views,
    "modes": without_gradients,
    "strides": lambda fw, x: (x * 2).as_strided_((1, 3), (3, 1)),
    "aliases": of_aliases,
    "widening": lambda fw, x: x.half() * fw.full_like(x, 1e6),
    "complex": lambda fw, x: fw.view_as_real(fw.polar(x.abs(), x).mul_(2j).exp()),
    "mapped": lambda fw, x: fw.vmap(lambda value: (value * x).softmax(0))(x),
    "backward": lambda fw, x: fw.autograd.grad(
        fw.nn.functional.layer_norm(x.requires_grad_(), (3,)).sin()[0], x
    )[0],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_tangent_is_that_of_pytorch(name, device, torch):
    def run(fw, device):
        forward_ad, x = fw.autograd.forward_ad, normal(fw, 3, device=device)
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, normal(fw, 3, seed=1, device=device))
            return tuple(forward_ad.unpack_dual(PROGRAMS[name](fw, dual)))

    ours = run(nt, device)
    assert not any(x.requires_grad for x in ours)
    assert_same(ours, run(torch, "cpu"))


def test_tangents_end_with_their_level_and_keep_no_graph():
    forward_ad, weight = nt.autograd.forward_ad, nt.ones(2, requires_grad=True)
    with forward_ad.dual_level():
        y = forward_ad.make_dual(nt.ones(2), nt.ones(2)).exp()
        assert y.grad_fn is None
        z = (y * weight).exp()  # the history of its tangent saves z itself
        tangent = weakref.ref(forward_ad.unpack_dual(z).tangent)
        assert tangent() is not None
    assert tangent() is None
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(y).tangent is None


def test_a_tangent_must_fit():
    forward_ad = nt.autograd.forward_ad
    with pytest.raises(RuntimeError, match="dual_level"):
        forward_ad.make_dual(nt.ones(2), nt.ones(2))
    with forward_ad.dual_level():
        with pytest.raises(RuntimeError, match="tangent"):
            forward_ad.make_dual(nt.ones(2), nt.ones(3))
        with pytest.raises(ValueError, match="floating point"):
            forward_ad.make_dual(nt.ones(2).long(), nt.ones(2))


def test_linearize_calls_the_function_once():
    calls, x = [], normal(nt, 3)
    _, push_forward = nt.func.linearize(lambda x: calls.append(x) or without_gradients(nt, x), x)
    for tangent in x, x + 1:
        assert_same(push_forward(tangent), 2 * x**4 * tangent)
    assert len(calls) == 1


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"dropout_p": 0.4}])
def test_fused_attention_has_tangents_and_second_derivatives(device, options):
    query, (key, value) = (
        normal(nt, 2, 4, 5, 8, device=device),
        normal(nt, 2, 2, 2, 6, 8, device=device),
    )
    mask = None if "is_causal" in options else normal(nt, 5, 6, device=device) > -0.5

    def loss(*inputs):
        nt.manual_seed(0)
        y = nt.nn.functional.scaled_dot_product_attention(*inputs, mask, enable_gqa=True, **options)
        return y.sin().sum()

    inputs, gradient = (query, key, value), nt.func.grad(loss, (0, 1, 2))
    directions = tuple(x.flip(-1) for x in inputs)
    sides = [
        gradient(*(x + h * v for x, v in zip(inputs, directions, strict=True)))
        for h in (1e-2, -1e-2)
    ]
    wanted = [(a - b) / 2e-2 for a, b in zip(*sides, strict=True)]
    first, forward = nt.func.jvp(gradient, inputs, directions)
    assert_same(first, gradient(*inputs))
    assert_same(forward, wanted, 2e-2)
    assert_same(nt.autograd.functional.vhp(loss, inputs, directions)[1], forward)
