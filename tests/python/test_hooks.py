"""Hooks on modules, and the tables that libraries edit directly."""

import copy
import sys

import pytest

import novatorch as nt
from novatorch import nn


def test_a_module_has_the_tables_of_pytorch(torch):
    def tables(framework):
        layer = framework.nn.Identity()
        layer.register_forward_hook(print, with_kwargs=True, always_call=True)
        layer.register_forward_pre_hook(len)
        layer.register_full_backward_hook(max)
        return {
            name: (type(value), list(value.values())) if isinstance(value, dict) else value
            for name, value in vars(layer).items()
        }

    assert tables(nt) == tables(torch)


def test_a_hook_that_is_put_straight_into_a_table_runs():
    source, layer = nn.Identity(), nn.Identity()
    source.register_forward_hook(lambda module, args, result: result + 1)
    layer._forward_hooks.update(source._forward_hooks)
    assert layer(1) == 2


def test_global_hooks_run_first_and_always_called_ones_survive_an_error():
    layer, seen, hooks = nn.Linear(2, 2), [], nn.modules.module
    layer.register_forward_hook(lambda *_: seen.append("own"))
    layer.register_forward_hook(lambda *_: seen.append("always"), always_call=True)
    with hooks.register_module_forward_hook(lambda *_: seen.append("global")):
        layer(nt.ones(2))
    with pytest.raises(RuntimeError):
        layer(nt.ones(3))
    assert seen == ["global", "own", "always", "always"]
    with hooks.register_module_parameter_registration_hook(lambda m, name, p: nn.Parameter(p * 0)):
        layer.extra = nn.Parameter(nt.ones(1))
    assert layer.extra.item() == 0


def test_backward_hooks_see_the_tensors_of_a_dict():
    class Named(nn.Linear):
        def forward(self, x):
            return {"name": "n", "loss": super().forward(x).sum()}

    layer, seen = Named(2, 2), []
    layer.register_full_backward_hook(lambda module, inputs, outputs: seen.append(outputs))
    (3 * layer(nt.ones(2))["loss"]).backward()
    assert [[x.item() for x in outputs] for outputs in seen] == [[3]]


def test_a_load_hook_of_a_copy_gets_the_copy():
    layer, seen = nn.Linear(1, 1), []
    layer.register_load_state_dict_pre_hook(lambda module, *_: seen.append(module))
    twin = copy.deepcopy(layer)
    twin.load_state_dict(layer.state_dict())
    assert seen == [twin]


def test_a_module_that_the_first_release_saved_keeps_its_hooks():
    layer = nn.Identity.__new__(nn.Identity)
    hooks = {0: (lambda module, args, kwargs, result: result + 1, True)}
    layer.__setstate__({"_modules": {}, "_forward_hooks": hooks, "_plain_call": False})
    assert layer(1) == 2


def test_optimizer_hooks_run_as_in_pytorch(torch):
    def program(fw):
        optimizer, seen = fw.optim.SGD([fw.ones(1, requires_grad=True)], lr=1), []
        module = sys.modules[f"{fw.__name__}.optim.optimizer"]
        optimizer.register_step_pre_hook(lambda *_: seen.append("before"))
        optimizer._optimizer_step_post_hooks["own"] = lambda *_: seen.append("after")
        optimizer.register_state_dict_pre_hook(lambda _: seen.append("saving"))
        optimizer.register_state_dict_post_hook(lambda _, state: {**state, "note": "saved"})
        optimizer.register_load_state_dict_pre_hook(lambda _, state: seen.append(state["note"]))
        optimizer.register_load_state_dict_post_hook(lambda _: seen.append("loaded"))
        with module.register_optimizer_step_post_hook(lambda *_: seen.append("global")):
            optimizer.step()
            copy.deepcopy(optimizer).step()
        optimizer.load_state_dict(optimizer.state_dict())
        return seen

    assert program(nt) == program(torch)


def test_the_graph_shows_an_op_with_what_it_saved(torch):
    def described(fw):
        x = fw.ones(2, 2, requires_grad=True)
        y = (x * (x + 1)).exp()
        node, seen = y.sum(0).grad_fn, []
        node.register_hook(lambda inputs, outputs: seen.append(inputs[0].shape))
        product = y.grad_fn.next_functions[0][0]
        y.grad_fn.metadata["note"] = 1
        saved = y.grad_fn._saved_result.tolist(), product._saved_other.tolist()
        edge = fw.autograd.graph.GradientEdge
        (gradient,) = fw.autograd.grad(edge(node, 0), edge(product, 0), fw.ones(2))
        names = y.sum().grad_fn.name(), node.next_functions[0][0].name(), product.name()
        return names, saved, y.grad_fn.metadata, gradient.tolist(), [tuple(s) for s in seen]

    assert described(nt) == described(torch)


def test_saved_tensors_may_be_copied_and_their_hooks_forbidden():
    graph, x = nt.autograd.graph, nt.zeros(1, requires_grad=True)
    with graph.allow_mutation_on_saved_tensors():
        x.exp().add_(1).backward()
    assert x.grad.item() == 1
    with graph.disable_saved_tensors_hooks("not here"), pytest.raises(RuntimeError, match="here"):
        graph.save_on_cpu().__enter__()
