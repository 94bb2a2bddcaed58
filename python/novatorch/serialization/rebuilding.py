"""The functions through which a checkpoint's pickle makes its tensors, under PyTorch's names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor
from novatorch.nn.parameter import Parameter
from novatorch.serialization.sparse import StoredSparseTensor, rebuild_sparse
from novatorch.storage import TypedStorage


def _tensor(
    storage: TypedStorage,
    offset: int,
    size: Any,
    stride: Any,
    requires_grad: bool = False,
    hooks: Any = None,
    marks: Any = None,
) -> Tensor:
    if storage._vector.is_meta and not len(storage):  # a lazy loader's, which has read no size
        return _meta_tensor(storage.dtype, size, stride, requires_grad)
    x = _C.as_strided(storage._vector, size, stride, offset)
    if marks:  # PyTorch conjugates and negates lazily
        x = x.conj() if marks.get("conj") else x
        x = -x if marks.get("neg") else x
    return x.detach().requires_grad_(requires_grad)


def _tensor_with_dtype(storage: TypedStorage, *arguments: Any) -> Tensor:
    *layout, dtype = arguments[:6]
    return _tensor(TypedStorage._over(storage._vector.view(dtype)), *layout, *arguments[6:])


def _meta_tensor(dtype: _types.dtype, size: Any, stride: Any, requires_grad: bool) -> Tensor:
    return _C.empty_strided(size, stride, dtype=dtype, device="meta", requires_grad=requires_grad)


def _subclass(cls: type, data: Tensor, requires_grad: bool, state: dict[str, Any] | None) -> Any:
    if isinstance(data, StoredSparseTensor):
        return data
    if _C._is_sparse(data):  # it keeps its class, and a mark makes it a parameter
        x = Parameter(data, requires_grad) if cls is Parameter else data
    else:
        x = _C._make_subclass(cls, data, requires_grad)
    x.__dict__.update(state or {})
    return x


def _parameter(data: Tensor, requires_grad: bool, hooks: Any, state: Any = None) -> Any:
    return _subclass(Parameter, data, requires_grad, state)


def _from_type(rebuild: Callable[..., Tensor], cls: type, arguments: Any, state: Any) -> Any:
    if rebuild not in FUNCTIONS.values():
        raise TypeError(f"{rebuild!r:.80} does not rebuild a tensor")
    data = rebuild(*arguments)
    return _subclass(cls, data, getattr(data, "requires_grad", False), state)


def _layout(name: str) -> Any:
    known = _types.strided, _types.sparse_coo, _types.sparse_csr, _types.sparse_csc
    return next((layout for layout in known if repr(layout) == name), name)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch._tensor._rebuild_from_type_v2": _from_type,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_with_dtype,
    "torch._utils._rebuild_meta_tensor_no_storage": _meta_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._utils._rebuild_sparse_tensor": rebuild_sparse,
    "torch.serialization._get_layout": _layout,
}
