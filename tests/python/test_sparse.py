"""Sparse tensors and sparse gradients, beyond the values that parity/sparse.py compares."""

import copy
import pickle

import pytest

import novatorch as nt
from twins import assert_same, normal

POSITIONS = [[2, 0, 2, 1], [1, 4, 1, 0]]  # one comes twice
HUGE = 10**8


def test_other_ops_and_bad_arguments_are_refused():
    x = nt.sparse_coo_tensor(POSITIONS, [1.0, 2, 3, 4])
    assert x.shape == (3, 5) and x.layout == nt.sparse_coo
    for call in x.exp, x.tolist, x.numpy, lambda: x[1:], lambda: nt.zeros(2, layout=x.layout):
        with pytest.raises(NotImplementedError, match=r"to_dense|to_sparse"):
            call()
    for call, message in (
        (x.values, "coalesce"),
        (x.to_dense().values, "sparse"),
        (x.crow_indices, "sparse_csr"),
        (lambda: x + 1, "number"),
        (lambda: setattr(x, "data", x.to_dense()), "layout"),
        (lambda: x @ nt.ones(4, 1), r"\[m, k\]"),
        (lambda: nt.sparse_coo_tensor(POSITIONS, [1.0] * 4, (2, 5)), "outside"),
        (lambda: nt.sparse_coo_tensor(POSITIONS, [1.0] * 3), "entries"),
        (lambda: nt.sparse_csr_tensor([0, 2, 1], [0], [1.0]), "rise"),
        (lambda: nt.sparse_csr_tensor([0, 2], [1, 0], [1, 2], check_invariants=True), "sorted"),
    ):
        with pytest.raises(RuntimeError, match=message):
            call()


@pytest.mark.parametrize("dtype", [nt.float64, nt.complex128])
def test_first_and_second_derivatives_agree_with_differences(dtype):
    def function(values, dense):
        x = nt.sparse_coo_tensor(POSITIONS, values)
        csr, square = x.to_sparse_csr(), nt.sparse.mm(x, x.t())
        dense_results = csr @ dense, dense.T @ x.t(), x[2].to_dense(), square.to_dense()
        sparse_results = nt.sparse.sampled_addmm(csr, dense[:3], dense.T), x.to_sparse_csc().sin()
        if not dtype.is_complex:
            sparse_results += nt.sparse.softmax(x, 0), nt.cat([x, x * dense[:, 0]])
        return nt.cat([y.to_dense().flatten() for y in dense_results + sparse_results])[::3] ** 2

    inputs = [nt.randn(size, dtype=dtype, requires_grad=True) for size in (4, (5, 2))]
    assert nt.autograd.gradcheck(function, inputs, fast_mode=True)
    assert nt.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_transforms_and_compile_see_the_dense_result():
    x, weight = nt.sparse_coo_tensor(POSITIONS, [1.0, 2, 3, 4]), normal(nt, 6, 2)
    ids = nt.tensor([[0, 5, 5, 1, 2], [3, 3, 1, 0, 0]])

    def results(sparse):
        def loss(weight, ids):
            rows = nt.nn.functional.embedding(ids, weight, padding_idx=1, sparse=sparse)
            return ((x if sparse else x.to_dense()) @ rows.tanh()).square().sum()

        leaf = weight.clone().requires_grad_()
        nt.compile(loss)(leaf, ids[0]).backward()
        each = nt.vmap(nt.func.grad(loss), (None, 0))(weight, ids)
        return (
            leaf.grad.to_dense(),
            each,
            nt.func.jvp(lambda w: loss(w, ids[0]), (leaf,), (weight,)),
        )

    assert_same(results(True), results(False), 1e-5)
    with pytest.raises(NotImplementedError, match="tangent"):
        nt.func.jvp(lambda y: y.to_sparse().to_dense(), (weight,), (weight,))


def test_nothing_grows_with_the_dense_size(device):
    values = nt.ones(2, device=device, requires_grad=True)
    x = nt.sparse_coo_tensor([[5, HUGE - 1], [HUGE - 1, 7]], values, (HUGE, HUGE))
    total = nt.sparse.sum(nt.sparse.mm(x, x) + nt.sparse.softmax(x, 1) * x.t().t())
    total.backward()
    assert (total.item(), values.grad.tolist()) == (3, [2, 2])


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("convert", ["to_sparse", "to_sparse_csr", "to_sparse_csc"])
def test_printing_and_copies(convert, torch):
    ours, theirs = (
        getattr(fw.eye(3, 4).double(), convert)().requires_grad_() for fw in (nt, torch)
    )
    assert repr(ours) == repr(theirs)
    for twin in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert twin.requires_grad
        nt.testing.assert_close(twin, ours)


@pytest.mark.parametrize(
    "op", [lambda x: x.to(copy=True), lambda x: x.double(), lambda x: x * 2, lambda x: x.relu()]
)
def test_a_result_has_indices_of_its_own(op, device):
    dense = nt.eye(3, device=device)
    coo, csr = dense.to_sparse(), dense.to_sparse_csr()
    for indices in op(coo).indices(), op(csr).col_indices(), op(csr).crow_indices():
        indices.zero_()
    assert coo.to_dense().equal(dense) and csr.to_dense().equal(dense)
    assert csr.crow_indices().tolist() == [0, 1, 2, 3]


def test_a_module_with_a_sparse_buffer_and_a_sparse_parameter_trains(device):
    module = nt.nn.Module()
    module.register_buffer("graph", nt.eye(3).to_sparse_csr())
    module.weight = nt.nn.Parameter(nt.eye(3).flip(0).to_sparse())
    module = copy.deepcopy(module).to(device, nt.float64)
    module.load_state_dict(module.state_dict())
    (module.graph @ (module.weight @ nt.ones(3, 2, device=device).double())).sum().backward()
    nt.optim.SGD(module.parameters(), lr=0.25).step()
    assert module.weight.values().tolist() == [0.5] * 3


@pytest.mark.parametrize(
    ("name", "settings"),
    [("SGD", {}), ("SGD", {"momentum": 0.9}), ("Adagrad", {}), ("AdamW", {}), ("Rprop", {})],
)
def test_a_sparse_gradient_is_clipped_and_stepped_as_the_dense_one(name, settings, device):
    def trained(sparse):
        table = nt.nn.Embedding.from_pretrained(
            normal(nt, 6, 3, device=device), False, sparse=sparse
        )
        scale = nt.nn.Parameter(nt.ones(3, device=device))
        optimizer = getattr(nt.optim, name)([table.weight, scale], lr=0.1, **settings)
        for ids in [1, 4, 1], [0, 4], [1, 2]:
            optimizer.zero_grad(set_to_none=len(ids) == 3)
            for part in ids, ids[:1]:
                (table(nt.tensor(part, device=device)) * scale).square().sum().backward()
            norm = nt.nn.utils.clip_grad_norm_([table.weight, scale], 1.0)
            nt.nn.utils.clip_grad_value_([table.weight], 0.2)
            optimizer.step()
        assert table.weight.grad.is_sparse == sparse
        return table.weight, scale, norm

    assert_same(trained(True), trained(False), 1e-5)


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "SparseAdam"])
def test_a_step_needs_no_memory_of_the_tables_size(name, gpu):
    table = nt.nn.Embedding(2**16, 8, sparse=True, device=gpu)
    optimizer = getattr(nt.optim, name)(table.parameters(), lr=0.1)
    for _ in range(2):  # the first step makes the state
        nt.cuda.reset_peak_memory_stats()
        before = nt.cuda.memory_allocated()
        table(nt.tensor([3, 9, 3], device=gpu)).sum().backward()
        optimizer.step()
    assert nt.cuda.max_memory_allocated() - before < table.weight.nbytes / 20
