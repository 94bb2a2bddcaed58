"""Tensor: the few methods that are about Python's object model. The rest are bindings in C."""

from __future__ import annotations

import builtins
import functools
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any, Self, TypeVar

import novatorch
from novatorch import _C
from novatorch._core import _sparse, _types
from novatorch._core._methods import in_place, method
from novatorch._core._overrides import (
    DisableTorchFunctionSubclass,
    class_overrides,
    overridable,
)

__all__ = ["Tensor", "is_tensor"]

if TYPE_CHECKING:
    from novatorch.autograd.graph import Node
    from novatorch.storage import TypedStorage, UntypedStorage
    from novatorch.utils.hooks import RemovableHandle

AnyTensor = TypeVar("AnyTensor", bound="Tensor")


class _SharedMemory:
    """Shows NumPy a tensor's memory, and keeps it alive as the array's base."""

    def __init__(self, tensor: Tensor, type_text: str) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
            "typestr": type_text,
            "data": (tensor.data_ptr(), False),
        }


# These give a tensor that exists already, which must not come back as a view of another class.
UNWRAPPED_RESULTS = frozenset(vars(_C.TensorBase)[name].__get__ for name in ("_base", "grad"))


def _as_class(result: Any, cls: type[Tensor]) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, cls) else result.as_subclass(cls)
    if not isinstance(result, tuple | list) or not result or not isinstance(result[0], Tensor):
        return result
    items = [_as_class(item, cls) for item in result]
    return type(result)(*items) if hasattr(result, "_make") else type(result)(items)


def _add_hook(x: Tensor, table_name: str, hook: Callable[[Tensor], Any]) -> RemovableHandle:
    from novatorch.utils.hooks import add_hook

    if getattr(x, table_name) is None:
        setattr(x, table_name, OrderedDict())
    return add_hook(getattr(x, table_name), hook)


def _map_values(x: AnyTensor, function: Callable[..., Any], *others: Tensor) -> AnyTensor:
    if _C.is_grad_enabled() and (x.requires_grad or any(each.requires_grad for each in others)):
        raise RuntimeError(
            "apply_, map_ and map2_ have no gradient, but a tensor requires grad; detach it"
        )
    values = [x.flatten().tolist(), *(each.expand_as(x).flatten().tolist() for each in others)]
    x.copy_(x.new_tensor(list(map(function, *values))).view(x.shape))
    return x


def _refuse_dispatch(cls: type, *call: Any, **keywords: Any) -> Any:
    raise NotImplementedError(
        f"{cls.__name__} defines __torch_dispatch__, which novatorch never calls; "
        "define __torch_function__ instead"
    )


class _Slot:
    """Stands for one of a subclass's `__slots__`, and keeps its value among the attributes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _attributes_of(self, x: Tensor) -> dict[str, Any]:
        if self._name not in vars(x):
            raise AttributeError(f"{type(x).__name__!r} object has no attribute {self._name!r}")
        return vars(x)

    def __get__(self, x: Tensor | None, owner: type | None = None) -> Any:
        return self if x is None else self._attributes_of(x)[self._name]

    def __set__(self, x: Tensor, value: Any) -> None:
        vars(x)[self._name] = value

    def __delete__(self, x: Tensor) -> None:
        del self._attributes_of(x)[self._name]


def _outlive_python_references(cls: Any) -> None:
    """Python empties the slots and calls `__del__` when it lets go of an object, before
    python/ext/tensor.c can keep the object for the library."""
    for name, member in list(vars(cls).items()):
        if isinstance(member, MemberDescriptorType) and member.__objclass__ is cls:
            setattr(cls, name, _Slot(name))
    finalizer: Any = getattr(cls, "__del__", None)
    if finalizer and ("__del__" in vars(cls) or not hasattr(finalizer, "__wrapped__")):

        @functools.wraps(finalizer)
        def finalize(self: Tensor, defer: Any = _C._defer_finalizer) -> None:
            if not defer(self):
                finalizer(self)

        cls.__del__ = finalize


def _is_sent_to_a_process() -> bool:
    """Whether it is `multiprocessing` that called `__reduce_ex__`. Registering with its pickler
    would mean importing it, which is slow, and would miss subclasses."""
    frame = sys._getframe(1)
    while frame.f_code.co_name == "__reduce_ex__" and frame.f_back:
        frame = frame.f_back
    return frame.f_globals.get("__name__") == "multiprocessing.reduction"


class Tensor(_C.TensorBase):
    """An n-dimensional array on a device, which can record how it was computed.

    `Tensor(2, 3)` is an uninitialised matrix, but `Tensor([2, 3])` holds those values.
    """

    __module__ = "novatorch"
    __slots__ = ()
    __array_priority__ = 1000  # `array * tensor` comes to us, not to NumPy
    is_sparse = is_sparse_csr = is_quantized = is_nested = is_mps = is_xpu = is_xla = False
    layout = _types.strided

    @staticmethod
    def _make_subclass(cls: Any, data: Tensor, require_grad: builtins.bool = False) -> Any:
        """A leaf of the class `cls` over the memory of `data`."""
        return _C._make_subclass(cls, data, require_grad)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "__torch_dispatch__" in vars(cls):
            cls.__torch_function__ = classmethod(_refuse_dispatch)  # type: ignore[assignment]
        class_overrides(cls)
        _outlive_python_references(cls)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """Runs `func` on a subclass's tensors as on plain ones, and returns that class."""
        if not all(issubclass(cls, other) for other in types):
            return NotImplemented
        with DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
            return result if func in UNWRAPPED_RESULTS else _as_class(result, cls)

    # Autograd

    @overridable
    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Adds this tensor's gradient to the `grad` of each leaf that it was computed from."""
        novatorch.autograd.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    @property
    def grad_fn(self) -> Node | None:
        """The step that made this tensor, or None for a leaf."""
        from novatorch.autograd.graph import node_of

        return node_of(_C._grad_fn(self))

    @overridable
    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Calls `hook` with this tensor's gradient. What it returns takes the gradient's place."""
        return _add_hook(self, "_backward_hooks", hook)

    @overridable
    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], Any]) -> RemovableHandle:
        """Calls `hook` with this leaf after its `grad` was updated."""
        return _add_hook(self, "_post_accumulate_grad_hooks", hook)

    # The memory under it

    @overridable
    def untyped_storage(self) -> UntypedStorage:
        """All the memory of which this tensor is a view, as bytes."""
        from novatorch.storage import storage_of

        return storage_of(self)

    def storage(self) -> TypedStorage:
        """The same, as values of this tensor's dtype."""
        from novatorch.storage import TypedStorage

        return TypedStorage(wrap_storage=self.untyped_storage(), dtype=self.dtype)

    _typed_storage = storage

    def storage_type(self) -> Any:
        """The class of its storage, such as FloatStorage."""
        from novatorch.storage import class_of

        return class_of(self)

    @overridable
    def set_(
        self,
        source: Tensor | UntypedStorage | TypedStorage | None = None,
        storage_offset: builtins.int | None = None,
        size: Sequence[builtins.int] | None = None,
        stride: Sequence[builtins.int] | None = None,
    ) -> Self:
        """Becomes a view of a tensor or a storage, or with no `source`, empty."""
        from novatorch.storage import view_for

        _C._set(self, view_for(self, source, storage_offset, size, stride))
        return self

    def is_set_to(self, tensor: Tensor) -> builtins.bool:
        """Whether the two are the same view of the same memory."""
        mine, theirs = (
            (_C._storage_id(x), x.storage_offset(), x.shape, x.stride()) for x in (self, tensor)
        )
        return mine == theirs

    @overridable
    def share_memory_(self) -> Self:
        """Moves a CPU tensor's storage to memory that other processes can be given."""
        from novatorch._core._sharing import share

        share(self)
        return self

    @overridable
    def is_shared(self) -> builtins.bool:
        """Whether `share_memory_` has nothing left to do."""
        from novatorch._core._sharing import is_shared

        return is_shared(self)

    # Sparse layouts

    to_sparse = _sparse.entry(
        "_layouts", "to_sparse", "The values that are not zero, by default in COO."
    )
    to_sparse_coo = _sparse.entry("_layouts", "to_sparse_coo", "The same values, as coordinates.")
    to_sparse_csr = _sparse.entry("_layouts", "to_sparse_csr", "The same matrix, row by row.")
    to_sparse_csc = _sparse.entry("_layouts", "to_sparse_csc", "The same matrix, column by column.")
    sparse_mask = _sparse.entry(
        "_layouts", "sparse_mask", "Its values where the sparse `mask` has entries."
    )
    smm = _sparse.smm
    coalesce, is_coalesced, indices, values, _indices, _values, _nnz = map(
        _sparse.sparse_method,
        ["coalesce", "is_coalesced", "indices", "values", "_indices", "_values", "_nnz"],
    )
    crow_indices, col_indices, ccol_indices, row_indices = map(
        _sparse.sparse_method, ["crow_indices", "col_indices", "ccol_indices", "row_indices"]
    )

    def to_dense(
        self, dtype: _types.dtype | None = None, *, masked_grad: builtins.bool | None = True
    ) -> Tensor:
        """A strided tensor. With `masked_grad`, only a sparse one's entries get a gradient."""
        return self if dtype is None else self.to(dtype)

    def sparse_dim(self) -> builtins.int:
        """How many dimensions, from the first, are sparse."""
        return 0

    def dense_dim(self) -> builtins.int:
        """How many dimensions each stored value has."""
        return self.ndim

    # Sharing memory with other libraries

    @overridable
    def numpy(self, *, force: builtins.bool = False) -> Any:
        """An array that shares this CPU tensor's memory. `force` detaches and moves it first."""
        import numpy

        if force:
            return self.detach().cpu().numpy()
        if not self.is_cpu:
            raise TypeError(
                f"can't convert {self.device} device type tensor to numpy. "
                "Use Tensor.cpu() to copy the tensor to host memory first."
            )
        if self.requires_grad and _C.is_grad_enabled():
            raise RuntimeError(
                "Can't call numpy() on Tensor that requires grad. "
                "Use tensor.detach().numpy() instead."
            )
        if self.dtype._name in _types.NOT_IN_NUMPY:
            raise TypeError(f"numpy: NumPy has no {self.dtype._name}; call float() first")
        dtype = numpy.dtype(self.dtype._name)
        if self.numel() == 0:
            return numpy.empty(self.shape, dtype)
        return numpy.asarray(_SharedMemory(self.detach(), dtype.str))

    @overridable
    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Any:
        array = self.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=builtins.bool(copy))

    def __array_wrap__(self, array: Any, *context: Any) -> Tensor:
        return _C.as_tensor(array, device="cpu")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self.is_cuda or self.requires_grad or self.dtype._name in _types.NOT_IN_NUMPY:
            raise AttributeError("only a detached GPU tensor of a NumPy dtype has this interface")
        import numpy

        _C._stream_synchronize(_C._current_stream(self.device))
        return _SharedMemory(self, numpy.dtype(self.dtype._name).str).__array_interface__

    @overridable
    def __dlpack__(
        self,
        *,
        stream: builtins.int | None = None,
        max_version: tuple[builtins.int, builtins.int] | None = None,
        dl_device: tuple[builtins.int, builtins.int] | None = None,
        copy: builtins.bool | None = None,
    ) -> Any:
        from novatorch.utils.dlpack import export

        return export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return _C._dlpack_device(self)

    # Python's protocols

    def __iter__(self) -> Iterator[Tensor]:
        if self.ndim == 0:
            raise TypeError("iteration over a 0-d tensor")
        return iter(self.unbind(0))

    @overridable
    def __reversed__(self) -> Tensor:
        return self.flip(0) if self.ndim else self

    @overridable
    def __contains__(self, element: Any) -> builtins.bool:
        try:
            matches = self.eq(element)
        except TypeError:
            raise RuntimeError(
                f"Tensor.__contains__ only supports Tensor or scalar, but got {type(element)}"
            ) from None
        return builtins.bool(matches.any())

    def __complex__(self) -> complex:
        return complex(self.item())

    @overridable
    def __repr__(self) -> str:
        from novatorch._core._printing import tensor_text

        return tensor_text(self)

    @overridable
    def __format__(self, specification: str) -> str:
        if self.ndim == 0 and not self.is_meta and (specification or type(self) is Tensor):
            return format(self.item(), specification)
        return object.__format__(self, specification)

    def __copy__(self) -> Self:
        twin: Self = _C._make_subclass(type(self), self, self.requires_grad)
        twin.__dict__.update(self.__dict__)
        return twin

    @overridable
    def __deepcopy__(self, memo: dict[builtins.int, Any]) -> Self:
        from novatorch._core._copying import deep_copy

        twin: Self = deep_copy(self, memo)
        return twin

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        if _is_sent_to_a_process():
            from novatorch._core._sharing import send

            return send(self)
        from novatorch._core._copying import reduce

        return reduce(self)

    @property
    def H(self) -> Tensor:
        """The conjugate transpose of a matrix."""
        if self.ndim not in (0, 2):
            raise RuntimeError(f"H: got {list(self.shape)}; it is only supported on matrices")
        return self.t().conj()

    # The rarer functions, as methods

    addbmm = method("addbmm")
    addbmm_ = in_place("addbmm")
    as_strided_scatter = method("as_strided_scatter")
    cholesky_inverse = method("cholesky_inverse")
    cov = method("cov")
    diagonal_scatter = method("diagonal_scatter")
    dsplit = method("dsplit")
    float_power = method("float_power")
    float_power_ = in_place("float_power")
    frexp = method("frexp")
    gcd = method("gcd")
    gcd_ = in_place("gcd")
    geqrf = method("geqrf")
    hardshrink = method("hardshrink")
    histogram = method("histogram")
    hsplit = method("hsplit")
    i0 = method("i0")
    i0_ = in_place("i0")
    igamma = method("igamma")
    igamma_ = in_place("igamma")
    igammac = method("igammac")
    igammac_ = in_place("igammac")
    index_reduce = method("index_reduce")
    index_reduce_ = in_place("index_reduce")
    is_conj = method("is_conj")
    is_neg = method("is_neg")
    is_nonzero = method("is_nonzero")
    isreal = method("isreal")
    istft = method("istft")
    lcm = method("lcm")
    lcm_ = in_place("lcm")
    logaddexp2 = method("logaddexp2")
    lu = method("lu")
    lu_solve = method("lu_solve")
    msort = method("msort")
    mvlgamma = method("mvlgamma")
    mvlgamma_ = in_place("mvlgamma")
    nanmedian = method("nanmedian")
    nanquantile = method("nanquantile")
    narrow_copy = method("narrow_copy")
    nextafter = method("nextafter")
    nextafter_ = in_place("nextafter")
    nonzero_static = method("nonzero_static")
    orgqr = method("orgqr")
    ormqr = method("ormqr")
    prelu = method("prelu")
    put = method("put")
    qr = method("qr")
    resolve_neg = method("resolve_neg")
    select_scatter = method("select_scatter")
    slice_scatter = method("slice_scatter")
    stft = method("stft")
    svd = method("svd")
    triangular_solve = method("triangular_solve")
    vsplit = method("vsplit")

    @overridable
    def put_(self, index: Tensor, source: Tensor, accumulate: builtins.bool = False) -> Tensor:
        """`put` in place."""
        from novatorch._core.rare.placing import put_

        return put_(self, index, source, accumulate)

    def polygamma(self, n: builtins.int) -> Tensor:
        """The nth derivative of digamma."""
        return novatorch.polygamma(n, self)

    polygamma_ = in_place("polygamma")
    conj_physical_ = in_place("conj_physical")

    @overridable
    def dim_order(self) -> tuple[builtins.int, ...]:
        """The dimensions in their order in memory, from the outermost in."""
        if self.is_contiguous():
            return tuple(range(self.ndim))
        return tuple(sorted(range(self.ndim), key=lambda d: (-self.stride(d), -self.size(d))))

    # Older spellings

    @overridable
    def apply_(self, callable: Callable[[Any], Any]) -> Self:
        """Replaces each value by the result of a Python function of it. This is slow."""
        return _map_values(self, callable)

    @overridable
    def map_(self, tensor: Tensor, callable: Callable[[Any, Any], Any]) -> Self:
        """Like `apply_`, where the function also gets the value of `tensor`."""
        return _map_values(self, callable, tensor)

    @overridable
    def map2_(self, x: Tensor, y: Tensor, callable: Callable[[Any, Any, Any], Any]) -> Self:
        """Like `apply_`, where the function also gets the values of x and y."""
        return _map_values(self, callable, x, y)

    @overridable
    def new(self, *arguments: Any, device: _types.Device | None = None) -> Tensor:
        """Like Tensor(...), with this tensor's dtype and device."""
        from novatorch._core._typed_tensors import construct

        return construct(arguments, self.dtype, self.device if device is None else device)

    @overridable
    def type(self, dtype: Any = None, non_blocking: builtins.bool = False) -> Any:
        """A name such as "torch.FloatTensor", or the tensor cast to a dtype or such a type."""
        from novatorch._core._typed_tensors import type_name, type_named

        if dtype is None:
            return type_name(self.dtype, self.is_cuda)
        if isinstance(dtype, _types.dtype):
            return self.to(dtype)
        target = type_named(dtype) if isinstance(dtype, str) else dtype
        if target is Tensor:
            return self.to("cpu", _C.get_default_dtype())
        moved = self.cuda(non_blocking=non_blocking) if target.is_cuda else self.cpu()
        return moved.to(target.dtype)

    # The short API, whose tensors start on the GPU if there is one

    @staticmethod
    def randn(*size: Any, **options: Any) -> Tensor:
        """Like `novatorch.randn`, but on the GPU if there is one."""
        return _C.randn(*size, **{"device": _C._best_device(), **options})

    @staticmethod
    def zeros(*size: Any, **options: Any) -> Tensor:
        """Like `novatorch.zeros`, but on the GPU if there is one."""
        return _C.zeros(*size, **{"device": _C._best_device(), **options})

    @staticmethod
    def ones(*size: Any, **options: Any) -> Tensor:
        """Like `novatorch.ones`, but on the GPU if there is one."""
        return _C.ones(*size, **{"device": _C._best_device(), **options})

    @staticmethod
    def from_numpy(array: Any, **options: Any) -> Tensor:
        """A copy of the array, on the GPU if there is one. float64 becomes float32."""
        dtype = _types.DTYPES["float32"] if array.dtype.name == "float64" else None
        return _C.tensor(array, **{"dtype": dtype, "device": _C._best_device(), **options})


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


_C._adopt(
    Tensor,
    _types.device,
    _types.layout,
    _types.Ranked,
    _types.DTYPES,
    (_types.preserve_format, _types.contiguous_format, _types.channels_last),
)
