"""What the parity tables cannot show of autograd: refusals, callbacks and memory."""

import contextlib
import weakref

import numpy as np
import pytest

import novatorch as nt
from novatorch.autograd.function import once_differentiable
from novatorch.utils.checkpoint import checkpoint, checkpoint_sequential


class Square(nt.autograd.Function):
    @staticmethod
    def forward(ctx, x, backward):
        ctx.save_for_backward(x)
        ctx.backward = backward
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return ctx.backward(ctx, gradient)


def right(ctx, gradient):
    return 2 * ctx.saved_tensors[0] * gradient, None


def refuse(*arguments):
    raise KeyError("from the callback")


def leaf(device="cpu"):
    return nt.tensor([1.0, 2.0], dtype=nt.float64, device=device, requires_grad=True)


@pytest.mark.parametrize("place", ["hook", "function", "pack", "unpack"])
def test_an_exception_in_a_callback_passes_through(place, device):
    x, keep = leaf(device), lambda tensor: tensor
    hooks = refuse if place == "pack" else keep, refuse if place == "unpack" else keep
    with pytest.raises(KeyError, match="from the callback"):
        with nt.autograd.graph.saved_tensors_hooks(*hooks):
            y = Square.apply(x.exp(), refuse if place == "function" else right)
        y.register_hook(refuse if place == "hook" else keep)
        y.sum().backward()
    assert nt.is_grad_enabled()
    assert nt.autograd.grad((x * x).sum(), x)[0].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda ctx, g: g, RuntimeError, "expected 2, got 1"),
        (lambda ctx, g: (g.new_ones(3), None), RuntimeError, "invalid gradient"),
        (lambda ctx, g: (1.0, None), TypeError, "tensors"),
    ],
)
def test_a_wrong_backward_is_reported(backward, error, message):
    with pytest.raises(error, match=message):
        Square.apply(leaf(), backward).sum().backward()


def test_changing_a_leaf_or_a_saved_value_raises_but_data_escapes():
    x = leaf()
    with pytest.raises(RuntimeError, match="leaf"):
        x.add_(1)
    x.data += 1
    x.data.mul_(2)
    assert x.tolist() == [4, 6]
    y = x.exp()
    y.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_a_graph_is_freed_by_its_backward_pass():
    y = leaf().exp().sum()
    y.backward()
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


def test_gradcheck_tells_right_from_wrong():
    assert nt.autograd.gradcheck(Square.apply, (leaf(), right))
    assert nt.autograd.gradgradcheck(Square.apply, (leaf(), right))
    with pytest.raises(RuntimeError, match="Jacobian mismatch"):
        nt.autograd.gradcheck(Square.apply, (leaf(), lambda ctx, g: (g, None)))


def test_a_once_differentiable_function_refuses_a_second_derivative():
    x = leaf()
    y = Square.apply(x, once_differentiable(right)).sum()
    (slope,) = nt.autograd.grad(y, x, create_graph=True)
    with pytest.raises(RuntimeError, match="twice"):
        slope.sum().backward()


def test_anomaly_detection_names_the_step(device):
    y = (leaf(device) * 0).sqrt().mul(0).sum()
    with nt.autograd.set_detect_anomaly(True), pytest.raises(RuntimeError, match=r"sqrt.*nan"):
        y.backward()
    assert not nt.is_anomaly_enabled()


def test_a_checkpoint_repeats_its_random_numbers_and_its_autocast(device):
    def block(x):
        return nt.nn.functional.dropout(x @ x, 0.5).tanh()

    results = []
    for run in block, lambda x: checkpoint(block, x, use_reentrant=True):
        nt.manual_seed(1)
        x = nt.randn(8, 8, device=device, requires_grad=True)
        with nt.autocast(device, dtype=nt.bfloat16):
            y = run(x)
        between = nt.rand(2, device=device)
        y.sum().backward()
        results.append([x.grad, between, nt.rand(2, device=device)])
    nt.testing.assert_close(*results, rtol=0, atol=0)


def test_a_checkpoint_keeps_no_intermediate_value():
    arrays = []

    def block(x):
        array = np.ones(2)
        arrays.append(weakref.ref(array))
        return x * nt.from_numpy(array)

    x = leaf()
    y = checkpoint_sequential([block, nt.exp], 2, x)
    assert [reference() for reference in arrays] == [None]
    y.sum().backward()
    assert [reference() for reference in arrays] == [None, None]
    assert x.grad.equal(y)


def test_a_checkpoint_that_does_other_work_the_second_time_raises():
    steps = [nt.exp, nt.neg]
    with pytest.raises(RuntimeError, match="other tensors"):
        checkpoint(lambda x: steps.pop(0)(x), leaf()).sum().backward()


def test_custom_fwd_and_bwd_carry_the_autocast_mode(device):
    seen = []

    class Probe(nt.autograd.Function):
        @staticmethod
        @nt.amp.custom_fwd(device_type=device, cast_inputs=nt.float32)
        def forward(ctx, x):
            seen.append((x.dtype, nt.is_autocast_enabled(device)))
            return x * 2

        @staticmethod
        @nt.amp.custom_bwd(device_type=device)
        def backward(ctx, gradient):
            seen.append((gradient.dtype, nt.is_autocast_enabled(device)))
            return gradient * 2

    with nt.autocast(device, dtype=nt.bfloat16):
        Probe.apply(leaf(device).bfloat16()).sum().backward()
    assert seen == [(nt.float32, False)] * 2


@pytest.mark.parametrize("dtype", [nt.bfloat16, nt.float16])
def test_the_gradient_of_an_element_that_is_picked_often_keeps_growing(device, dtype):
    table = nt.ones(3, 2, dtype=dtype, device=device, requires_grad=True)
    rows = nt.ones(4096, dtype=nt.int64, device=device)
    for picked in table[rows], table.index_select(0, rows), table.gather(0, rows.expand(2, -1).t()):
        (gradient,) = nt.autograd.grad(picked.sum(), table)
        assert gradient.dtype == dtype
        assert gradient.tolist() == [[0, 0], [4096, 4096], [0, 0]]


def test_a_tensor_keeps_its_python_object_while_the_core_holds_it():
    leaves = [nt.ones(1, requires_grad=True) for _ in range(20)]
    loss = sum(leaves)
    loss.backward()
    assert len({id(x.grad) for x in leaves}) == 20
    leaf, gradient = weakref.ref(leaves[0]), weakref.ref(leaves[0].grad)
    del leaves
    assert gradient() is leaf().grad
    revived = leaf()
    del loss
    assert revived.grad.item() == 1
    del revived
    assert leaf() is None and gradient() is None


def test_a_gradient_can_be_set_under_its_private_name():
    x = nt.ones(1, requires_grad=True)
    x._grad = nt.full((1,), 2.0)
    assert x.grad.item() == 2


@pytest.mark.parametrize("trained", [True, False])
def test_data_assigned_before_the_backward_pass_reaches_what_was_saved(device, trained):
    x = nt.ones(1, 2, device=device, requires_grad=True)
    weight = nt.ones(2, 2, device=device, requires_grad=trained)
    y = (x @ weight).sum()
    weight.data = nt.tensor([[1.0, 2.0], [3.0, 4.0]], device=device).t()
    assert nt.autograd.grad(y, x, retain_graph=True)[0].tolist() == [[4, 6]]
    weight.data = nt.empty(0, device=device)
    assert nt.autograd.grad(y, x)[0].tolist() == [[4, 6]]


def test_the_gradient_of_a_changed_view_leaves_out_other_views():
    leaf = nt.ones(1, requires_grad=True)
    base = leaf.clone()
    a, b = base[:], base[:]
    a.retain_grad()
    (a.mul_(2) + b).sum().backward()
    assert (a.grad.item(), leaf.grad.item()) == (1, 4)


def test_a_leaf_cannot_be_changed_through_an_older_view():
    leaf = nt.zeros(2)
    view, other = leaf[:], leaf[:]
    leaf.requires_grad = True
    with pytest.raises(RuntimeError, match="view of a leaf"):
        view.add_(5)
    assert other.requires_grad_().is_leaf


def test_a_tensors_hooks_are_in_a_table():
    x = nt.ones(1, requires_grad=True)
    assert x._backward_hooks is None
    handle = x.register_hook(lambda gradient: gradient * 2)
    x._backward_hooks["own"] = lambda gradient: gradient + 1
    assert list(x._backward_hooks) == [handle.id, "own"] and not vars(x)
    assert nt.autograd.grad(x * 1, x)[0].item() == 3
    x._backward_hooks = None
    assert nt.autograd.grad(x * 1, x)[0].item() == 1


def test_the_graph_can_be_walked_and_its_nodes_take_hooks(torch):
    def program(fw):
        x, seen = fw.ones(1, requires_grad=True), []
        y = x.exp() * fw.ones(1)
        (inner, _), (nothing, _) = y.grad_fn.next_functions
        accumulator = inner.next_functions[0][0]
        assert y.grad_fn is y.grad_fn and accumulator.variable is x and nothing is None
        y.grad_fn.register_prehook(lambda outputs: (outputs[0] * 2,))
        y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] + outputs[0], None))
        inner.register_hook(lambda *_: seen.append("removed")).remove()
        accumulator.register_hook(lambda *_: seen.append(round(x.grad.item(), 4)))
        y.backward()
        return inner.name(), seen

    assert program(nt) == program(torch)


@pytest.mark.parametrize(
    ("options", "tail_runs"),
    [({}, 1), ({"early_stop": False}, 2), ({"use_reentrant": True}, 2), ({"debug": True}, 1)],
)
def test_a_checkpoint_has_a_context_for_each_run_and_may_stop_early(options, tail_runs):
    events = []

    @contextlib.contextmanager
    def note(name):
        events.append(name)
        yield

    def layer(x):
        y = x.sin()
        events.append("tail")
        return y

    def loss(x):
        contexts = note("first"), note("second")
        return nt.utils.checkpoint.checkpoint(layer, x, context_fn=lambda: contexts, **options)

    for function in loss, nt.compile(loss):
        events.clear()
        x = nt.zeros(1, requires_grad=True)
        function(x).backward()
        assert x.grad.item() == 1
        assert events == ["first", "tail", "second", "tail"][: 2 + tail_runs]


def test_hooks_on_several_tensors_and_on_the_end_of_a_pass(torch):
    def program(fw):
        a, b, seen = fw.ones(1, requires_grad=True), fw.ones(1, requires_grad=True), []
        register = fw.autograd.graph.register_multi_grad_hook
        register([a, b], lambda both: seen.append([x if x is None else x.item() for x in both]))
        with_any = register([a, b], lambda _: seen.append("any"), mode="any")
        (a * 2 + b).backward()
        with_any.remove()
        (a * 3).backward()
        engine = fw.autograd.Variable._execution_engine
        with b.register_hook(lambda _: engine.queue_callback(lambda: seen.append(b.grad.item()))):
            (a + b).backward(inputs={"a": a, "b": b} if fw is nt else [a, b])
        return seen

    assert program(nt) == program(torch)


def test_second_derivatives_follow_what_the_hooks_unpack(torch):
    def program(fw):
        x, seen = fw.full((1,), 3.0, requires_grad=True), []
        layer = fw.nn.MSELoss()
        layer.register_full_backward_hook(lambda *call: seen.append("module"))
        with fw.autograd.graph.saved_tensors_hooks(lambda saved: 2 * saved, lambda saved: saved):
            y = x**3
        (slope,) = fw.autograd.grad(y + layer(x, fw.zeros(1)), x, create_graph=True)
        slope.backward()
        return slope.item(), x.grad.item(), seen

    assert program(nt) == program(torch)


def test_a_hook_after_accumulation_gets_the_gradient_of_its_pass():
    x, seen = nt.ones(1, requires_grad=True), []
    accumulator = (x * 1).grad_fn.next_functions[0][0]
    accumulator.register_hook(lambda _, gradients: seen.append(gradients[0].item()))
    (x * 2).backward(), (x * 3).backward()
    assert seen == [2, 3]


def test_changes_in_place_that_autograd_would_miss_are_refused():
    class Forgetful(nt.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.mul_(2))
            return x.clone()

    x = nt.ones(1, requires_grad=True)
    with pytest.raises(RuntimeError, match="marked as dirty"):
        Forgetful.apply(x.clone())
    hooks = nt.autograd.graph.saved_tensors_hooks(nt.Tensor.zero_, nt.clone)
    with hooks, pytest.raises(RuntimeError, match="pack hook"):
        x.sin()


def test_setup_context_gets_every_argument_and_the_node_shows_what_it_saved():
    class Scaled(nt.autograd.Function):
        forward = staticmethod(lambda x, factor=2: x * factor)
        backward = staticmethod(lambda ctx, gradient: (gradient * ctx.factor, None))

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(inputs[0])
            ctx.factor = inputs[1]

    x = nt.ones(1, requires_grad=True)
    y = Scaled.apply(x) + (last := Scaled.apply(factor=3, x=x))
    assert last.grad_fn.factor == 3 and last.grad_fn.saved_tensors[0] is x
    assert nt.autograd.grad(y, {"x": x}, retain_graph=True)["x"].item() == 5
    nt.autograd.graph.increment_version(x)
    with pytest.raises(RuntimeError, match="modified"):
        y.backward()
