"""A mistake raises the class of error that PyTorch raises."""

import pytest

import novatorch as nt


def parametrized(fw, forward, right_inverse, layer=None):
    members = {"forward": staticmethod(forward), "right_inverse": staticmethod(right_inverse)}
    rule = type("Rule", (fw.nn.Module,), members)()
    fw.nn.utils.parametrize.register_parametrization(layer or fw.nn.Linear(2, 3), "weight", rule)


def frozen_norm(fw, mean):
    return fw.nn.functional.batch_norm(fw.ones(2, 3), mean, fw.ones(3))


MISTAKES = {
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
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_as_in_pytorch(torch, name):
    with pytest.raises((RuntimeError, ValueError, IndexError, AssertionError)) as theirs:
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
