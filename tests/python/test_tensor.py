"""Tensor as a Python object: identity, lifetime, arguments and errors."""

import copy
import gc
import pickle
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import novatorch as nt
from novatorch.nn import functional as F


class Tagged(nt.Tensor):
    pass


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_a_tensor_keeps_its_class_and_attributes_while_only_the_core_holds_it():
    x = nt.ones(2, requires_grad=True)
    x.grad = nt.zeros(2).as_subclass(Tagged)
    x.grad.note = "kept"
    x.grad.itself = x.grad
    gc.collect()
    assert x.grad is x.grad.itself
    del x.grad.itself
    assert (type(x.grad), x.grad.note) == (Tagged, "kept")


def test_what_hangs_on_a_tensor_dies_with_it(no_collector):
    x, note = nt.ones(2, requires_grad=True), Tagged(1)
    x.grad = nt.zeros(2)
    x.grad.note = note
    reference = weakref.ref(note)
    del x, note
    assert reference() is None


@pytest.mark.parametrize("through", ["attribute", "hook", "hook on a result", "context"])
def test_cycles_are_collected(through):
    class Keep(nt.autograd.Function):
        @staticmethod
        def forward(ctx, x, box):
            ctx.box = box
            return x * 2

    box, x = [], nt.ones(2, requires_grad=True)
    if through == "attribute":
        x.box = box
    elif through == "context":
        x = Keep.apply(x, box)
    else:
        x = x if through == "hook" else x * 2
        x.register_hook(lambda gradient, box=box: None)
    box.append(x)
    reference = weakref.ref(x)
    del x, box
    gc.collect()
    assert reference() is None


def test_a_hook_survives_collection_while_the_graph_needs_it():
    seen, x = [], nt.ones(2, requires_grad=True)
    middle = x * 2
    middle.itself = middle
    middle.register_hook(seen.append)
    loss = middle.sum()
    del middle
    gc.collect()
    loss.backward()
    assert [gradient.tolist() for gradient in seen] == [[1, 1]]


def test_calls_leak_no_references():
    x, sizes = nt.ones(2, 3), [3, 2]
    watched = x, sizes, nt.float32, nt.Tensor, x.device, nt.Size
    before = [sys.getrefcount(item) for item in watched]
    for _ in range(20):
        x.view(sizes), x + 1, x.to(nt.float32), x.max(0), x[[0]], x.shape[1:], x.device, x.split(1)
        with pytest.raises(TypeError):
            x.sum(sizes, colour=1)
    gc.collect()
    assert [sys.getrefcount(item) for item in watched] == before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x + nt.ones(4), RuntimeError, r"\[2, 3\] and \[4\]"),
        (lambda x: x.sum(2), IndexError, "out of range"),
        (lambda x: x.size(2), IndexError, "out of range"),
        (lambda x: x[2], IndexError, "out of"),
        (lambda x: x[0.5], IndexError, "valid indices"),
        (lambda x: x[::-1], ValueError, "flip"),
        (lambda x: x.sum(colour=1), TypeError, "unexpected keyword argument 'colour'"),
        (lambda x: x.sum(0, dim=0), TypeError, "multiple values for argument 'dim'"),
        (lambda x: x.transpose(0), TypeError, "missing the argument 'dim1'"),
        (lambda x: x.unsqueeze(0.5), TypeError, "needs int for the argument 'dim', but got float"),
        (lambda x: x.view(2, "3"), TypeError, "but got str"),
        (lambda x: x.exp(1), TypeError, "too many"),
        (lambda x: x + "1", TypeError, "unsupported operand"),
        (lambda x: x + 2**70, OverflowError, "too big|too large"),
        (lambda x: x.div(2, rounding_mode="up"), ValueError, "trunc floor"),
        (
            lambda x: nt.autocast("meta", nt.half).__enter__(),
            (RuntimeError, ValueError),
            "autocast",
        ),
        (lambda x: x.to("tpu"), RuntimeError, "tpu"),
        (lambda x: x.long().addcmul_(x, x), RuntimeError, "can't be cast"),
        (lambda x: x.mean(dtype=nt.int64), RuntimeError, "mean: got dtype=int64"),
        (lambda x: x.nanmean(dtype=nt.bool), RuntimeError, "nanmean: got dtype=bool"),
        (lambda x: x.allclose(x, rtol=-1), RuntimeError, "rtol=-1"),
        (lambda x: x.isclose(x, atol=-1), RuntimeError, "atol=-1"),
        (lambda x: x[0].norm("nuc"), RuntimeError, "two dimensions"),
        (lambda x: nt.searchsorted(x, x, sorter=x[:1].long()), RuntimeError, r"sorter \[1, 3\]"),
        (lambda x: F.softshrink(x, -0.5), RuntimeError, "lambd=-0.5"),
        (lambda x: F.triplet_margin_loss(x, x, x, margin=0), ValueError, "margin=0"),
        (lambda x: F.max_unpool2d(x[None], x[None, :1].long(), 2), RuntimeError, "got indices"),
        (lambda x: bool(x), RuntimeError, "ambiguous"),
        (lambda x: x.item(), RuntimeError, "6 elements"),
        (lambda x: float(x), ValueError, "one element"),
        (lambda x: len(x.sum()), TypeError, "0-d"),
        (lambda x: nt.tensor([[1], [2, 3]]), ValueError, "length 1 at dim 1"),
        (lambda x: nt.tensor([1, [2]]), TypeError, "expected a number"),
        (lambda x: nt.tensor([[1], 2]), TypeError, "expected a sequence"),
        (lambda x: nt.tensor(["a"]), TypeError, "could not infer"),
        (lambda x: nt.empty(2**30, 2**25), nt.OutOfMemoryError, "memory"),
        (lambda x: nt.einsum("ij,jk", x), RuntimeError, "number of terms"),
        (lambda x: nt.linalg.cholesky(x @ -x.T), RuntimeError, "positive-definite"),
        (lambda x: nt.linalg.inv(x @ x.T), RuntimeError, "singular"),
        (lambda x: nt.from_numpy(np.ones(3)[::-1]), ValueError, "negative stride"),
        (lambda x: nt.from_numpy(np.ones(3, ">f4")), ValueError, "byte order"),
        (lambda x: nt.from_numpy(np.array(["a"])), TypeError, "supported types"),
        (lambda x: x.requires_grad_().numpy(), RuntimeError, "detach"),
    ],
)
def test_misuse_raises_and_leaves_the_library_usable(call, error, message):
    x = nt.ones(2, 3)
    with pytest.raises(error, match=message):
        call(x)
    assert x.sum().item() == 6


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.H,
        lambda x: x.mT,
        lambda x: "a" in x,
        lambda x: x.fliplr(),
        lambda x: x.fill_diagonal_(1),
        lambda x: x.gather(0, x.long() * 2),
        lambda x: x.cauchy_(sigma=0),
        lambda x: x.put(x.long(), x.double()),
        lambda x: x.gcd(x),
        lambda x: x.long().bincount(minlength=-1),
        lambda x: x.addcdiv(x.long(), x.long()),
        lambda x: x.tensor_split(x[0]),
        lambda x: x.take_along_dim(x.bool(), 0),
        lambda x: (x.requires_grad_() * 1j).sum().backward(),
        lambda x: [(x.clone().requires_grad_() * x).sum(), x.resize_(1)][0].backward(),
    ],
)
def test_a_mistake_raises_as_in_pytorch(mistake, torch):
    for fw in nt, torch:
        with pytest.raises(RuntimeError):
            mistake(fw.ones(2))


def test_corner_cases_have_the_values_of_pytorch(torch):
    def program(fw):
        x, z = fw.ones(2, 2), fw.ones(2, dtype=fw.complex64)
        x[True].zero_()
        z.real, z.imag = 2, fw.arange(2.0)
        slopes = fw.gradient(fw.tensor([1, float("inf"), 3, 5]))[0]
        untouched = x.scatter(0, fw.zeros(0).long(), fw.ones(0))
        return str([y.tolist() for y in (untouched, z, slopes, fw.ones(1, 0).corrcoef())])

    assert program(nt) == program(torch)


def test_unique_passes_a_gradient_to_the_first_of_equal_values():
    x = nt.tensor([2.0, 1, 2], requires_grad=True)
    x.unique().sum().backward()
    assert x.grad.tolist() == [1, 1, 0]


def test_numpy_shares_memory_both_ways_and_keeps_it_alive():
    array = np.arange(12.0).reshape(3, 4)[:, ::2]
    x = nt.from_numpy(array)
    x[0, 1] = -1
    back = x.t().numpy()
    back[1, 2] = -2
    assert array.tolist() == [[0, -1], [4, 6], [8, -2]]
    reference = weakref.ref(array)
    del array, x
    assert back[1, 0] == -1
    del back
    assert reference() is None


def test_numpy_values_mix_with_tensors():
    x = nt.ones(2)
    assert (np.float64(2) * x).dtype == (x * np.float32(2)).dtype == nt.float32
    assert (np.ones(2) + x).tolist() == (x + np.ones(2)).tolist() == [2, 2]
    assert nt.zeros(np.int64(2), nt.tensor(3)).shape == (2, 3)
    assert np.array([x[0], x[1]]).tolist() == np.asarray(x, dtype=int).tolist() == [1, 1]
    assert np.array([x, x]).shape == (2, 2)
    assert np.exp(x * 0).tolist() == [1, 1]
    assert nt.tensor(np.arange(3)[::-1]).tolist() == [2, 1, 0]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_class_attributes_and_ties(duplicate, device):
    weight = nt.nn.Parameter(nt.arange(6.0, device=device).view(2, 3).t().bfloat16())
    weight.note = [1]
    first, second, kinds = duplicate([weight, weight, (nt.int8, weight.shape, weight.device)])
    assert first is second and type(first) is nt.nn.Parameter and first.requires_grad
    assert first.equal(weight) and first.data_ptr() != weight.data_ptr() and first.note == [1]
    assert kinds == (nt.int8, (3, 2), weight.device) and type(kinds[1]) is nt.Size


def test_tensors_hash_by_identity_and_compare_with_anything():
    x, y = nt.ones(2), nt.ones(2)
    assert len({x, y, x}) == 2
    assert x not in (None, "text")
    assert 1 in x


def test_to_returns_the_same_tensor_unless_something_changes(device):
    x = nt.ones(2, device=device)
    assert x.to(device) is x.to(x) is x.to(device, nt.float32, non_blocking=True) is x.float() is x
    assert x.to(device, copy=True) is not x
    assert x.cpu().to(x.half()).type() == x.half().type()


@pytest.mark.parametrize("counts", [[2, 0, 4], [2]])
def test_repeat_interleave_needs_no_values_when_it_is_told_the_size(device, counts):
    x, repeats = nt.arange(3, device=device), nt.tensor(counts, device=device)
    assert x.repeat_interleave(repeats, output_size=6).equal(x.repeat_interleave(repeats))
    assert x.to("meta").repeat_interleave(repeats.to("meta"), output_size=6).shape == (6,)


def test_the_meta_device_has_shapes_and_no_values():
    with nt.device("meta"):
        layer = nt.nn.Linear(2**20, 2**20)
        y = layer(nt.randn(3, 2**20)).relu().sum(1)
    assert (y.shape, y.device.type, nt.ones(1).device.type) == ((3,), "meta", "cpu")
    with pytest.raises(RuntimeError, match="meta"):
        y[0].item()


def test_the_default_dtype_steers_factories():
    nt.set_default_dtype(nt.float64)
    try:
        made = nt.tensor(0.1), nt.ones(1), nt.arange(2) / 2, nt.Tensor([1]), nt.randn(1)
    finally:
        nt.set_default_dtype(nt.float32)
    assert {x.dtype for x in made} == {nt.float64}
    assert made[0].item() == 0.1


def test_the_short_api_starts_on_the_best_device():
    best = "cuda" if nt.cuda_available() else "cpu"
    made = nt.Tensor.randn([2, 3]), nt.Tensor.zeros([2, 3]), nt.Tensor.from_numpy(np.ones((2, 3)))
    assert {(x.device.type, x.dtype, x.shape) for x in made} == {(best, nt.float32, (2, 3))}
    assert nt.Tensor.ones([2]).astype(nt.DType.float16).dtype is nt.float16


def test_from_file_maps_a_file(tmp_path):
    path = tmp_path / "values"
    nt.from_file(path, shared=True, size=3, dtype=nt.int32).fill_(7)
    assert nt.from_file(path, size=3, dtype=nt.int32).add_(1).tolist() == [8, 8, 8]
    assert np.fromfile(path, np.int32).tolist() == [7, 7, 7]
    with pytest.raises(RuntimeError, match="12 bytes"):
        nt.from_file(path, size=4)


def test_threads_have_their_own_modes_and_share_tensors(device):
    x, results = nt.ones(256, 256, device=device, requires_grad=True), []

    def work():
        results.append(nt.autograd.grad((x @ x).sum(), x)[0][0, 0].item())

    threads = [threading.Thread(target=work) for _ in range(4)]
    with nt.no_grad():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert results == [512] * 4


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_importing_loads_neither_numpy_nor_the_driver():
    facts = "'numpy' in sys.modules, 'libcuda' in open('/proc/self/maps').read()"
    script = f"import novatorch, sys; print({facts})"
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False"] * 2
    )


def test_assert_close_says_where_values_differ():
    nt.testing.assert_close({"a": [nt.ones(2), 1.0]}, {"a": [nt.ones(2) + 1e-6, 1.0]})
    with pytest.raises(AssertionError, match=r"(?s)1 / 2.*index \(1,\).*item \[0\]"):
        nt.testing.assert_close([nt.tensor([1, 2])], [nt.tensor([1, 3])])
    with pytest.raises(AssertionError, match="dtype"):
        nt.testing.assert_close(nt.ones(1), nt.ones(1).double())
    with pytest.raises(AssertionError, match="not close"):
        nt.testing.assert_close(nt.tensor(nt.nan), nt.tensor(nt.nan))


@pytest.mark.parametrize("largest", [False, True])
def test_topk_of_a_long_row_is_the_start_of_its_sort(device, largest):
    spread = nt.randn(2000, device=device)
    spread[[5, 1500]], spread[7] = float("nan"), float("inf")
    floats = nt.stack([spread, spread.round(), spread.sort().values, nt.zeros_like(spread)])
    extremes = nt.tensor([[2**63 - 1] * 2000, [-(2**63)] * 2000], device=device)
    for rows in floats, extremes:
        order = rows.sort(descending=largest).indices
        for k in 1, 3, 100:
            assert rows.topk(k, largest=largest).indices.tolist() == order[:, :k].tolist()


def test_control_flow_ops_run_their_functions():
    x = nt.ones(2)
    assert nt.cond(x.sum() > 3, nt.neg, lambda x: x * 5, (x,)).tolist() == [5, 5]
    assert nt.while_loop(lambda x: x.sum() < 9, lambda x: (x * 2,), (x,))[0].tolist() == [8, 8]


def test_the_older_assert_allclose_ignores_the_dtype():
    nt.testing.assert_allclose(nt.ones(2).double(), [1, 1 + 1e-6])
    with pytest.raises(AssertionError):
        nt.testing.assert_allclose(nt.ones(2), [1, 1.001])
