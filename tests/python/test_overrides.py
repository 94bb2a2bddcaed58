"""`__torch_function__` of subclasses, other classes and modes. PyTorch runs the same tests."""

import copy
import inspect
import pickle
import subprocess
import sys
import threading

import pytest

import novatorch


def recorder(fw):
    class Recorder(fw.overrides.TorchFunctionMode):
        calls = []

        def __torch_function__(self, func, types, args=(), kwargs=None):
            self.calls.append(func)
            return func(*args, **(kwargs or {}))

    return Recorder()


def test_ops_on_a_subclass_give_the_subclass_and_its_gradients(fw):
    class Tagged(fw.Tensor):
        pass

    leaf = fw.ones(2, 2, requires_grad=True)
    x, F = leaf.as_subclass(Tagged), fw.nn.functional
    results = [x + 1, 2 - x, leaf @ x, -x, x[0], x.T, x.sort()[1], fw.cat([leaf, x]), x.half()]
    results += [F.relu(x), F.mse_loss(leaf, target=x), fw.linalg.norm(x), fw.nn.Linear(2, 1)(x)]
    assert {type(y) for y in [*results, *x]} == {Tagged}
    assert (len(x), float(x.detach().sum()), x.shape, x.__eq__(None)) == (
        2,
        4,
        (2, 2),
        NotImplemented,
    )
    (x * x).sum().backward()
    assert type(leaf.grad) is type(fw.nn.Parameter(leaf) * 2) is fw.Tensor
    assert leaf.grad.tolist() == [[2, 2], [2, 2]]
    assert repr(x.detach()[0]) == "Tagged([1., 1.])"


def test_a_subclass_takes_over_a_function_also_as_a_parameter(fw):
    class Halved(fw.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func is fw.nn.functional.linear:
                return func(args[0], args[1].as_subclass(fw.Tensor) / 2)
            return super().__torch_function__(func, types, args, kwargs)

    layer = fw.nn.Linear(2, 1, bias=False)
    layer.weight = fw.nn.Parameter(fw.ones(1, 2).as_subclass(Halved))
    assert type(layer.weight) is Halved and isinstance(layer.weight, fw.nn.Parameter)
    assert layer(fw.ones(2)).item() == 1
    layer(fw.ones(2)).backward()
    fw.optim.SGD(layer.parameters(), lr=1).step()
    assert layer.weight.tolist() == [[0.5, 0.5]]


def test_a_class_that_is_no_tensor_takes_over_too(fw):
    class Duck:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return NotImplemented if func is fw.sin else func

    x, F = fw.ones(1), fw.nn.functional
    assert [fw.mean(Duck()), fw.stack([x, Duck()]), x * Duck(), F.softmax(input=Duck(), dim=0)] == [
        fw.mean,
        fw.stack,
        fw.Tensor.mul,
        F.softmax,
    ]
    with pytest.raises(TypeError):
        fw.sin(Duck())


def test_the_most_derived_class_goes_first(fw):
    class Base(fw.Tensor):
        pass

    class Derived(Base):
        pass

    class Other(fw.Tensor):
        pass

    assert type(Base([1.0]) + Derived([1.0])) is Derived
    with pytest.raises(TypeError):
        fw.add(Base([1.0]), Other([1.0]))


def test_a_mode_sees_each_call_of_its_thread_once(fw):
    T, F, x = fw.Tensor, fw.nn.functional, fw.ones(2)
    other = threading.Thread(target=x.cos)
    with recorder(fw) as mode:
        fw.zeros(2), x + 1, 1 - x, x[0], x.add_(1), F.dropout(x), x.dtype, fw.is_grad_enabled()
        other.start(), other.join()
        with fw._C.DisableTorchFunction():
            x.sin()
    expected = [fw.zeros, T.add, T.__rsub__, T.__getitem__, T.add_, F.dropout, T.dtype.__get__]
    assert mode.calls == expected


def test_a_function_of_ones_own_can_be_made_overridable(fw):
    def double(x):
        if fw.overrides.has_torch_function((x,)):
            return fw.overrides.handle_torch_function(double, (x,), x)
        return 2 * x

    with recorder(fw) as mode:
        assert double(2) == 4
    assert mode.calls == [double]


def test_an_overridable_function_still_looks_like_a_function():
    relu = novatorch.nn.functional.relu
    assert list(inspect.signature(relu).parameters) == ["input", "inplace"]
    assert pickle.loads(pickle.dumps(relu)) is copy.deepcopy(relu) is relu


def test_functions_check_their_arguments_only_once_something_overrides():
    program = """
import copy, novatorch as nt
from novatorch.nn.functional import relu
copy.deepcopy(nt.nn.Linear(1, 1))
assert relu.__code__.co_varnames[0] == "input"
class Named(nt.Tensor):
    __torch_function__ = classmethod(lambda cls, func, *call: func)
assert relu(Named(1)) is relu
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_subclass_keeps_its_slots_and_ends_when_the_library_lets_go(fw):
    ended = []

    class Noted(fw.Tensor):
        __slots__ = ("note",)

        def __del__(self):
            ended.append(getattr(self, "note", None))

    x, gradient = fw.ones(1, requires_grad=True), fw.Tensor._make_subclass(Noted, fw.ones(1))
    assert not hasattr(gradient, "note")
    gradient.note, x.grad = "kept", gradient
    del gradient
    assert x.grad.note == "kept" and not ended
    x.grad = None
    assert ended == ["kept"]


def test_functions_that_are_written_in_python_take_out(fw):
    x, out = fw.tensor([[3.0, 0], [0, 4]]), fw.empty(0)
    assert fw.linalg.norm(x, dim=0, out=out) is out and out.tolist() == [3, 4]
    assert fw.special.entr(x[0] / 3, out=out) is out and out.tolist() == [0, 0]
    assert fw.linalg.eigh(x, out=(out, fw.empty(0))).eigenvalues is out and out.tolist() == [3, 4]
    assert fw.fft.fftfreq(3, out=fw.empty(0).double())[1].item() == 1 / 3
    with pytest.raises(RuntimeError):
        fw.linalg.vector_norm(x.requires_grad_(), dim=0, out=out)


def test_torch_dispatch_is_refused():
    class Wrapper(novatorch.Tensor):
        __torch_dispatch__ = classmethod(print)

    with pytest.raises(NotImplementedError, match="__torch_dispatch__"):
        Wrapper([1.0]) + 1
