"""Transforms of functions and forward mode, against PyTorch."""

import pytest

import novatorch as nt
from twins import assert_same


class Cube:
    """A Function whose backward cannot be differentiated."""

    @staticmethod
    def of(fw, with_jvp):
        class Function(fw.autograd.Function):
            @staticmethod
            def forward(x):
                return x**3

            @staticmethod
            def setup_context(ctx, inputs, output):
                ctx.slope = 3 * inputs[0].detach() ** 2

            @staticmethod
            def backward(ctx, gradient):
                return (gradient * ctx.slope).detach()

            if with_jvp:
                jvp = staticmethod(lambda ctx, tangent: tangent * ctx.slope)

        return Function.apply


def curve(x, y):
    return {"outer": x.sin().outer(y), "sum": (x * x).sum() * y.prod()}


def energy(x):
    return x.tanh().cumsum(0).square().sum()


def attend(fw, x):
    x = x.view(1, 1, 3, 1).expand(1, 1, 3, 8)
    return fw.nn.functional.scaled_dot_product_attention(x, x, x)


def dual(fw, x, y):
    forward_ad = fw.autograd.forward_ad
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(y.requires_grad_() * 2).tangent is None
        return tuple(forward_ad.unpack_dual(energy(forward_ad.make_dual(x, x + 1))))


PROGRAMS = {
    "jvp": lambda fw, x, y: fw.func.jvp(curve, (x, y), (x + 1, y * 2)),
    "jacfwd": lambda fw, x, y: fw.func.jacfwd(curve, (0, 1))(x, y),
    "jacrev": lambda fw, x, y: fw.func.jacrev(curve, (0, 1))(x, y),
    "hessian": lambda fw, x, y: fw.func.hessian(energy)(x),
    "jvp_of_grad": lambda fw, x, y: fw.func.jvp(fw.func.grad(energy), (x,), (x,)),
    "grad_of_jvp": lambda fw, x, y: fw.func.grad(lambda x: fw.func.jvp(energy, (x,), (x,))[1])(x),
    "custom_jvp": lambda fw, x, y: fw.func.jvp(Cube.of(fw, True), (x,), (x + 1,)),
    "hvp": lambda fw, x, y: fw.autograd.functional.hvp(energy, x, x + 1),
    "forward_jacobian": lambda fw, x, y: fw.autograd.functional.jacobian(
        fw.outer, (x, y), vectorize=True, strategy="forward-mode"
    ),
    "dual": dual,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_derivative_is_that_of_pytorch_and_has_no_history(torch, name):
    ours, theirs = (
        fw.utils._pytree.tree_leaves(
            PROGRAMS[name](fw, fw.tensor([0.5, -1.0, 2.0]), fw.tensor([1.5, 3.0]))
        )
        for fw in (nt, torch)
    )
    assert not any(x.requires_grad for x in ours)
    assert_same(ours, theirs)


def test_forward_mode_goes_through_attention(device):
    x = nt.tensor([0.5, -1.0, 0.2], device=device)
    forward, reverse = (f(lambda x: attend(nt, x))(x) for f in (nt.func.jacfwd, nt.func.jacrev))
    nt.testing.assert_close(forward, reverse, atol=1e-4, rtol=1e-4)


def test_forward_mode_refuses_a_function_that_it_cannot_see_through():
    with pytest.raises(NotImplementedError, match="jvp"):
        nt.func.jvp(Cube.of(nt, False), (nt.ones(2),), (nt.ones(2),))


def test_a_gradient_keeps_its_history_only_for_tensors_outside_the_transform():
    scale = nt.tensor(2.0, requires_grad=True)
    gradient = nt.func.grad(lambda x: (scale * x * x).sum())(nt.ones(2))
    assert nt.autograd.grad(gradient.sum(), scale)[0].item() == 4
    gradient, value = nt.func.grad_and_value(energy)(nt.ones(2))
    assert not gradient.requires_grad and not value.requires_grad


def test_a_jacobian_takes_a_few_ops_for_each_output():
    with nt.profiler.profile() as session:
        nt.autograd.functional.jacobian(lambda x: x * nt.ones(100), nt.ones(()))
    assert sum(event.count for event in session.key_averages()) < 1000


def test_strict_refuses_an_unused_input():
    with pytest.raises(RuntimeError, match="independent"):
        nt.autograd.functional.jacobian(lambda x, y: x * 2, (nt.ones(1), nt.ones(1)), strict=True)


def test_vmap_draws_as_it_is_told(device):
    own = nt.Generator().manual_seed(0)

    def draws(randomness, generator=None):
        noise = nt.vmap(lambda x: nt.rand((), generator=generator, device=device), 0, 0, randomness)
        return noise(nt.zeros(4)).tolist()

    for generator in None, own:
        assert len(set(draws("same", generator) + draws("same", generator))) == 2
        assert len(set(draws("different", generator))) == 4
        with pytest.raises(RuntimeError, match="randomness"):
            draws("error", generator)
    assert nt.rand(1).item() < 1


def test_gradcheck_finds_a_wrong_forward_mode_and_an_unsteady_backward():
    class Unsteady(nt.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: gradient * (2 + 1e-9 * nt.rand(()).double()))
        jvp = staticmethod(lambda ctx, tangent: tangent * 3)

    def check(**options):
        x = nt.ones(2, dtype=nt.float64, requires_grad=True)
        return nt.autograd.gradcheck(Unsteady.apply, x, raise_exception=False, **options)

    assert check(nondet_tol=1e-6) and not check()
    assert not check(nondet_tol=1e-6, check_forward_ad=True)


MASKS = {  # name: (a function of a table and three indices, whether one call is enough)
    "window": (lambda fw, t, b, q, k: q.new_ones((), dtype=fw.bool) & (abs(q - k) < 2), True),
    "lookup": (lambda fw, t, b, q, k: (t[b, q] == t[b, fw.where(k < 4, k, 0)]).to(k.device), True),
    "dtypes": (lambda fw, t, b, q, k: 1 - q.int() // 2 * t[0, 1] + k / 2, True),
    "rows": (lambda fw, t, b, q, k: t[b][q] + k, False),
    "reduction": (lambda fw, t, b, q, k: q.sum() + (t[0] < k).sum(), False),
    "constant": (lambda fw, t, b, q, k: t[0, 0] * 1, False),
}


@pytest.mark.parametrize("name", MASKS)
def test_nested_vmaps_over_indices(name, device, torch):
    mask, takes_one_call = MASKS[name]

    def built(fw, device):
        table, calls = fw.tensor([[3, 3, 1, 0], [2, 1, 1, 2]], device=device), []

        def function(*indices):
            calls.append(indices)
            return mask(fw, table, *indices)

        mapped = function
        for dims in (None, 0, None), (None, None, 0), (0, None, None):
            mapped = fw.vmap(mapped, dims)
        return mapped(*(fw.arange(count, device=device) for count in (2, 3, 5))), len(calls)

    (ours, calls), (theirs, _) = built(nt, device), built(torch, "cpu")
    assert type(ours) is nt.Tensor and str(ours.dtype) == str(theirs.dtype)
    assert ours.tolist() == theirs.tolist() and (calls == 1) == takes_one_call


def test_vmap_refuses_to_change_a_tensor_once_for_each_slice(device):
    rows, total = nt.ones(3, 2, 2, device=device), nt.zeros(2, device=device)
    for function in lambda row: total.add_(1), nt.nn.BatchNorm1d(2, device=device):
        with pytest.raises(RuntimeError, match="not mapped"):
            nt.vmap(function)(rows)
    harmless = nt.vmap(lambda row: (row.mul_(2) + total.fill_(1)).relu_())
    assert harmless(rows).unique().tolist() == [3] and rows.unique().tolist() == [2]


def test_forward_mode_refuses_to_lose_a_tangent_under_no_grad():
    def scaled(x, detach):
        with nt.no_grad():
            factor = (x.detach() if detach else x) * nt.ones_like(x) * x.shape[0]
        return factor * x

    x = nt.full((1,), 3.0)
    assert nt.func.jvp(lambda x: scaled(x, True), (x,), (x,))[1].item() == 9
    with pytest.raises(NotImplementedError, match="no_grad"):
        nt.func.jvp(lambda x: scaled(x, False), (x,), (x,))
    with nt.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no_grad"):
        scaled(nt.autograd.forward_ad.make_dual(x, x), False)
    assert scaled(x.requires_grad_(), False).item() == 9


def test_vmap_refuses_to_drop_a_dimension_that_a_result_has():
    assert nt.vmap(lambda x: nt.ones(()), out_dims=None)(nt.arange(3.0)).item() == 1
    with pytest.raises(ValueError, match="out_dims"):
        nt.vmap(nt.neg, out_dims=None)(nt.arange(3.0))


def test_functional_call_hands_back_assigned_buffers_and_checks_ties():
    class Counting(nt.nn.Linear):
        def forward(self, x):
            self.calls = self.calls + 1

    module, state = Counting(1, 1), {"calls": nt.ones(())}
    module.register_buffer("calls", nt.zeros(()))
    nt.func.functional_call(module, state, 0)
    assert (state["calls"].item(), module.calls.item()) == (2, 0)
    module.bias = module.weight
    with pytest.raises(ValueError, match="tied"):
        nt.func.functional_call(module, {"weight": nt.ones(1), "bias": nt.ones(1)}, 0)
