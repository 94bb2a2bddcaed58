"""Custom ops: their schemas, kernels, gradients and autocast rules."""

from collections.abc import Sequence

import numpy as np
import pytest

import novatorch as nt
from novatorch import Tensor


def scaled_sine():
    @nt.library.custom_op("tests::sine", mutates_args=())
    def sine(x: Tensor, factor: float = 2.0, *, shift: int | None = None) -> Tensor:
        return nt.from_numpy(factor * np.sin(x.numpy()) + (shift or 0))

    return sine


def test_a_schema_is_inferred_as_in_pytorch(torch):
    def schema(framework):
        T = framework.Tensor

        def f(a: T, b: list[T], c: T | None, n: Sequence[int], *, p: float = 0.5) -> tuple[T, T]:
            pass

        return framework.library.infer_schema(f, mutates_args=["b"], op_name="f")

    assert schema(nt) == schema(torch)


def test_a_gradient_comes_from_the_registered_formula_also_when_compiled():
    sine, x = scaled_sine(), nt.tensor([0.5, 1.0], requires_grad=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        sine(x).sum().backward()

    def setup_context(ctx, inputs, keyword_only_inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.factor = inputs[1]

    sine.register_autograd(
        lambda ctx, gradient: gradient * ctx.factor * ctx.saved_tensors[0].cos(),
        setup_context=setup_context,
    )

    def loss(x):
        return nt.ops.tests.sine(x * 3, shift=1).square().sum()

    for function in loss, nt.compile(loss):
        (gradient,) = nt.autograd.grad(function(x), x)
        nt.testing.assert_close(gradient, 12 * (2 * (3 * x).sin() + 1) * (3 * x).cos())


def test_lists_of_tensors_are_differentiated():
    @nt.library.custom_op("tests::scale_all", mutates_args=())
    def scale_all(xs: list[Tensor], factors: list[int]) -> list[Tensor]:
        return [x * factor for x, factor in zip(xs, factors, strict=True)]

    def backward(ctx, gradients):
        assert ctx.needs_input_grad == ([False, True], False)
        return scale_all(gradients, [2, 3]), None

    scale_all.register_autograd(backward)
    x = nt.ones(2, requires_grad=True)
    scale_all([nt.ones(1), x], [2, 3])[1].sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_fake_kernel_serves_the_meta_device_and_autocast_casts():
    sine = scaled_sine()
    sine.register_fake(lambda x, factor, *, shift: nt.empty_like(x))
    assert sine(nt.empty(3, device="meta")).is_meta
    sine.register_autocast("cpu", nt.float32)
    with nt.autocast("cpu"):
        assert sine(nt.ones(1, dtype=nt.bfloat16)).dtype == nt.float32


def test_a_library_has_overloads_and_kernels_for_each_key():
    with nt.library._scoped_library("scoped", "FRAGMENT") as library:
        library.define("grow.Tensor(Tensor x, Tensor by) -> Tensor")
        library.define("grow.Scalar(Tensor x, Scalar by=1) -> Tensor")
        library.define("clear(Tensor(a!) x, int[2] at=[0, 1]) -> ()")
        library.impl("grow.Tensor", nt.mul)
        library.impl("grow.Scalar", nt.add, "CUDA")
        library.impl("clear", lambda x, at: x.__setitem__(at, 0), "CPU")
        x, y = nt.full((3,), 3.0, requires_grad=True), nt.ones(3)
        assert nt.autograd.grad(nt.ops.scoped.grow(x, x).sum(), x)[0].tolist() == [6] * 3
        with pytest.raises(NotImplementedError, match="no kernel for cpu"):
            nt.ops.scoped.grow(x)
        nt.ops.scoped.clear.default(y)
        assert y.tolist() == [0, 0, 1]
        with pytest.raises(RuntimeError, match="mutated"):
            nt.ops.scoped.clear(x * 1)
        with pytest.raises(TypeError, match="missing the argument 'x'"):
            nt.ops.scoped.clear()
    assert not hasattr(nt.ops.scoped, "grow")


def test_atens_ops_are_the_built_in_ones():
    aten = nt.ops.aten
    assert aten.view(aten.add.Tensor(nt.ones(2), 1), [2, 1]).tolist() == [[2], [2]]
    with pytest.raises(NotImplementedError, match="no_such_op"):
        aten.no_such_op.default(1)
    with pytest.raises(NotImplementedError, match="built in"):
        nt.library.Library("aten", "IMPL").impl("add.Tensor", nt.sub, "CPU")


def test_opcheck_finds_what_is_wrong_with_an_op():
    @nt.library.custom_op("tests::sloppy", mutates_args=())
    def sloppy(x: Tensor) -> Tensor:
        return x.add_(1).sum()

    def failures(op):
        x = nt.ones(2, requires_grad=True)
        outcomes = nt.library.opcheck(op, (x,), raise_exception=False)
        return [name for name, outcome in outcomes.items() if outcome != "SUCCESS"]

    sloppy.register_fake(nt.empty_like)
    assert len(failures(sloppy)) == 4
    sine = scaled_sine()
    sine.register_fake(lambda x, factor, *, shift: nt.empty_like(x))
    sine.register_autograd(lambda ctx, gradient: gradient)
    assert failures(sine) == []
