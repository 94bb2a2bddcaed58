"""What programs expect of nn.Module. Where PyTorch is installed, it runs the same tests."""

import copy
import pickle
from collections import OrderedDict

import pytest

import novatorch
from twins import assert_same


@pytest.fixture
def model(fw):
    """Two layers with a tied weight, and buffers of each kind."""
    model = fw.nn.Sequential(OrderedDict(a=fw.nn.Linear(2, 2), b=fw.nn.Linear(2, 2, bias=False)))
    model.b.weight = model.a.weight
    model.register_buffer("count", fw.tensor(3))
    model.register_buffer("absent", None)
    model.scratch = fw.nn.Buffer(fw.ones(2), persistent=False)
    return model


def test_members_are_listed_in_order_and_once(model):
    assert list(dict(model.named_parameters())) == ["a.weight", "a.bias"]
    assert list(dict(model.named_buffers())) == ["count", "scratch"]
    assert list(dict(model.named_modules(prefix="m"))) == ["m", "m.a", "m.b"]
    assert list(model.state_dict()) == ["count", "a.weight", "a.bias", "b.weight"]
    assert model.get_submodule("b") is model[-1] is list(model.children())[1]
    assert model.get_parameter("b.weight") is model.a.weight
    assert {"a", "count"} <= set(dir(model))


def test_assignment_keeps_each_kind_of_member(fw, model):
    model.count = fw.tensor(4)
    model.a = fw.nn.Identity()
    assert list(model.state_dict()) == ["count", "b.weight"]
    assert list(dict(model.named_children())) == ["a", "b"]
    with pytest.raises(TypeError):
        model.b.weight = fw.ones(2, 2)
    with pytest.raises(KeyError):
        model.register_buffer("a", fw.ones(1))
    del model.b.weight
    model.b.weight = fw.ones(2, 2)
    assert list(model.parameters()) == []
    model._modules["a"] = replaced = fw.nn.ReLU()
    assert model.a is replaced


def test_forgetting_the_base_constructor_is_explained(fw):
    class Careless(fw.nn.Module):
        def __init__(self):
            self.layer = fw.nn.ReLU()

    with pytest.raises(AttributeError, match=r"before Module\.__init__"):
        Careless()


def test_casts_keep_parameters_and_skip_integers(fw, model):
    weight = model.a.weight
    model(fw.ones(2)).sum().backward()
    for cast, dtype in (
        (model.half, fw.float16),
        (model.double, fw.float64),
        (model.bfloat16, fw.bfloat16),
        (model.float, fw.float32),
    ):
        assert cast() is model
        assert model.b.weight is weight
        assert weight.dtype == weight.grad.dtype == model.scratch.dtype == dtype
    assert model.cpu().to("cpu", fw.float64).count.dtype == fw.int64
    assert model.to(fw.ones(1)).a.bias.dtype == fw.float32
    assert model.type(fw.float64).count.dtype == fw.float64


def test_a_model_made_on_meta_gets_memory_or_adopts_it(fw):
    layer = fw.nn.Linear(2, 3, device="meta")
    assert layer.to_empty(device="cpu").weight.device.type == "cpu"
    layer, state = fw.nn.Linear(2, 3, device="meta"), fw.nn.Linear(2, 3).state_dict()
    layer.load_state_dict(state, assign=True)
    assert isinstance(layer.weight, fw.nn.Parameter)
    assert layer.weight.data_ptr() == state["weight"].data_ptr()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_ties(fw, model, duplicate):
    other = duplicate(model)
    assert other.b.weight is other.a.weight is not model.a.weight
    assert isinstance(other.a.weight, fw.nn.Parameter)
    assert_same(other.state_dict(), model.state_dict())


def test_loading_reports_what_does_not_match(fw, model):
    state = {
        **model.state_dict(),
        "a.extra": fw.ones(1),
        "c.weight": fw.ones(1),
        "count": fw.tensor(9),
    }
    del state["a.bias"]
    with pytest.raises(RuntimeError, match=r'(?s)Missing.*"a.bias".*Unexpected.*"c.weight"'):
        model.load_state_dict(state)
    result = model.load_state_dict(state, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["a.bias"], ["c.weight", "a.extra"])
    assert model.count == 9
    with pytest.raises(RuntimeError, match=r"size mismatch for a\.bias"):
        model.load_state_dict({"a.bias": fw.ones(1)}, strict=False)


def test_a_load_hook_can_rename_keys(fw):
    layer, state = fw.nn.Linear(1, 1, bias=False), {"old": fw.ones(1, 1)}
    layer._register_load_state_dict_pre_hook(
        lambda state, *_: state.update(weight=state.pop("old"))
    )
    layer.load_state_dict(state)
    assert layer.weight == 1
    assert list(state) == ["old"]


def test_modes_and_apply_reach_the_whole_tree(fw, model):
    visited = []
    model.eval().requires_grad_(False).apply(visited.append)
    assert visited == [model.a, model.b, model]
    assert not model.b.training and not model.a.bias.requires_grad
    model.requires_grad_()(fw.ones(2)).sum().backward()
    model.zero_grad(set_to_none=False)
    assert model.a.bias.grad.tolist() == [0, 0]
    model.zero_grad()
    assert model.a.bias.grad is None


def test_forward_hooks_replace_arguments_and_results(fw):
    layer = fw.nn.Identity()
    before = layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_hook(lambda module, args, result: result * 10)
    layer.register_forward_hook(
        lambda module, args, kwargs, result: result + len(kwargs) + 2,
        prepend=True,
        with_kwargs=True,
    )
    assert layer(fw.tensor(1)) == 40
    before.remove()
    assert layer(fw.tensor(1)) == 30


@pytest.mark.filterwarnings("ignore")
def test_backward_hooks_see_and_replace_gradients(fw):
    layer, seen = fw.nn.Linear(1, 1), []
    fw.nn.init.constant_(layer.weight, 2)

    def hook(module, grad_input, grad_output):
        seen.append([g if g is None else g.item() for g in (*grad_input, *grad_output)])
        return None if grad_input[0] is None else (-grad_input[0],)

    layer.register_full_backward_hook(hook)
    x = fw.ones(1, requires_grad=True)
    (3 * layer(x)).backward()
    layer(fw.ones(1)).backward()
    assert seen == [[6, 3], [None, 1]]
    assert x.grad == -6


@pytest.mark.filterwarnings("ignore")
def test_only_the_old_backward_hook_copies_and_allows_writing(fw):
    x, full, old = fw.ones(1, 2, requires_grad=True) * 2, fw.nn.Identity(), fw.nn.Linear(2, 2)
    full.register_full_backward_hook(lambda *call: None)
    assert full(x).data_ptr() == x.data_ptr()
    with pytest.raises(RuntimeError, match="view"):
        full(x).relu_()
    seen = []
    old.register_backward_hook(lambda module, inputs, outputs: seen.append(outputs[0].tolist()))
    old(x).mul_(3).sum().backward()
    assert seen == [[[3, 3]]]


def test_the_base_after_module_assigns_plain_attributes(fw):
    layer, activation = fw.nn.Sequential(), fw.nn.Tanh()
    super(fw.nn.Module, layer).__setattr__("activation", activation)
    assert layer.activation is activation and len(layer) == 0


def test_a_compiled_module_compiles_its_other_methods():
    model, x = novatorch.nn.Linear(2, 2), novatorch.ones(2)

    def step(x):
        return model(x), novatorch.compiler.is_compiling()

    got, was_compiled = novatorch.compile(model).dynamo_ctx(step)(x)
    assert was_compiled
    assert_same(got, model(x))


def test_a_state_may_hold_objects_that_stand_for_tensors(fw):
    class Unread:
        shape = (1, 2)

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return function(*(fw.ones(1, 2) if isinstance(x, cls) else x for x in args))

    layer = fw.nn.Linear(2, 1, bias=False)
    layer.load_state_dict({"weight": Unread()})
    assert layer.weight.tolist() == [[1, 1]]


def test_compile_keeps_the_keys(model):
    x, keys = model.scratch, list(model.state_dict())
    want = model(x)
    model.compile(backend="eager")
    assert_same(model(x), want)
    assert list(model.state_dict()) == keys


def test_lists_of_modules(fw):
    a, b, c = fw.nn.ReLU(), fw.nn.Linear(1, 1), fw.nn.Tanh()
    chain = fw.nn.Sequential(a, b, c)
    assert list(chain[1:].state_dict()) == ["1.weight", "1.bias"]
    del chain[0]
    assert list(chain.append(a).state_dict()) == ["0.weight", "0.bias"]
    layers = fw.nn.ModuleList([a])
    layers += [c]
    layers.insert(1, b)
    assert list(layers[::-1]) == [c, b, a]
    assert layers.pop(0) is a
    with pytest.raises(IndexError):
        layers[2]


def test_dicts_and_parameter_containers(fw):
    layers = fw.nn.ModuleDict({"z": fw.nn.ReLU()})
    layers["a"] = fw.nn.Tanh()
    assert list(layers) == ["z", "a"] and layers.z is layers["z"] and "a" in layers
    values = fw.nn.ParameterDict({"z": fw.ones(1), "a": fw.nn.Parameter(fw.ones(2))})
    assert list(values.state_dict()) == ["a", "z"] and values["z"].requires_grad
    values = fw.nn.ParameterList([fw.ones(1)]).append(fw.nn.Parameter(fw.ones(2)))
    assert [len(x) for x in values.parameters()] == [1, 2] and values[-1].shape == (2,)


def test_repr_is_pytorchs(torch):
    def build(nn):
        blocks = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2), nn.ReLU(True)])
        return nn.Sequential(
            nn.Embedding(3, 2, 0), nn.ModuleDict({"blocks": blocks}), nn.LSTM(2, 3, 2)
        )

    assert repr(build(novatorch.nn)) == repr(build(torch.nn))


def test_the_short_api():
    model = novatorch.Sequential().add(novatorch.Linear(3, 4))
    model.add(novatorch.ReLU())
    assert model.num_parameters() == 16
    model(novatorch.ones(3)).sum().backward()
    novatorch.functional.clip_grad_norm(model, 1e-3)
    assert novatorch.nn.utils.get_total_norm([p.grad for p in model.parameters()]) <= 1.001e-3
    assert novatorch.AdamW(model).param_groups[0]["params"][0] is model[0].weight


def test_parameter_containers_hold_other_objects_too():
    inner = novatorch.nn.ParameterList([novatorch.ones(1)])
    outer = novatorch.nn.ParameterList([inner, "note", novatorch.ones(2)])
    assert outer[0] is inner and outer[1] == "note"
    assert list(outer.state_dict()) == ["2", "0.0"]
    del outer[0]
    assert list(outer.state_dict()) == ["1"] and len(outer) == 2


def test_a_mixin_after_module_keeps_its_own_methods():
    class Counts:
        def num_parameters(self, trainable):
            return trainable

        def _register(self):
            return "mine"

    class Model(novatorch.nn.Linear, Counts):
        pass

    assert (Model(1, 1).num_parameters(7), Model(1, 1)._register()) == (7, "mine")
    assert novatorch.compile(Model(1, 1)).num_parameters(7) == 7  # it forwards attributes


def test_loading_into_a_meta_model_warns():
    with pytest.warns(UserWarning, match="assign=True"):
        novatorch.nn.Linear(2, 2, device="meta").load_state_dict(
            novatorch.nn.Linear(2, 2).state_dict()
        )


def test_a_conversion_in_place_reaches_the_gradients():
    layer = novatorch.nn.Linear(1, 1)
    layer.weight.grad = novatorch.ones(1, 1)
    assert layer._apply(lambda x: x.add_(1)).weight.grad.item() == 2


def test_the_inverse_of_a_second_parametrization_is_checked():
    class DropsARow(novatorch.nn.Identity):
        def right_inverse(self, x):
            return x[0]

    register = novatorch.nn.utils.parametrize.register_parametrization
    with pytest.raises(ValueError, match="right_inverse"):
        register(
            register(novatorch.nn.Linear(2, 2), "weight", novatorch.nn.Identity()),
            "weight",
            DropsARow(),
        )


def test_a_compiled_module_has_the_mode_and_the_items_of_the_original():
    model = novatorch.nn.Sequential(novatorch.nn.Dropout(), novatorch.nn.ReLU())
    compiled = novatorch.compile(model)
    model.eval()
    assert not compiled.training and compiled.train() is compiled and model[0].training
    assert list(compiled) == list(model) and compiled[1] is model[1]
    assert not copy.deepcopy(compiled.eval()).training


def test_a_pretrained_embedding_may_hold_integers():
    table = novatorch.nn.Embedding.from_pretrained(novatorch.tensor([[1, 2]]))
    assert table(novatorch.tensor(0)).tolist() == [1, 2]


def test_a_prefix_is_stripped_from_a_state_dict(fw):
    model = fw.nn.Sequential(fw.nn.BatchNorm1d(2))
    state = fw.nn.ModuleDict({"module": model}).state_dict()
    fw.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    assert list(state) == list(model.state_dict())
    assert state._metadata == model.state_dict()._metadata


def test_an_empty_container_calls_no_method_of_a_subclass(fw):
    def refuse(self, *arguments):
        raise AssertionError

    for base in fw.nn.ModuleDict, fw.nn.ModuleList, fw.nn.ParameterDict, fw.nn.Sequential:
        assert len(type("Own", (base,), dict.fromkeys(["update", "extend"], refuse))()) == 0
