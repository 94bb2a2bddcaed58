"""Sparse tensors in coordinate form give PyTorch's values and gradients, or refuse."""

import pytest

import novatorch
from twins import assert_same, normal

POSITIONS = [[2, 0, 2, 1], [1, 4, 1, 0]]  # one comes twice


@pytest.mark.parametrize("columns", [1, 6])
def test_values_and_gradients(columns, device, torch):
    def results(fw, device):
        values, right = normal(fw, 4, device=device), normal(fw, 5, columns, device=device)
        positions, weight = fw.tensor(POSITIONS, device=device), normal(fw, 3, 5, device=device)
        x = fw.sparse_coo_tensor(positions, values.requires_grad_(), (3, 5), check_invariants=True)
        tidy, changed = x.coalesce(), weight.clone()
        changed += x
        products = fw.sparse.mm(x, right.requires_grad_()), fw.sparse.mm(tidy.t(), weight)
        dense = changed, weight - x * 2, (weight * tidy).to_dense(), x.to_dense(), *products
        sum(y.square().sum() for y in dense).backward()
        facts = x.is_sparse, x.shape, x._nnz(), tidy._nnz(), x.device == values.device
        return dense, tidy.indices(), tidy.values(), values.grad, right.grad, facts

    assert_same(results(novatorch, device), results(torch, "cpu"))


def test_other_ops_and_bad_arguments_are_refused():
    x = novatorch.sparse_coo_tensor(POSITIONS, [1.0, 2, 3, 4])
    assert x.shape == (3, 5) and x.layout == novatorch.sparse_coo
    for call in x.exp, x.tolist, lambda: novatorch.cat([x, x]), lambda: x[0], lambda: x + x:
        with pytest.raises(NotImplementedError, match="to_dense"):
            call()
    with pytest.raises(RuntimeError, match="coalesce"):
        x.values()
    with pytest.raises(RuntimeError, match="outside"):
        novatorch.sparse_coo_tensor(POSITIONS, [1.0] * 4, (2, 5), check_invariants=True)
