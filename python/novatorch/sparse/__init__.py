"""Sparse tensors in the layouts COO, CSR and CSC, and the ops that only they have."""

from novatorch.sparse import _tensor as _tensor
from novatorch.sparse._arithmetic import log_softmax, softmax, sum
from novatorch.sparse._layouts import check_sparse_tensor_invariants
from novatorch.sparse._products import addmm, mm, sampled_addmm

__all__ = [
    "addmm",
    "check_sparse_tensor_invariants",
    "log_softmax",
    "mm",
    "sampled_addmm",
    "softmax",
    "sum",
]
