"""The class of sparse tensors, and the table of the ops that take them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch._core import _printing, _types
from novatorch._core._overrides import DisableTorchFunctionSubclass
from novatorch.sparse import _arithmetic, _entries, _layouts, _products, _shapes
from novatorch.sparse._arithmetic import on_values
from novatorch.sparse._entries import COALESCED, COO, CSC, CSR, Entries, is_sparse, stored

Op = Callable[..., Any]


class SparseTensor(Tensor):
    """Every tensor of a sparse layout has this class, also a gradient that C code made."""

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = func.__self__.__name__ if func.__name__ in ("__get__", "__set__") else func.__name__
        kwargs = kwargs or {}
        if name in _OPS and kwargs.get("out") is None:
            return _OPS[name](*args, **{key: kwargs[key] for key in kwargs if key != "out"})
        if name == "data" and len(args) == 2 and is_sparse(args[0]) != is_sparse(args[1]):
            raise RuntimeError("data: got an incompatible tensor type; pass one of this layout")
        if name not in _AS_FOR_DENSE:
            raise NotImplementedError(
                f"{name}: this op does not take sparse tensors; call to_dense() first"
            )
        with DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @property
    def layout(self) -> _types.layout:  # type: ignore[override]
        return _entries.LAYOUTS[stored(self).format]

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        """Whether the layout is COO."""
        return stored(self).format < CSR

    @property
    def is_sparse_csr(self) -> bool:  # type: ignore[override]
        return stored(self).format == CSR

    def as_subclass(self, cls: Any) -> Any:
        if cls is not SparseTensor:
            raise NotImplementedError("as_subclass: a sparse tensor cannot have another class")
        return self

    def sparse_dim(self) -> int:
        return len(stored(self).indices)

    def dense_dim(self) -> int:
        return stored(self).values.ndim - 1

    def _nnz(self) -> int:
        return len(stored(self).values)

    def _stored_as(self, op: str, *formats: int) -> Entries:
        entries = stored(self)
        if entries.format in formats:
            return entries
        if entries.format == COO and COALESCED in formats:
            raise RuntimeError(f"{op}: this tensor is uncoalesced; call coalesce() first")
        raise RuntimeError(f"{op}: expected {_entries.LAYOUTS[formats[0]]}, but got {self.layout}")

    def _indices(self) -> Tensor:
        return self._stored_as("_indices", COO, COALESCED).indices

    def _values(self) -> Tensor:
        return stored(self).values

    def is_coalesced(self) -> bool:
        """Whether the positions are known to be sorted and distinct."""
        return self._stored_as("is_coalesced", COO, COALESCED).format == COALESCED

    def _coalesced_(self, coalesced: bool) -> Tensor:
        entries = self._stored_as("_coalesced_", COO, COALESCED)
        return _C._sparse_assign_(
            self, entries._replace(format=COALESCED if coalesced else COO).pack()
        )

    def coalesce(self) -> Tensor:
        """The same tensor, with its positions sorted and the entries at one position summed."""
        return self if self.is_coalesced() else _C._coalesce(self)

    def indices(self) -> Tensor:
        """The positions [dimensions, entries] of a coalesced tensor."""
        return self._stored_as("indices", COALESCED).indices

    def values(self) -> Tensor:
        """The entries, with their gradient. In COO, the tensor must be coalesced."""
        self._stored_as("values", COALESCED, CSR, CSC)
        return _entries.distinct(self).values

    def _compressed(self, op: str, format: int) -> tuple[Tensor, Tensor]:
        entries = self._stored_as(op, format)
        assert entries.starts is not None
        return entries.starts, entries.indices[CSC - format].to(entries.starts.dtype)

    def crow_indices(self) -> Tensor:
        """In CSR: the first entry of each row, and then the number of entries."""
        return self._compressed("crow_indices", CSR)[0]

    def col_indices(self) -> Tensor:
        """In CSR: the column of each entry."""
        return self._compressed("col_indices", CSR)[1]

    def ccol_indices(self) -> Tensor:
        """In CSC: the first entry of each column, and then the number of entries."""
        return self._compressed("ccol_indices", CSC)[0]

    def row_indices(self) -> Tensor:
        """In CSC: the row of each entry."""
        return self._compressed("row_indices", CSC)[1]

    to_dense = _layouts.to_dense

    def _named_parts(self) -> dict[str, Tensor]:
        """As the constructor of its layout takes them."""
        names = {CSR: "crow_indices col_indices", CSC: "ccol_indices row_indices"}
        wanted = f"{names.get(stored(self).format, '_indices')} _values".split()
        return {name.lstrip("_"): getattr(self, name)() for name in wanted}

    def __repr__(self) -> str:
        lines = []
        for name, part in self._named_parts().items():
            text = _printing.tensor_text(part, has_notes=False)
            lines.append(f"{name}={text}".replace("\n", "\n" + " " * len(f"tensor({name}=")))
        notes = [f"size={tuple(self.shape)}", f"nnz={self._nnz()}"]
        return _printing.sparse_text(self, ",\n       ".join(lines), notes)

    def __format__(self, specification: str) -> str:
        return object.__format__(self, specification)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        entries = stored(self)._replace(shape=tuple(self.shape))
        return _rebuild, (tuple(entries), self.requires_grad), vars(self) or None

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if not self.is_leaf:
            raise RuntimeError("only graph leaves support deepcopy; call detach() or clone()")
        twin = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


def _rebuild(entries: tuple[Any, ...], requires_grad: bool) -> Tensor:
    return Entries(*entries).pack().requires_grad_(requires_grad)


def _converting(name: str) -> Op:
    """`to` and its kin, which return the tensor itself if nothing changes."""

    def call(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        args = tuple(stored(x).values if is_sparse(x) else x for x in args)
        if not is_sparse(input):
            return getattr(input, name)(*args, **kwargs)
        old = stored(input).values
        probe = old[:0]
        result = getattr(probe, name)(*args, **kwargs)
        if result is probe:
            return input
        is_rounded = result.dtype != old.dtype and not result.is_floating_point()
        entries = _entries.distinct(input) if is_rounded else _entries.terms(input)
        values = getattr(entries.values, name)(*args, **kwargs)

        def moved(x: Any) -> Any:
            return x.pin_memory() if name == "pin_memory" else x.to(values.device, copy=True)

        starts = None if entries.starts is None else moved(entries.starts)
        return entries._replace(indices=moved(entries.indices), values=values, starts=starts).pack()

    return call


def _zeros_like(
    input: Tensor, *, layout: Any = None, requires_grad: bool = False, **options: Any
) -> Tensor:
    options.pop("memory_format", None)
    options["dtype"] = options.get("dtype") or input.dtype
    options["device"] = input.device if options.get("device") is None else options["device"]
    if layout is _types.strided:
        return novatorch.zeros(input.shape, requires_grad=requires_grad, **options)
    return _C._sparse_clear_(stored(input).pack()).to(**options).requires_grad_(requires_grad)


def _assign(target: Tensor, result: Tensor) -> Tensor:
    if not is_sparse(target) or not is_sparse(result):
        raise RuntimeError("an op in place cannot change whether a tensor is sparse")
    if _C.is_grad_enabled() and (target.requires_grad or result.requires_grad):
        raise RuntimeError(
            "a sparse op in place has no gradient; use the op that makes a new tensor"
        )
    if not novatorch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"a result of {result.dtype} can't be cast to {target.dtype}")
    return _C._sparse_assign_(target, result.to(target.device, target.dtype))


def _in_place(op: Op) -> Op:
    return lambda target, *args, **kwargs: _assign(target, op(target, *args, **kwargs))


def _add_(input: Tensor, other: Tensor, *, alpha: Any = 1) -> Tensor:
    add = _in_place(_arithmetic.add) if is_sparse(input) else _arithmetic.add_to_dense
    return add(input, other, alpha=alpha)


def _mul_(input: Tensor, other: Any) -> Tensor:
    if is_sparse(input):
        return _assign(input, _arithmetic.mul(input, other))
    return input.mul_(other.to_dense())


def _copy_(input: Tensor, other: Tensor, non_blocking: bool = False) -> Tensor:
    if not is_sparse(input):
        return input.copy_(other.to_dense(), non_blocking)
    return _assign(input, _layouts.like(other.clone(), input) if is_sparse(other) else other)


def _factory(name: str) -> Op:
    return lambda input, *args, **kwargs: getattr(stored(input).values, name)(*args, **kwargs)


_KEEP_ZERO = (
    "abs asin asinh atan atanh ceil deg2rad erf erfinv expm1 floor frac isinf isnan isneginf "
    "isposinf log1p nan_to_num rad2deg relu round sign signbit sin sinh sqrt square tan tanh trunc"
)
_CONVERTING = "bfloat16 bool byte cdouble cfloat char clone cpu cuda double float half int"
_CONVERTING += " long pin_memory short to type_as"
_NEW: dict[str, Op] = {
    **{name: on_values(name) for name in _KEEP_ZERO.split()},
    **{name: on_values(name, is_linear=True) for name in ("conj", "neg")},
    **{name: getattr(_arithmetic, name) for name in ("add", "div", "mul", "pow")},
    "sub": lambda input, other, *, alpha=1: _arithmetic.add(input, other, alpha=-alpha),
}
_OPS: dict[str, Op] = {
    **_NEW,
    **{f"{name}_": _in_place(op) for name, op in _NEW.items()},
    **{name: _converting(name) for name in _CONVERTING.split()},
    **{
        name: _factory(name)
        for name in ["is_pinned", "new_empty", "new_full", "new_ones", "new_tensor", "new_zeros"]
    },
    **{name: getattr(_products, name) for name in ["addmm", "bmm", "linear", "matmul", "mm"]},
    **{
        name: getattr(_shapes, name)
        for name in [
            "cat",
            "index_select",
            "narrow_copy",
            "permute",
            "select",
            "stack",
            "t",
            "transpose",
            "unsqueeze",
        ]
    },
    "add_": _add_,
    "sub_": lambda input, other, *, alpha=1: _add_(input, other, alpha=-alpha),
    "mul_": _mul_,
    "copy_": _copy_,
    "zero_": lambda input: _assign(input, _zeros_like(input)),
    "new": lambda input, *arguments: _layouts.from_older_arguments(
        arguments, input.dtype, input.device
    ),
    "zeros_like": _zeros_like,
    "empty_like": _zeros_like,
    "mv": _products.matmul,
    "addmv": lambda input, mat, vec, *, beta=1, alpha=1: input * beta + (mat @ vec) * alpha,
    "sum": _arithmetic.summed,
    "norm": _arithmetic.norm,
    "any": lambda input: _entries.distinct(input).values.any(),
    "T": _shapes.t,
    "mT": lambda input: _shapes.transpose(input, -2, -1),
    "unbind": lambda input, dim=0: tuple(input.select(dim, i) for i in range(input.size(dim))),
    "__getitem__": _shapes.subscript,
    "item": lambda input: input.to_dense().item(),
    "type": lambda input, dtype=None: (
        input.to(dtype)
        if dtype
        else stored(input)
        .values.type()
        .replace(".", ".sparse.", 1)
        .replace("sparse.cuda", "cuda.sparse")
    ),
}
_OPS |= {
    **{f"__{name}__": _OPS[name] for name in ["abs", "add", "matmul", "mul", "neg", "pow", "sub"]},
    **{f"__i{name}__": _OPS[f"{name}_"] for name in ["add", "mul", "pow", "sub"]},
    "__truediv__": _OPS["div"],
    "__itruediv__": _OPS["div_"],
    "__rmul__": _OPS["mul"],
    "__radd__": lambda input, other: _arithmetic.add(other, input),
    "__rsub__": lambda input, other: _arithmetic.add(other, input, alpha=-1),
    "__rmatmul__": lambda input, other: _products.matmul(other, input),
}
# These read no values, or belong to autograd, which knows sparse tensors.
_AS_FOR_DENSE = frozenset(
    [
        "__len__",
        "_backward_hooks",
        "_base",
        "_post_accumulate_grad_hooks",
        "_version",
        "backward",
        "data",
        "detach",
        "clip_to_norm_",
        "grads_of",
        "total_norm",
        "unscale_",
        "update_apply",
        "zero_grads",
        "detach_",
        "device",
        "dim",
        "dtype",
        "element_size",
        "get_device",
        "grad",
        "is_complex",
        "is_cpu",
        "is_cuda",
        "is_floating_point",
        "is_inference",
        "is_leaf",
        "is_meta",
        "is_same_size",
        "is_signed",
        "itemsize",
        "ndim",
        "ndimension",
        "nelement",
        "numel",
        "output_nr",
        "record_stream",
        "register_hook",
        "register_post_accumulate_grad_hook",
        "requires_grad",
        "requires_grad_",
        "result_type",
        "retain_grad",
        "retains_grad",
        "shape",
        "size",
    ]
)
