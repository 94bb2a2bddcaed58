"""Symbolic tracing gives PyTorch's graphs, and edited graphs compute what they say."""

import copy
import io
import math
import operator
import pickle
import weakref

import pytest

import novatorch as nt
from novatorch import fx, nn
from novatorch.fx.passes.shape_prop import ShapeProp
from twins import assert_same, to_novatorch


def model_of(fw):
    class Model(fw.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = fw.nn.Sequential(fw.nn.Linear(4, 4), fw.nn.ReLU(inplace=True))
            self.gain = fw.nn.Parameter(fw.ones(4))
            self.register_buffer("shift", fw.ones(4))

        def forward(self, input, scale=2):
            rows, columns = input.shape
            x = self.layers(input) * (self.gain * 3) / math.sqrt(columns)
            x += fw.add(x, self.shift) + fw.full((4,), 0.5).mul(x)
            x = fw.cat([x[:, :2], -x[..., 2:]], dim=1).masked_fill(x > 9, -math.inf)
            return {"y": (-2) ** rows * self.layers(x).view(rows, -1).sum(1) * scale}

    return Model()


def calls(graph):
    return [(n.op, n.name, str(n.args), str(n.kwargs), len(n.users)) for n in graph.nodes]


def test_the_graph_and_its_gradients_are_pytorchs(torch):
    ours, theirs = fx.symbolic_trace(model_of(nt)), torch.fx.symbolic_trace(model_of(torch))
    assert calls(ours.graph) == calls(theirs.graph)
    ours.load_state_dict(to_novatorch(theirs.state_dict()))

    def run(fw, model):
        y = model(fw.arange(12.0).view(3, 4) / 12, scale=3)["y"]
        y.sum().backward()
        return y, {name: p.grad for name, p in model.named_parameters()}

    assert_same(run(nt, ours), run(torch, theirs))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_of_a_long_graph_is_its_own(duplicate):
    traced = fx.symbolic_trace(nn.Sequential(*[nn.Identity()] * 2000, nn.Linear(2, 2)))
    twin, x = duplicate(traced), nt.ones(2)
    assert twin(x).equal(traced(x))
    twin.graph.output_node().args = (7,)
    twin.recompile()
    assert (twin(x), traced(x).shape) == (7, (2,))


def test_load_runs_no_graph_from_a_file():
    nt.save(fx.symbolic_trace(lambda x: x + 1), file := io.BytesIO())
    with pytest.raises(pickle.UnpicklingError):
        nt.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_names_stay_text_in_the_code():
    odd, graph = "a'); raise SystemExit #\n", fx.Graph()
    x = graph.call_module(odd, (graph.placeholder("x"),))
    graph.output(graph.call_function(dict, kwargs={odd: x, "text": odd}))
    assert fx.GraphModule({odd: nn.Identity()}, graph)(1) == {odd: 1, "text": odd}
    graph.placeholder(odd)
    with pytest.raises(ValueError, match="identifier"):
        graph.python_code()


def test_values_are_dropped_at_their_last_use():
    references, graph = [], fx.Graph()
    x = graph.call_method("exp", (graph.placeholder("x"),))
    graph.call_function(lambda x: references.append(weakref.ref(x)), (x,))
    graph.output(graph.call_function(lambda: references[0]()))
    assert fx.GraphModule(nn.Module(), graph)(nt.ones(1)) is None


def test_every_kind_of_parameter():
    def function(a, *rest, b=3, c, **more):
        return a + rest[1] * b - c + more["d"]

    assert fx.symbolic_trace(function)(1, 0, 2, c=4, d=10) == 13
    assert fx.symbolic_trace(lambda a=1, *, b: a - b)(b=3) == -2
    assert fx.symbolic_trace(nt.no_grad()(lambda a, *, b=2: a * b))(4) == 8


def test_concrete_arguments_are_checked():
    def function(x, negates):
        return -x["a"] if negates else x["a"]

    with pytest.raises(fx.proxy.TraceError, match="control flow"):
        fx.symbolic_trace(function)
    traced = fx.symbolic_trace(function, {"x": {"a": fx.PH}, "negates": True})
    assert traced({"a": 2}, True) == -2
    with pytest.raises(AssertionError, match="specialized"):
        traced({"a": 2}, False)


@fx.wrap
def clipped(x):
    return x if x < 3 else 3


def test_a_wrapped_function_may_branch_and_tracing_leaves_no_patch():
    before = dict(vars(nn.Module)), clipped, math.sqrt
    assert [fx.symbolic_trace(lambda x: clipped(x) + 1)(x) for x in (1, 5)] == [2, 4]
    with pytest.raises(RuntimeError, match="wrap"):
        fx.symbolic_trace(lambda x: len(x))
    assert (dict(vars(nn.Module)), clipped, math.sqrt) == before


def test_a_parameter_is_never_frozen():
    layer = nn.Linear(2, 2)
    with pytest.raises(fx.proxy.TraceError, match="constant"):
        fx.symbolic_trace(lambda x: x @ layer.weight.t())


def test_editing_and_dead_code():
    def function(x):
        x.exp() + 1
        x.add_(1)
        return x * 2

    traced = fx.symbolic_trace(function)
    graph = traced.graph
    assert graph.eliminate_dead_code()
    (old,) = graph.find_nodes(op="call_function", target=operator.mul)
    with graph.inserting_after(old):
        new = graph.call_function(nt.sub, old.args)
    with pytest.raises(RuntimeError, match="users"):
        graph.erase_node(old)
    old.replace_all_uses_with(new)
    graph.erase_node(old)
    graph.lint()
    traced.recompile()
    assert [node.name for node in graph.nodes] == ["x", "add_", "sub", "output"]
    assert traced(nt.zeros(1)).item() == -1
    new.append(new.args[0])
    with pytest.raises(RuntimeError, match="not defined"):
        graph.lint()


def test_a_pattern_is_replaced_unless_its_inner_value_is_used():
    def function(x, y):
        shared = y.neg()
        return x.neg() * x + x.neg() * y + shared * y + shared

    traced = fx.symbolic_trace(function)
    assert len(fx.replace_pattern(traced, lambda a: a.neg() * a, lambda a: a + 100)) == 1
    assert traced(nt.tensor(2), nt.tensor(3)).item() == 102 - 6 - 9 - 3


def test_interpreters():
    class Swap(fx.Transformer):
        def call_module(self, target, args, kwargs):
            return nt.tanh(*args) if target == "1" else super().call_module(target, args, kwargs)

    model, x = nn.Sequential(nn.Linear(3, 5), nn.ReLU()), nt.randn(2, 3)
    swapped = Swap(fx.symbolic_trace(model)).transform()
    assert ShapeProp(swapped).propagate(x).equal(model[0](x).tanh())
    assert [node.meta["tensor_meta"].shape[1] for node in swapped.graph.nodes] == [3, 5, 5, 5]
    assert [name for name, _ in swapped.named_children()] == ["0"]


def test_a_graph_can_hold_a_profiler_range():
    graph = fx.Graph()
    handle = graph.call_function(nt.ops.profiler._record_function_enter, ("part",))
    nt.ops.profiler._record_function_exit(fx.Proxy(handle))
    with nt.profiler.profile() as profile:
        fx.GraphModule(nn.Module(), graph)()
    assert [row.count for row in profile.key_averages() if row.key == "part"] == [1]


def test_the_class_of_a_graph_module_shows_what_it_is(fw):
    kind = type(fw.fx.symbolic_trace(fw.nn.Sequential(fw.nn.ReLU())))
    assert "GraphModuleImpl" in str(kind) and kind.__name__ == "Sequential"
