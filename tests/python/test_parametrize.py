"""Orthogonal weights, and tools that rearrange a module's or an optimizer's tensors."""

import copy

import pytest

import novatorch as nt
from novatorch import nn
from twins import assert_same, normal


@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (2, 4)])
@pytest.mark.parametrize("orthogonal_map", ["matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize("use_trivialization", [True, False])
def test_an_orthogonal_weight_starts_and_trains_as_in_pytorch(
    shape, orthogonal_map, use_trivialization, device, torch
):
    def run(fw, device):
        layer = fw.nn.Linear(*shape[::-1], device=device)
        layer.weight.data = normal(fw, *shape, device=device)
        fw.nn.utils.parametrizations.orthogonal(
            layer, orthogonal_map=orthogonal_map, use_trivialization=use_trivialization
        )
        (layer.weight * normal(fw, *shape, seed=1, device=device)).sum().backward()
        gradient = layer.parametrizations.weight.original.grad
        # The base of a weight that is not square is filled up at random.
        is_drawn = use_trivialization and shape[0] != shape[1]
        return layer.weight, gradient.norm() if is_drawn else gradient, list(layer.state_dict())

    assert_same(run(nt, device), run(torch, "cpu"))


def test_what_cannot_be_parametrized_or_assigned_is_refused():
    layer = nn.utils.parametrizations.orthogonal(nn.Linear(2, 2), use_trivialization=False)
    with pytest.raises(NotImplementedError, match="use_trivialization"):
        layer.weight = nt.eye(2)
    for normalise in nn.utils.weight_norm, nn.utils.parametrizations.spectral_norm:
        with pytest.raises(ValueError, match="uninitialized"):
            normalise(nn.LazyLinear(2))


def test_parametrizations_move_to_another_module_with_their_originals():
    source, target = nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)), nn.Linear(3, 2)
    nn.utils.parametrize.transfer_parametrizations_and_params(source, target)
    assert target.parametrizations.weight.original1 is source.parametrizations.weight.original1
    assert_same(target.weight, source.weight)


def test_only_convolutions_get_the_memory_format():
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.LayerNorm((2, 2, 2, 2)))
    nn.utils.convert_conv2d_weight_memory_format(model, nt.channels_last)
    assert [layer.weight.is_contiguous() for layer in model] == [False, True]


def test_a_parameter_dict_has_the_methods_of_a_dict():
    first = nn.ParameterDict({"a": nt.ones(1)})
    both = first | first.fromkeys("b", nt.zeros(1))
    assert both.setdefault("a") is first["a"] and list(reversed(both)) == ["b", "a"]
    assert both.popitem()[0] == "b" and list(both) == list(first) == ["a"]


def test_an_optimizer_steps_other_tensors_and_is_then_itself_again(device):
    own = nt.ones(2, device=device, requires_grad=True)
    optimizer, own.grad = nt.optim.Adam([own], lr=0.1), nt.ones_like(own)
    optimizer.step()
    other, state = copy.deepcopy((own, optimizer.state_dict()))
    other.grad = own.grad
    with nt.optim.swap_in_optimizer_params_and_state(optimizer, {"w": other}, state):
        optimizer.step()
    assert own.tolist() == pytest.approx([0.9] * 2) and state["state"][0]["step"] == 2
    optimizer.step()
    assert_same(own, other)


def test_scaled_mm_takes_a_scale_for_each_tensor(device):
    F, scale = nn.functional, nt.tensor(0.5, device=device)
    x = nt.ones(16, 16, device=device).to(nt.float8_e4m3fn)
    whole = F.ScalingType.TensorWise
    assert F.scaled_mm(x, x.t(), scale, whole, [scale], [whole]).unique().tolist() == [4]
    with pytest.raises(NotImplementedError, match="RowWise"):
        F.scaled_mm(x, x.t(), scale, F.ScalingType.BlockWise1x32, scale, whole)
