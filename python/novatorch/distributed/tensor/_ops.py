"""What ops do with DTensors. A rule sees them as their local tensors, and gets the op's name."""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch._core._nested import map_tensors, tensors_in
from novatorch._core._overrides import DisableTorchFunctionSubclass, written_by
from novatorch.distributed._collectives import ReduceOp
from novatorch.distributed.tensor._dtensor import DTensor, wrap
from novatorch.distributed.tensor._layout import Layout, moved
from novatorch.distributed.tensor._making import agree_on_replicas

_replicates_plain_tensors = contextvars.ContextVar("implicit_replication", default=False)


@contextlib.contextmanager
def implicit_replication() -> Iterator[None]:
    """Inside the block, a plain tensor beside a DTensor counts as replicated."""
    token = _replicates_plain_tensors.set(True)
    try:
        yield
    finally:
        _replicates_plain_tensors.reset(token)


@dataclass
class Call:
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def tensors(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    def dtensors(self) -> list[DTensor]:
        return [x for x in self.tensors() if isinstance(x, DTensor)]

    def written(self) -> list[Tensor]:
        return written_by(self.function, self.args, self.kwargs)

    def run(self, convert: Callable[[Tensor], Tensor] | None = None) -> Any:
        args, kwargs = self.args, self.kwargs
        if convert:
            args, kwargs = map_tensors(convert, (args, kwargs))
        return self.function(*args, **kwargs)


def _shape_of(x: Tensor) -> tuple[int, ...]:
    return x._layout.shape if isinstance(x, DTensor) else tuple(x.shape)


def _check_operands(call: Call) -> None:
    if len({x.device_mesh for x in call.dtensors()}) > 1:
        raise RuntimeError(f"{call.name}: got DTensors of different meshes")
    written = call.written()
    # Values that are copied in, and indices, are taken to be the same on every rank.
    takes_plain = call.name in ("copy_", "__getitem__", "__setitem__", "to", "type_as")
    plain = [x for x in call.tensors() if not isinstance(x, DTensor) and x.numel() != 1]
    if any(x is y for x in plain for y in written) or (
        plain and not takes_plain and not _replicates_plain_tensors.get()
    ):
        raise RuntimeError(
            f"{call.name}: got mixed torch.Tensor and DTensor; call full_tensor() or to_local() on "
            "the DTensor. If it is a parameter, call the module that fully_shard was applied to, "
            "or pass the method to register_fsdp_forward_method"
        )


def _whole(x: Tensor) -> Tensor:
    return x.full_tensor() if isinstance(x, DTensor) else x


# ---- Views of sharded tensors ----


@dataclass
class Origin:
    """A view of a sharded tensor looks into a gathered copy. This keeps the two alike."""

    sharded: DTensor
    whole: Tensor
    version: int

    def __post_init__(self) -> None:
        self._history = self.whole.grad_fn

    def refresh(self, always: bool) -> None:
        if always or self.sharded._version != self.version:
            with novatorch.no_grad():
                self.whole.data.copy_(self.sharded.full_tensor())
            self.version = self.sharded._version

    def write_back(self) -> None:
        layout = self.sharded._layout
        if self.whole.shape != layout.shape:
            raise RuntimeError("a sharded DTensor cannot change its shape in place")
        with novatorch.set_grad_enabled(self.whole.grad_fn is not self._history):
            self.sharded.copy_(moved(self.whole, layout.placed(None), layout))
        self._history = self.whole.grad_fn
        self.version = self.sharded._version


def _note_origins(result: Any, origins: list[Origin]) -> None:
    for x in tensors_in(result):
        for origin in origins:
            if isinstance(x, DTensor) and _C._storage_id(x) == _C._storage_id(origin.whole):
                x._origin = origin


# ---- The rules ----


def _gathered(call: Call) -> Any:
    """Any op, on the whole tensors."""
    _check_operands(call)
    dtensors, written = call.dtensors(), call.written()
    origins: dict[Tensor, Origin] = {
        x: Origin(x, x.full_tensor(), x._version)
        for x in dict.fromkeys(dtensors)
        if not x._layout.is_replicated()
    }
    versions = {x: origin.whole._version for x, origin in origins.items()}
    result = call.run(lambda x: origins[x].whole if x in origins else x)
    for x, origin in origins.items():
        if origin.whole._version != versions[x] or any(x is y for y in written):
            origin.write_back()
    for x in written:
        if isinstance(x, DTensor) and x not in origins:
            x._layout = Layout.checked(x.device_mesh, None, x.shape)
    given = {origin.whole: x for x, origin in origins.items()} | {x: x for x in dtensors}
    mesh = dtensors[0].device_mesh
    result = map_tensors(
        lambda x: given[x] if x in given else wrap(x, Layout.checked(mesh, None, x.shape)), result
    )
    _note_origins(result, list(origins.values()))
    return result


def _on_own_part(call: Call) -> Any:
    """An op that keeps the layout of its first operand, and reads no other's values."""
    x, result = call.tensors()[0], call.run()
    is_new = isinstance(x, DTensor) and isinstance(result, Tensor) and result is not x
    if not is_new:
        return result
    layout: Layout = vars(x)["_layout"]
    return wrap(result, layout.reduced() if call.name.endswith("_like") else layout)


def _pointwise(call: Call) -> Any:
    _check_operands(call)
    tensors, written = call.tensors(), call.written()
    if call.name == "where" and len(call.args) + len(call.kwargs) == 1:
        return _gathered(call)
    shape = tuple(novatorch.broadcast_shapes(*map(_shape_of, tensors)))
    layouts = [x._layout for x in written or tensors if isinstance(x, DTensor)]
    fitting = [each for each in layouts if each.shape == shape and each.reduced() is each]
    if not fitting:
        return _gathered(call)
    layout = min(fitting, key=Layout.is_replicated)

    def aligned(x: Tensor) -> Tensor:
        if isinstance(x, DTensor) and x._layout == layout:
            return x
        whole = _whole(x)
        if whole.ndim == 0 and not whole.requires_grad:
            return whole
        return moved(whole.expand(shape), layout.placed(None), layout)

    result = call.run(aligned)
    return wrap(result, layout) if type(result) is Tensor else result


def _foreach(call: Call) -> Any:
    """Lists whose tensors lie alike are still updated in few launches."""
    lists = [each for each in (*call.args, *call.kwargs.values()) if isinstance(each, list | tuple)]
    layouts = [getattr(x, "_layout", None) for x in lists[0]]
    for items in lists:
        for x, layout in zip(items, layouts, strict=False):
            is_shared = not isinstance(x, Tensor) or (x.ndim == 0 and not isinstance(x, DTensor))
            own = getattr(x, "_layout", None)
            if not is_shared and (own != layout or (own and own.reduced() is not own)):
                raise RuntimeError(f"{call.name}: the lists' tensors must have the same placements")
    results = call.run()
    if call.name.endswith("_"):
        return results
    return tuple(wrap(x, at) if at else x for x, at in zip(results, layouts, strict=True))


def _drawn(call: Call) -> Any:
    """The whole is drawn, so a seed gives the values of one process, on any number of ranks."""
    x, *others = call.tensors()
    if others or not isinstance(x, DTensor):
        return _gathered(call)
    whole = x.new_empty(x._layout.shape)
    call.run(lambda _: whole)
    part = moved(whole, x._layout.placed(None), x._layout)
    agree_on_replicas(part, x._layout)
    x.detach().copy_(part)
    return x


def _combined_norm(norm: Tensor, layout: Layout, order: float) -> Tensor:
    if math.isinf(order):
        # What the largest of several values makes of a NaN is up to the library that moves them.
        is_nan = layout.combine_(norm.isnan(), ReduceOp.MAX)
        return layout.combine_(norm, ReduceOp.MAX).masked_fill(is_nan, math.nan)
    wide = norm.to(novatorch.float64) ** order
    return (layout.combine_(wide, ReduceOp.SUM) ** (1 / order)).to(norm.dtype)


def _norm_of_all(tensors: list[Tensor], order: float) -> Tensor:
    """The norm of the tensors as one vector, as a plain tensor."""
    alike: dict[Layout | None, list[Tensor]] = {}
    for x in tensors:
        layout = x._layout if isinstance(x, DTensor) else None
        if layout and layout.reduced() is not layout:
            x, layout = _whole(x), None
        alike.setdefault(layout and Layout(layout.mesh, layout.placements, ()), []).append(x)
    norms = []
    for layout, parts in alike.items():
        norm = _C.total_norm([x if x.numel() else x.new_zeros(1) for x in parts], order)
        norms.append(_combined_norm(norm, layout, order) if layout else norm)
    return norms[0] if len(norms) == 1 else _C.total_norm(norms, order)


def _as_replicated(x: Tensor, like: DTensor) -> DTensor:
    return wrap(x, Layout.checked(like.device_mesh, None, x.shape))


def _total_norm(call: Call) -> DTensor:
    return _as_replicated(_norm_of_all(*call.args), call.dtensors()[0])


def _norm(call: Call) -> Any:
    x, rest = call.dtensors()[0], list(call.args[1:])
    options = {key: value for key, value in call.kwargs.items() if value is not None}
    has_order = bool(rest) or "ord" in options
    order = rest.pop(0) if rest else options.pop("p", options.pop("ord", 2))
    is_of_matrix = call.function is novatorch.linalg.norm and x.ndim > 1 and has_order
    is_plain = (
        isinstance(order, int | float) and order > 0 and not (rest or options or is_of_matrix)
    )
    if (
        not is_plain
        or (x.requires_grad and novatorch.is_grad_enabled())
        or not x.is_floating_point()
    ):
        return _gathered(call)
    return _as_replicated(_norm_of_all([x], order).to(x.dtype), x)


def _norms(call: Call) -> tuple[Tensor, ...]:
    def norm_of(x: Tensor) -> Any:
        each = Call("norm", Tensor.norm, (x, *call.args[1:], *call.kwargs.values()), {})
        return _norm(each) if isinstance(x, DTensor) else each.run()

    return tuple(map(norm_of, call.args[0]))


def _all_finite(call: Call) -> Tensor:
    """The ranks must agree on whether to skip a step."""
    finite: Tensor = call.run()
    layouts = (Layout(x.device_mesh, x.placements, ()) for x in call.dtensors())
    for layout in dict.fromkeys(layouts):
        layout.combine_(finite, ReduceOp.MIN)
    return finite


def _gradient_of(x: Tensor) -> Tensor | None:
    """Autograd leaves a plain tensor there."""
    if isinstance(x, DTensor) and x.grad is not None and not isinstance(x.grad, DTensor):
        x.grad = wrap(x.grad, x._layout.reduced())
    return x.grad


def _gradients(call: Call) -> tuple[Tensor, ...]:
    return tuple(x for x in map(_gradient_of, call.args[0]) if x is not None)


def _assigned(call: Call) -> None:
    x, value = call.args
    if call.name == "data=" and isinstance(x, DTensor) and isinstance(value, DTensor):
        x.data, x._layout = value, value._layout
    elif value is None or getattr(value, "_layout", None) == getattr(x, "_layout", None):
        call.run()
    else:
        raise RuntimeError(
            f"the {call.name[:-1]} of a DTensor must be a DTensor that lies as it does"
        )


def _like_the_whole(call: Call) -> Any:
    """A question about the shape."""
    return call.run(lambda x: novatorch.empty(_shape_of(x), dtype=x.dtype, device="meta"))


def _new_tensor(call: Call) -> DTensor:
    """`new_zeros` and the like. Of the same shape, the result is sharded as the tensor is."""
    x, result = call.dtensors()[0], call.run()
    if result.shape != x._layout.shape:
        return _as_replicated(result, x)
    layout = x._layout.reduced()
    part = moved(result.detach(), layout.placed(None), layout)
    return wrap(part.requires_grad_(result.requires_grad), layout)


def _refused(call: Call) -> None:
    raise RuntimeError(f"{call.name}: got a DTensor; call full_tensor() or to_local() first")


_POINTWISE = """abs add addcdiv addcmul and bitwise_and bitwise_not bitwise_or ceil clamp clamp_max
    clamp_min clip constant copy cos div eq erf exp expm1 fill floor floordiv ge gt invert isfinite
    isinf isnan le lerp log log1p log2 logical_and logical_not logical_or lt masked_fill maximum
    minimum mod mul nan_to_num ne neg or pow reciprocal relu round rsqrt rsub sgn sigmoid sign sin
    sqrt square sub tanh true_divide truediv trunc where xor zero"""
_NAMES: dict[Callable[[Call], Any], str] = {
    Call.run: """backward clip_to_norm_ count_step dim element_size get_device
        is_complex is_contiguous is_floating_point is_inference is_pinned is_shared is_signed
        ndimension record_stream register_hook register_post_accumulate_grad_hook retain_grad
        storage_offset zero_grads""",
    _on_own_part: """bfloat16 bool clone contiguous cpu cuda data detach detach_ double empty_like
        float full_like half int long ones_like pin_memory requires_grad_ share_memory_ to type
        type_as zeros_like""",
    _like_the_whole: "__len__ fan is_same_size nbytes nelement numel shape size stride",
    _pointwise: " ".join(f"{n} {n}_ __{n}__ __r{n}__ __i{n}__" for n in _POINTWISE.split()),
    _drawn: """bernoulli_ decoder_init_ exponential_ fan_normal_ fan_uniform_ kaiming_uniform_
        normal_ random_ trunc_normal_ uniform_""",
    _new_tensor: "new_empty new_full new_ones new_zeros",
    _norm: "norm vector_norm",
    _norms: "_foreach_norm",
    _total_norm: "total_norm",
    _all_finite: "unscale_",
    _gradients: "grads_of",
    lambda call: _gradient_of(call.args[0]): "grad _grad",
    _assigned: "data= grad= _grad=",
    _refused: "__array__ __dlpack__ numpy resize_ set_ untyped_storage",
    # Code that goes by the address and the shape would read past the end of the part.
    lambda call: 0: "data_ptr",
    lambda call: call.run() if call.args[0].ndim else _gathered(call): "__format__",
}
_RULES = {name: rule for rule, names in _NAMES.items() for name in names.split()}
_VIEWING_PROPERTIES = "T", "mT", "H", "mH", "real", "imag"


def _rule_and_name(function: Any) -> tuple[Callable[[Call], Any], str]:
    name: str = function.__name__
    if name not in ("__get__", "__set__"):
        return _RULES.get(name, _foreach if name.startswith("_foreach_") else _gathered), name
    name = function.__self__.__name__ + "=" * (name == "__set__")
    return _RULES.get(name, _gathered if name in _VIEWING_PROPERTIES else Call.run), name


def dispatch(function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """DTensor's `__torch_function__`."""
    rule, name = _rule_and_name(function)
    call = Call(name, function, args, kwargs or {})
    with DisableTorchFunctionSubclass():
        if rule in (Call.run, _like_the_whole):  # these never wait for another rank
            return rule(call)
        origins = [x._origin for x in call.dtensors() if x._origin]
        if not origins:
            return rule(call)
        written = [x._origin for x in call.written() if isinstance(x, DTensor) and x._origin]
        for origin in origins:
            origin.refresh(any(origin is each for each in written))
        versions = [origin.whole._version for origin in origins]
        result = rule(call)
        for origin, version in zip(origins, versions, strict=True):
            if origin.whole._version != version or any(origin is each for each in written):
                origin.write_back()
        _note_origins(result, origins)
        return result
