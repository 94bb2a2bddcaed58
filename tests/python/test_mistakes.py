"""A mistake raises the class of error that PyTorch raises."""

import copy
import io
import pickle

import pytest

import novatorch as nt


def parametrized(fw, forward, right_inverse, layer=None):
    members = {"forward": staticmethod(forward), "right_inverse": staticmethod(right_inverse)}
    rule = type("Rule", (fw.nn.Module,), members)()
    fw.nn.utils.parametrize.register_parametrization(layer or fw.nn.Linear(2, 3), "weight", rule)


def frozen_norm(fw, mean):
    return fw.nn.functional.batch_norm(fw.ones(2, 3), mean, fw.ones(3))


def tracked(fw):
    return fw.ones(4, 2, requires_grad=True) * 2


def unrecorded_view(fw, x, mode):
    with mode():
        return x[0]


def dual_through(fw, forward, jvp):
    members = {"forward": staticmethod(forward), "jvp": staticmethod(jvp)}
    with fw.autograd.forward_ad.dual_level():
        x = fw.autograd.forward_ad.make_dual(fw.ones(2), fw.ones(2))
        type("Rule", (fw.autograd.Function,), members).apply(x)


def doubled_in_place(ctx, x):
    ctx.mark_dirty(x.mul_(2))
    return x


def constant_copy(ctx, x):
    y = x.clone()
    ctx.mark_non_differentiable(y)
    return x.clone(), y


def hook_for_constant_input(fw):
    layer = fw.nn.Linear(2, 3)
    layer.register_full_backward_hook(lambda *_: (fw.ones(1, 2),))
    layer(fw.ones(1, 2)).sum().backward()


def two_views(fw, dtype):
    x = fw.ones(4)
    return [x, x.view(dtype)]


MISTAKES = {
    "output_size": lambda fw, F: fw.ones(2).repeat_interleave(fw.tensor([1, 2]), output_size=4),
    "output_size-number": lambda fw, F: fw.ones(2).repeat_interleave(2, output_size=3),
    "max_pool": lambda fw, F: F.max_pool2d(fw.ones(1, 0, 4, 4), 2),
    "avg_pool": lambda fw, F: F.avg_pool2d(fw.ones(1, 0, 4, 4), 2),
    "adaptive_max_pool": lambda fw, F: F.adaptive_max_pool1d(fw.ones(1, 0, 4), 2),
    "reflect": lambda fw, F: F.pad(fw.ones(1, 0, 4), (1, 1), "reflect"),
    "replicate": lambda fw, F: F.pad(fw.ones(0, 4, 4), (1, 1, 1, 1), "replicate"),
    "unfold": lambda fw, F: F.unfold(fw.ones(1, 0, 4, 4), 2),
    "group_norm": lambda fw, F: F.group_norm(fw.ones(1, 4, 1), 4),
    "running_mean": lambda fw, F: frozen_norm(fw, fw.zeros(3, requires_grad=True)),
    "class weights": lambda fw, F: F.nll_loss(fw.ones(2, 3), fw.tensor([0, 1]), fw.ones(1, 3)),
    "var": lambda fw, F: F.gaussian_nll_loss(fw.ones(3, 5), fw.ones(3, 5), fw.ones(5)),
    "padding_idx": lambda fw, F: fw.nn.Embedding(4, 2, padding_idx=4),
    "bag": lambda fw, F: F.embedding_bag(fw.tensor([[0]]), fw.ones(4, 2), padding_idx=-5),
    "insert": lambda fw, F: fw.nn.Sequential(fw.nn.ReLU()).insert(-2, fw.nn.ReLU()),
    "no data sets": lambda fw, F: fw.utils.data.ConcatDataset([]),
    "no inverse": lambda fw, F: parametrized(fw, lambda x: x, lambda x: None),
    "inverse's dtype": lambda fw, F: parametrized(fw, fw.Tensor.float, fw.Tensor.double),
    "orthogonal": lambda fw, F: setattr(
        fw.nn.utils.parametrizations.orthogonal(fw.nn.Linear(2, 3)), "weight", fw.eye(5)
    ),
    "split": lambda fw, F: tracked(fw).split(2)[0].mul_(2),
    "split by sizes": lambda fw, F: fw.split(tracked(fw), [1, 3])[1].relu_(),
    "view of a chunk": lambda fw, F: tracked(fw).chunk(2)[0].t()[0].zero_(),
    "unbind": lambda fw, F: fw.ones(2, 4, 2).unbind()[0].copy_(tracked(fw)),
    "no_grad view": lambda fw, F: unrecorded_view(fw, tracked(fw), fw.no_grad).mul_(2),
    "inference view": lambda fw, F: unrecorded_view(fw, tracked(fw), fw.inference_mode)[:1].zero_(),
    "leaky_relu_": lambda fw, F: F.leaky_relu_(tracked(fw), -1).sum().backward(),
    "rrelu_": lambda fw, F: F.rrelu_(tracked(fw), -5, 1).sum().backward(),
    "elu_": lambda fw, F: F.elu_(tracked(fw), -1).sum().backward(),
    "celu_": lambda fw, F: F.celu_(tracked(fw), -1).sum().backward(),
    "dirty tangent": lambda fw, F: dual_through(fw, doubled_in_place, lambda ctx, t: t),
    "constant's tangent": lambda fw, F: dual_through(fw, constant_copy, lambda ctx, t: (t, t)),
    "backward hook": lambda fw, F: hook_for_constant_input(fw),
    "map_": lambda fw, F: fw.ones(4, 2).map_(tracked(fw), max),
    "learned float": lambda fw, F: F.scaled_dot_product_attention(
        *fw.ones(3, 1, 2, 2), scale=tracked(fw).sum()
    ),
    "indices' out": lambda fw, F: fw.max(fw.ones(2, 2), 0, out=(fw.ones(2), fw.ones(2))),
    "histogram's out": lambda fw, F: fw.histogram(
        fw.ones(2), 1, out=(fw.ones(1).double(), fw.ones(2))
    ),
    "searchsorted's out": lambda fw, F: fw.searchsorted(fw.ones(2), fw.ones(2), out=fw.ones(2)),
    "complex out": lambda fw, F: fw.sum(
        fw.ones(2), 0, dtype=fw.complex128, out=fw.ones((), dtype=fw.complex64)
    ),
    "edges and range": lambda fw, F: fw.histogram(fw.ones(2), fw.arange(3.0), range=(0, 1)),
    "no indices": lambda fw, F: fw.ones(2).index_put([], fw.ones(2)),
    "bag's weights": lambda fw, F: F.embedding_bag(
        fw.tensor([[0]]), fw.ones(4, 2), mode="sum", per_sample_weights=fw.ones(1, 1).double()
    ),
    "target's rank": lambda fw, F: F.nll_loss(fw.ones(2, 3), fw.zeros(2, 2).long()),
    "target's batch": lambda fw, F: F.nll_loss(fw.ones(2, 3), fw.zeros(3).long()),
    "lazy operand": lambda fw, F: fw.nn.LazyLinear(2).weight * 2,
    "lazy argument": lambda fw, F: fw.zeros_like(fw.nn.LazyBatchNorm1d().running_mean),
    "lazy in a list": lambda fw, F: fw.cat([fw.nn.LazyLinear(2).bias]),
    "Module.to": lambda fw, F: fw.nn.ReLU().to("cpu", True),
    "insert a list": lambda fw, F: fw.nn.Sequential().insert(0, [fw.nn.ReLU()]),
    "pad_sequence": lambda fw, F: fw.nn.utils.rnn.pad_sequence(5),
    "_check": lambda fw, F: fw._check(fw.tensor(True)),
    "FloatTensor": lambda fw, F: type("Mine", (fw.FloatTensor,), {}),
    "save two dtypes": lambda fw, F: fw.save(two_views(fw, fw.int32), io.BytesIO()),
    "save parametrized": lambda fw, F: fw.save(
        fw.nn.utils.parametrizations.weight_norm(fw.nn.Linear(2, 3)), io.BytesIO()
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_as_in_pytorch(torch, name):
    with pytest.raises((RuntimeError, ValueError, IndexError, AssertionError, TypeError)) as theirs:
        MISTAKES[name](torch, torch.nn.functional)
    with pytest.raises(theirs.type):
        MISTAKES[name](nt, nt.nn.functional)


def test_a_tangent_of_running_statistics_is_not_dropped():
    with pytest.raises(RuntimeError, match="not differentiable"):
        nt.func.jvp(lambda mean: frozen_norm(nt, mean), (nt.zeros(3),), (nt.ones(3),))


def test_a_refused_parametrization_leaves_the_weight_as_it_was():
    layer = nt.nn.Linear(2, 3)
    before = layer.weight.tolist()
    with pytest.raises(ValueError, match="unsafe"):
        parametrized(nt, lambda x: x[:1], lambda x: x * 2, layer)
    assert layer.weight.tolist() == before


def written_piece(cut):
    def program(fw):
        x = fw.arange(8.0).view(4, 2).requires_grad_()
        return fw.autograd.grad(cut(fw, x * 2).mul_(3).square().sum(), x)[0]

    return program


def piece_without_gradients(fw):
    y = tracked(fw)
    with fw.no_grad():
        y.chunk(2)[0].mul_(3)
        y[3].add_(1)
    return y


NEAR_MISSES = {
    "unsafe_split": written_piece(lambda fw, y: y.unsafe_split(2)[0]),
    "unsafe_chunk": written_piece(lambda fw, y: fw.unsafe_chunk(y, 2)[1]),
    "tensor_split": written_piece(lambda fw, y: y.tensor_split(2)[0]),
    "piece under no_grad": piece_without_gradients,
    "piece of a constant": lambda fw: fw.ones(4).split(2)[0].mul_(2),
    "no_grad view of a constant": lambda fw: unrecorded_view(fw, fw.ones(2, 2), fw.no_grad).add_(1),
    "detached no_grad view": lambda fw: (
        unrecorded_view(fw, tracked(fw), fw.no_grad).detach().add_(1)
    ),
    "unpadded": lambda fw: fw.nn.utils.rnn.unpad_sequence(tracked(fw), fw.tensor([4, 2]))[1].mul_(
        2
    ),
    "negative slope, forward only": lambda fw: fw.nn.functional.leaky_relu_(-tracked(fw), -3),
    "learned bounds": lambda fw: fw.linspace(0, tracked(fw).sum(), 3),
    "wider out": lambda fw: fw.max(fw.ones(2), fw.zeros(2), out=fw.empty(2).double()),
    "Module.to": lambda fw: fw.nn.LayerNorm(2).to("cpu", fw.float64, True).weight,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_what_pytorch_accepts_is_no_mistake(torch, name):
    assert NEAR_MISSES[name](nt).tolist() == NEAR_MISSES[name](torch).tolist()


def test_a_lazy_layer_can_be_handled_before_its_first_call(device):
    model = nt.nn.Sequential(nt.nn.LazyLinear(3), nt.nn.LazyBatchNorm1d())
    model = model.to(device).double().requires_grad_()
    optimizer = nt.optim.SGD(model.parameters(), lr=0.1)
    optimizer.zero_grad()
    nt.nn.utils.clip_grad_norm_(model.parameters(), 1)
    model.load_state_dict(model.state_dict())
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    x = nt.rand(4, 2, dtype=nt.float64, device=device)
    assert [each(x).shape for each in twins] == [(4, 3)] * 2
    model(x).sum().backward()
    optimizer.step()
    assert model[1].bias.tolist() == pytest.approx([-0.4] * 3)


def test_hooks_on_accumulation_follow_those_of_the_leaf(torch):
    def calls(fw):
        x, log = fw.ones((), requires_grad=True), []
        y = x.clone()
        step = y.grad_fn.next_functions[0][0]
        step.register_hook(lambda _, outputs: log.append(("after", outputs[0].item())))
        step.register_prehook(lambda outputs: (outputs[0] + 1,))
        x.register_hook(lambda gradient: gradient * 3)
        x.register_post_accumulate_grad_hook(lambda _: log.append("accumulated"))
        log.append(fw.autograd.grad(y, x, retain_graph=True)[0].item())
        for _ in range(2):
            y.backward(retain_graph=True)
        return [*log, x.grad.item()]

    assert calls(nt) == calls(torch)
