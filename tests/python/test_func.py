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
    "third_order": lambda fw, x, y: fw.func.jacfwd(fw.func.jacfwd(fw.func.jacrev(energy)))(x),
    "jacrev_of_jacfwd": lambda fw, x, y: fw.func.jacrev(fw.func.jacfwd(curve))(x, y),
    "chunks": lambda fw, x, y: [fw.func.jacrev(curve, chunk_size=n)(x, y) for n in (1, 4)],
    "linearize": lambda fw, x, y: fw.func.linearize(energy, x)[1](x + 1),
    "gradient_for_a_tangent": lambda fw, x, y: fw.func.grad(
        lambda v: fw.func.jvp(fw.func.grad(energy), (x,), (v,))[1].square().sum()
    )(x + 1),
    "batched_gradients": lambda fw, x, y: fw.autograd.grad(
        x.requires_grad_().cumprod(0), x, fw.eye(3), is_grads_batched=True
    ),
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


@pytest.mark.parametrize("fast_mode", [False, True])
def test_gradcheck_and_gradgradcheck_check_each_mode_alone_and_mapped(device, fast_mode):
    def function(x, z):
        return x.softmax(0) * z.abs(), z * x, x.argmax()

    x = nt.tensor([0.5, -1.0], dtype=nt.float64, device=device, requires_grad=True)
    inputs = x, nt.complex(x, x + 2).detach().requires_grad_()
    options = {"fast_mode": fast_mode, "check_batched_grad": True}
    assert nt.autograd.gradcheck(
        function, inputs, check_forward_ad=True, check_batched_forward_grad=True, **options
    )
    assert nt.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)
    with pytest.raises(RuntimeError, match="Jacobian mismatch for output 1"):
        nt.autograd.gradcheck(lambda x: (x + 1, x * x.detach()), x, fast_mode=fast_mode)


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
