"""Sparse tensors in the layouts COO, CSR and CSC, and the ops that only they have."""

from typing import Any

from novatorch._core import _types
from novatorch.sparse import _layouts
from novatorch.sparse import _tensor as _tensor
from novatorch.sparse._arithmetic import log_softmax, softmax, sum
from novatorch.sparse._layouts import check_sparse_tensor_invariants
from novatorch.sparse._products import addmm, mm, sampled_addmm


class _OlderType(type):
    """The class of FloatTensor and its kin, with which older programs make COO tensors."""

    dtype: _types.dtype

    def __call__(cls, *arguments: Any, device: _types.Device | None = None) -> Any:
        return _layouts.from_older_arguments(arguments, cls.dtype, device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return (
            isinstance(instance, _tensor.SparseTensor)
            and instance.is_sparse
            and instance.dtype is cls.dtype
        )


def _older_type(name: str, dtype: str) -> Any:
    return _OlderType(name, (), {"dtype": _types.DTYPES[dtype], "__module__": __name__})


DoubleTensor = _older_type("DoubleTensor", "float64")
FloatTensor = _older_type("FloatTensor", "float32")
HalfTensor = _older_type("HalfTensor", "float16")
IntTensor = _older_type("IntTensor", "int32")
LongTensor = _older_type("LongTensor", "int64")

__all__ = [
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "addmm",
    "check_sparse_tensor_invariants",
    "log_softmax",
    "mm",
    "sampled_addmm",
    "softmax",
    "sum",
]
