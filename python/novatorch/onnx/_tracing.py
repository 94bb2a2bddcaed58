"""Runs a model, and adds a node to a graph for each op that it calls.

Every op really runs, and its result stands for an edge of the graph. A function that is written in
Python is followed into its body, and a binding has a translation in `_operators`. A write gives its
tensor a new edge. One through a view becomes a scatter into the base, from which the other views
are then taken again.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import novatorch
from novatorch import _C, Size, Tensor
from novatorch._core import _overrides
from novatorch._ops import OpOverload
from novatorch.onnx._graph import Edge, Graph, Source
from novatorch.onnx._inference import Inference
from novatorch.onnx._numbers import extreme, is_followed, plain, symbolic
from novatorch.overrides import TorchFunctionMode

Translation = Callable[..., Any]

# By the name of a binding, or by a Python function. Each takes the op's real result and then its
# arguments, and returns an edge or a traced tensor for each tensor of the result.
TRANSLATIONS: dict[Any, Translation] = {}


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VALUE_READERS = _names(
    "item tolist numpy equal allclose is_nonzero data_ptr untyped_storage __bool__ __int__ "
    "__float__ __complex__ __index__ __array__ __dlpack__ __contains__"
)
_SIZE_READERS = _names("shape size numel nelement __len__")
_UNTRACED = _names(
    "__repr__ __format__ requires_grad_ retain_grad register_hook grad _base detach_"
)
# These do not change the values of a result, or the real result shows them.
_HINTS = _names(
    "device dtype requires_grad pin_memory layout memory_format non_blocking generator copy "
    "stable sparse_grad"
)
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
_SHAPED_BY_DATA = _names("nonzero argwhere masked_select unique")
_SHAPED_BY_FIRST = _names("index_add index_put index_copy scatter scatter_add scatter_reduce")
_RANDOM = ("rand", "normal", "bernoulli", "multinomial", "poisson", "binomial", "sample")


@dataclass
class Traced:
    """What a tensor stands for."""

    tensor: Tensor  # which keeps its id its own
    edge: Edge
    shaped_by: Source
    writes: int  # to its storage, when the edge was right
    sizes: list[Any]  # each a number, or None until it is asked for
    parent: Tensor | None = None  # of a view
    view: Callable[[Tensor], Tensor] = lambda parent: parent


class _Active(threading.local):
    tracer: Tracer | None = None


active = _Active()


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in _leaves(value) if isinstance(leaf, Tensor)]


def _place(x: Tensor) -> tuple[Any, ...]:
    return x.dtype, x.shape, x.stride(), x.storage_offset()


def _name_of(func: Any) -> str:
    name: str = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
    return name


class Tracer(TorchFunctionMode):
    def __init__(self, graph: Graph, state: dict[str, Tensor]) -> None:
        super().__init__()
        self.graph, self.inference = graph, Inference(graph)
        self._state_names = {id(x): name for name, x in reversed(state.items())}
        self._traced: dict[int, Traced] = {}
        self._bases: dict[int, Tensor] = {}  # by storage
        self._writes: Counter[int] = Counter()
        self._following = ""  # the Python function that has traced arguments, if one runs

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Within __torch_function__, which runs with its mode off, turns the mode on again."""
        _overrides.state.push(self)
        try:
            yield
        finally:
            _overrides.state.pop()

    def bind(self, x: Tensor, edge: Edge, shaped_by: Source) -> Traced:
        storage = _C._storage_id(x)
        with _overrides.DisableTorchFunction():
            sizes: list[Any] = [None] * x.ndim if shaped_by else list(x.shape)
        self._bases.setdefault(storage, x)
        traced = self._traced[id(x)] = Traced(x, edge, shaped_by, self._writes[storage], sizes)
        return traced

    def _meet(self, x: Tensor) -> Traced:
        """A tensor that no traced op made: a constant, or another object for a traced tensor."""
        with _overrides.DisableTorchFunction():
            base = self._bases.get(_C._storage_id(x))
            original = None if base is None else self._traced[id(base)]
            if original is None or (
                original.edge.constant is not None and not self._writes[_C._storage_id(x)]
            ):
                name = self._state_names.get(id(x), "")
                if original is None and self._following and not name:
                    raise self.graph.refuse(f"{self._following} has no counterpart in ONNX")
                return self.bind(
                    x, Edge(Source.NOTHING, constant=x.detach(), name=name), Source.NOTHING
                )
            twins = (
                t for t in self._traced.values() if _C._storage_id(t.tensor) == _C._storage_id(x)
            )
            twin = next((t for t in twins if _place(t.tensor) == _place(x)), None)
        if twin is None:
            raise self.graph.refuse(
                "a tensor shares memory with a traced one in a way that ONNX cannot"
            )
        traced = self.bind(x, self.edge_of(twin.tensor), twin.shaped_by)
        traced.parent = twin.tensor
        return traced

    def lookup(self, x: Tensor) -> Traced:
        return self._traced.get(id(x)) or self._meet(x)

    def edge_of(self, x: Tensor) -> Edge:
        """The edge for its present values. The mode must be on."""
        traced, writes = self.lookup(x), self._writes[_C._storage_id(x)]
        if traced.writes != writes:
            if traced.parent is None:
                raise self.graph.refuse(
                    "a tensor is read after a write to another that shares its memory; clone one "
                    "of them"
                )
            traced.edge, traced.writes = self.edge_of(traced.view(traced.parent)), writes
        return traced.edge

    def size_of(self, x: Tensor, axis: int) -> Any:
        traced = self.lookup(x)
        if traced.sizes[axis] is not None:
            return traced.sizes[axis]
        with _overrides.DisableTorchFunction():
            size = x.shape[axis]
        if self.inference.fixed_size(traced.edge, axis) != size:
            (shape,) = self.graph.add("Shape", [traced.edge], {})
            shape.source = traced.shaped_by
            (edge,) = self.graph.add(
                "Gather", [shape, self.graph.literal(axis, novatorch.int64)], {}
            )
            size = symbolic(self.graph, size, edge)
        traced.sizes[axis] = size
        return size

    def _read_size(self, name: str, x: Tensor, dim: Any = None) -> Any:
        if dim is not None or name == "__len__":
            return self.size_of(x, plain(dim or 0) % x.ndim)
        sizes = [self.size_of(x, axis) for axis in range(x.ndim)]
        return Size(sizes) if name in ("shape", "size") else math.prod(sizes)

    def _sources(self, arguments: Any) -> tuple[Source, Source]:
        """What the values of the arguments follow from, and what their shapes and numbers do."""
        values = shapes = Source.NOTHING
        for leaf in _leaves(arguments):
            if isinstance(leaf, Tensor):
                values = max(values, self.edge_of(leaf).source)
                shapes = max(shapes, self.lookup(leaf).shaped_by)
            elif is_followed(leaf):
                shapes = max(shapes, leaf.edge.source)
        return max(values, shapes), shapes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name_of(func), kwargs or {}
        if name in _VALUE_READERS:
            with self._watching():
                if self._sources(args)[0] == Source.DATA:
                    raise self.graph.refuse(
                        f"Python reads a tensor's values ({name}), and an ONNX graph would keep "
                        "the example's; choose between results with `where`, not with a branch"
                    )
            return func(*args, **kwargs)
        if name in _UNTRACED:
            return func(*args, **kwargs)
        if name == "__set__" and func.__self__.__name__ == "data":
            name, func = "copy_", Tensor.copy_
        if isinstance(func, FunctionType) and func not in TRANSLATIONS:
            return self._follow(name, _overrides.bodies[func], args, kwargs)
        if isinstance(func, OpOverload):
            return self._follow(str(func), func._call_kernel, args, kwargs)
        if (out := kwargs.pop("out", None)) is not None:
            with self._watching():
                result = func(*args, **kwargs)
                for target, value in zip(_tensors(out), _tensors(result), strict=True):
                    if target.shape != value.shape:
                        raise self.graph.refuse(f"{name} resizes its `out`; use its result instead")
                    target.copy_(value)
            return out
        if name == "__setitem__" or (name[-1] == "_" and name[-2] != "_"):
            return self._write(
                name.removesuffix("_") if name[0] != "_" else name, func, args, kwargs
            )
        if name.startswith("__i") and f"__{name[3:]}" in TRANSLATIONS:
            return self._write(f"__{name[3:]}", func, args, kwargs)
        result = func(*args, **kwargs)
        if name in _SIZE_READERS and id(args[0]) in self._traced:
            return self._read_size(name, *args, *kwargs.values())
        if _tensors(result) and not (args and result is args[0]):
            self._record(name, func, args, kwargs, result)
        return result

    def _follow(self, name: str, body: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Traces the body of a Python function. A tensor that appears in it from nowhere is the
        result of a private binding, which runs unseen."""
        with self._watching():
            outer = self._following
            self._following = name if self._sources((args, *kwargs.values()))[0] else outer
            try:
                result = body(*args, **kwargs)
                self._sources(result)
            finally:
                self._following = outer
        return result

    def _translate(
        self, name: str, func: Any, args: Any, kwargs: dict[str, Any], result: Any
    ) -> list[Any]:
        translation = TRANSLATIONS.get(func) or TRANSLATIONS.get(name)
        keywords = {
            _KEYWORDS.get(key, key): value for key, value in kwargs.items() if key not in _HINTS
        }
        if translation is None:
            raise self.graph.refuse(f"{name} has no counterpart in ONNX")
        try:
            outputs = zip(
                _leaves(translation(result, *args, **keywords)), _tensors(result), strict=True
            )
            return [x.to(y.dtype) if isinstance(x, Tensor) else x for x, y in outputs]
        except (AttributeError, TypeError, NotImplementedError) as error:
            raise self.graph.refuse(
                f"{name} has no counterpart in ONNX with these arguments: {error}"
            ) from error

    def _record(self, name: str, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        arguments, results = (args, *kwargs.values()), _tensors(result)
        given = _tensors(arguments)
        with self._watching():
            source, shaped_by = self._sources(arguments)
            if name in _SHAPED_BY_FIRST:
                shaped_by = self.lookup(given[0]).shaped_by
            is_known = func in TRANSLATIONS or name in TRANSLATIONS
            if not is_known and not source and not name.startswith(_RANDOM):
                outputs: list[Any] = [Edge(Source.NOTHING, constant=y) for y in results]
            else:
                outputs = self._translate(name, func, args, kwargs, result)
            edges = [self.edge_of(y) if isinstance(y, Tensor) else y for y in outputs]
        for index, (y, output, edge) in enumerate(zip(results, outputs, edges, strict=True)):
            if any(y is x for x in given):
                continue
            if isinstance(output, Tensor):
                self.bind(y, edge, self.lookup(output).shaped_by).sizes = self.lookup(output).sizes
            else:
                self.bind(y, edge, source if name in _SHAPED_BY_DATA else shaped_by)
            if (
                args
                and isinstance(args[0], Tensor)
                and _C._storage_id(y) == _C._storage_id(args[0])
            ):
                view = functools.partial(_view_again, func, args[1:], kwargs, index)
                self._traced[id(y)].parent, self._traced[id(y)].view = args[0], view

    def _write(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        x = args[0]
        with self._watching():
            if name in ("squeeze", "unsqueeze", "transpose", "t"):
                return self._reshape_in_place(
                    x, getattr(x, name)(*args[1:], **kwargs), func, args, kwargs
                )
            views: list[Callable[[Tensor], Tensor]] = []
            base = x
            while (traced := self.lookup(base)).parent is not None:
                base, views = traced.parent, [traced.view, *views]
            if id(base) in self._state_names:
                raise self.graph.refuse(
                    f"the model writes to its '{self._state_names[id(base)]}', and an ONNX graph "
                    "keeps no state; pass that tensor as an input, and return its new value"
                )
            (new,) = self._translate(name, func, args, kwargs, x)
            edge = self.edge_of(new) if isinstance(new, Tensor) else new
            if views:
                with _overrides.DisableTorchFunction():
                    written = novatorch.empty_like(x)
                self.bind(written, edge, self.lookup(x).shaped_by)
                edge = self.edge_of(
                    scattered(
                        base, lambda v: functools.reduce(lambda t, f: f(t), views, v), written
                    )
                )
            if traced.edge.constant is not None:
                with _overrides.DisableTorchFunction():
                    self._keep_constants(base)
        result = func(*args, **kwargs)
        self._writes[_C._storage_id(base)] += 1
        traced.edge, traced.writes = edge, self._writes[_C._storage_id(base)]
        return result

    def _keep_constants(self, base: Tensor) -> None:
        """Copies those whose memory is about to be written."""
        for traced in self._traced.values():
            constant = traced.edge.constant
            if constant is not None and _C._storage_id(constant) == _C._storage_id(base):
                traced.edge.constant = constant.clone()

    def _reshape_in_place(
        self, x: Tensor, reshaped: Tensor, func: Any, args: Any, kwargs: Any
    ) -> Tensor:
        if any(
            traced.parent is x and traced.tensor is not reshaped for traced in self._traced.values()
        ):
            raise self.graph.refuse(
                f"{func.__name__} changes the shape of a tensor that has views; use "
                f"{func.__name__[:-1]}"
            )
        old, new = self.lookup(x), self.lookup(reshaped)
        with _overrides.DisableTorchFunction():
            func(*args, **kwargs)
        traced = self.bind(x, new.edge, new.shaped_by)
        traced.parent, traced.view = old.parent, lambda parent: new.view(old.view(parent))
        return x

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with _builtins_that_follow_sizes(), self:
            outer, active.tracer = active.tracer, self
            try:
                yield
            finally:
                active.tracer = outer


def _view_again(func: Any, args: Any, kwargs: dict[str, Any], index: int, parent: Tensor) -> Tensor:
    return _tensors(func(parent, *args, **kwargs))[index]


def scattered(
    x: Tensor, pick: Callable[[Tensor], Tensor], values: Tensor, add: bool = False
) -> Tensor:
    """A copy of x with `values` at the elements that `pick` takes from a tensor of its shape."""
    places = pick(novatorch.arange(x.numel(), device=x.device).view(x.shape))
    while values.ndim > places.ndim:
        values = values.squeeze(0)
    values = values.to(x.device, x.dtype).expand(places.shape)
    scatter = novatorch.scatter_add if add else novatorch.scatter
    return scatter(x.flatten(), 0, places.flatten(), values.flatten()).view(x.shape)


_replacing_builtins = threading.RLock()


@contextlib.contextmanager
def _builtins_that_follow_sizes() -> Iterator[None]:
    """`len` would make a plain int of a size, and `max` and `min` would pick one for good."""

    def length(value: Any, /) -> Any:
        return (
            value.shape[0] if isinstance(value, Tensor) and value.ndim else original["len"](value)
        )

    def following(builtin: Any) -> Any:
        def choose(*values: Any, **options: Any) -> Any:
            numbers = (
                values[0]
                if values and not values[1:] and isinstance(values[0], tuple | list)
                else values
            )
            if options or not any(map(is_followed, numbers)) or _tensors(numbers):
                return builtin(*values, **options)
            return functools.reduce(functools.partial(extreme, builtin), numbers)

        return choose

    with _replacing_builtins:
        original = {name: vars(builtins)[name] for name in ("len", "max", "min")}
        vars(builtins).update(len=length, max=following(max), min=following(min))
        try:
            yield
        finally:
            vars(builtins).update(original)
