"""Runs a `forward` on proxies, with the calls of modules and the reads of parameters watched."""

from __future__ import annotations

import builtins
import contextlib
import functools
import inspect
import itertools
import math
import sys
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

import novatorch
from novatorch import Tensor, nn
from novatorch.fx.graph import Graph
from novatorch.fx.graph_module import GraphModule
from novatorch.fx.node import Argument, leaves_of
from novatorch.fx.proxy import Proxy, TraceError, TracerBase

PH = object()  # in `concrete_args`, a part that stays symbolic

# Libraries that replace `Tracer.trace` use the private names of this module, which are PyTorch's.
_orig_module_call = nn.Module.__call__
_wrapped_fns_to_patch: dict[tuple[int, str], dict[str, Any]] = {}
_patchers: list[_Patcher] = []
_ABSENT = object()


class ScriptObject:
    """Nothing is one: there is no TorchScript."""


def compatibility(is_backward_compatible: bool) -> Callable[[Any], Any]:
    """A decorator that only labels a function in PyTorch."""
    return lambda function: function


def is_fx_tracing() -> bool:
    return bool(_patchers)


def _orig_module_getattr(module: nn.Module, name: str) -> Any:
    try:
        return object.__getattribute__(module, name)
    except AttributeError:
        return type(module).__getattr__(module, name)


def wrap(fn_or_name: Any) -> Any:
    """Tracing then records the calls of this function of the calling module, and does not enter."""
    name = fn_or_name if isinstance(fn_or_name, str) else fn_or_name.__name__
    namespace = sys._getframe(1).f_globals
    _wrapped_fns_to_patch[id(namespace), name] = namespace
    return fn_or_name


class _Patcher(contextlib.ExitStack):
    """Replaces names until its block ends."""

    def __enter__(self) -> _Patcher:
        self.visited: set[int] = set()
        _patchers.append(self)
        self.callback(_patchers.remove, self)
        return self

    def record_calls(self, namespace: dict[str, Any], name: str) -> None:
        earlier = namespace.get(name, _ABSENT)
        function = getattr(builtins, name, None) if earlier is _ABSENT else earlier
        if not callable(function) or hasattr(function, "_is_recorded"):
            return

        @functools.wraps(function)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            for leaf in leaves_of((args, kwargs)):
                if isinstance(leaf, Proxy):
                    return leaf.tracer.create_proxy("call_function", function, args, kwargs)
            return function(*args, **kwargs)

        vars(recorded)["_is_recorded"] = True
        namespace[name] = recorded
        if earlier is _ABSENT:
            self.callback(namespace.pop, name)
        else:
            self.callback(namespace.__setitem__, name, earlier)

    def patch_method(self, cls: type, name: str, new_fn: Any, deduplicate: bool = True) -> None:
        """Our modules find most parameters without `__getattr__`, so all reads are watched."""
        name = "__getattribute__" if name == "__getattr__" else name
        if name in vars(cls):
            self.callback(setattr, cls, name, vars(cls)[name])
        else:
            self.callback(delattr, cls, name)
        setattr(cls, name, new_fn)


def _patch_wrapped_functions(patcher: _Patcher) -> None:
    for (_, name), namespace in list(_wrapped_fns_to_patch.items()):
        patcher.record_calls(namespace, name)


def _autowrap_check(patcher: _Patcher, namespace: dict[str, Any], function_ids: set[int]) -> None:
    if id(namespace) not in patcher.visited:
        patcher.visited.add(id(namespace))
        for name, value in list(namespace.items()):
            if not name.startswith("_") and id(value) in function_ids:
                patcher.record_calls(namespace, name)


def _with_plain_parameters(function: Any) -> Any:
    """The same function, taking `*args` and `**kwargs` as one value each, after all others."""
    code, packing = function.__code__, inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & packing).bit_count()
    code = code.replace(
        co_argcount=count,
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~packing,
    )
    return FunctionType(code, function.__globals__, closure=function.__closure__)


class Tracer(TracerBase):
    """The functions of `autowrap_modules`, and `autowrap_functions`, are treated as by `wrap`."""

    proxy_buffer_attributes = False
    root: nn.Module

    def __init__(
        self,
        autowrap_modules: Iterable[ModuleType] = (math,),
        autowrap_functions: Iterable[Callable[..., Any]] = (),
    ) -> None:
        self._autowrap_search = list(autowrap_modules)
        offered = (item for module in self._autowrap_search for item in vars(module).items())
        public = (value for name, value in offered if name[0] != "_" and inspect.isroutine(value))
        self._autowrap_function_ids = {*map(id, public), *map(id, autowrap_functions)}
        self.submodule_paths: dict[nn.Module, str] | None = None

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        """A leaf's call is one node. By default the layers of `nn` are leaves."""
        return type(m).__module__.startswith("novatorch.nn") and not isinstance(m, nn.Sequential)

    def path_of_module(self, mod: nn.Module) -> str:
        if mod not in (self.submodule_paths or {}):
            raise NameError(f"a {type(mod).__name__} is called that is not a submodule of the root")
        return (self.submodule_paths or {})[mod]

    def call_module(
        self,
        m: nn.Module,
        forward: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        path = self.path_of_module(m)
        if self.is_leaf_module(m, path):
            return self.create_proxy("call_module", path, args, kwargs)
        return forward(*args, **kwargs)

    def _path_of_tensor(self, tensor: Tensor) -> str | None:
        if vars(self).get("_indexed") is not self.graph:
            self._indexed = self.graph
            self._tensor_paths = {
                id(value): f"{path}.{name}".lstrip(".")
                for path, module in reversed(list(self.root.named_modules()))
                for table in (vars(module), module._buffers, module._parameters)
                for name, value in table.items()
                if isinstance(value, Tensor)
            }
        return self._tensor_paths.get(id(tensor))

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        """What the traced code gets when it reads an attribute of a module."""
        kind = Tensor if self.proxy_buffer_attributes else nn.Parameter
        if not isinstance(attr_val, kind) or (path := self._path_of_tensor(attr_val)) is None:
            return attr_val
        if path not in parameter_proxy_cache:
            parameter_proxy_cache[path] = self.create_proxy("get_attr", path, (), {})
        return parameter_proxy_cache[path]

    def create_arg(self, a: Any) -> Argument:
        """A tensor that the root lacks becomes a new attribute of it."""
        if isinstance(a, nn.Module):
            return self.create_node("get_attr", self.path_of_module(a), (), {})
        if not isinstance(a, Tensor):
            return super().create_arg(a)
        if (path := self._path_of_tensor(a)) is None:
            if a.requires_grad:
                raise TraceError(
                    "a tensor that requires gradients would become a constant of the graph; make "
                    "it from parameters that are read as attributes of the traced module"
                )
            names = (f"_tensor_constant{number}" for number in itertools.count())
            path = self._tensor_paths[id(a)] = next(n for n in names if not hasattr(self.root, n))
            setattr(self.root, path, a)
        return self.create_node("get_attr", path, (), {})

    def _specialised(self, proxy: Any, value: Any, name: str) -> Any:
        """The value, with proxies where it has PH. The graph checks its plain parts."""
        if isinstance(value, dict):
            return {key: self._specialised(proxy[key], value[key], name) for key in value}
        if type(value) in (tuple, list):
            return type(value)(self._specialised(proxy[i], x, name) for i, x in enumerate(value))
        if value is None or isinstance(value, bool | int | float | str):
            message = f"{name} has been specialized to have value {value} but got another value"
            self.create_proxy("call_function", novatorch._assert, (proxy == value, message), {})
        return proxy if value is PH else value

    def create_args_for_root(
        self, root_fn: Any, is_module: bool, concrete_args: dict[str, Any] | None = None
    ) -> tuple[Callable[..., Any], list[Any]]:
        """Makes the placeholders. Returns a function and the positional arguments to run it on."""
        parameters = list(inspect.signature(root_fn).parameters.values())[is_module:]
        concrete = dict(concrete_args or {})
        if unknown := concrete.keys() - {parameter.name for parameter in parameters}:
            raise RuntimeError(f"concrete_args: the function has no parameter {min(unknown)!r}")
        is_plain = isinstance(root_fn, FunctionType) and not hasattr(root_fn, "__wrapped__")
        values: dict[Any, Any] = {}
        for parameter in parameters:
            stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(parameter.kind.name, "")
            if not stars or is_plain:  # through a decorator they stay empty
                default = () if parameter.default is parameter.empty else (parameter.default,)
                kind = None if parameter.annotation is parameter.empty else parameter.annotation
                target = stars + parameter.name
                values[parameter] = self.create_proxy(
                    "placeholder", target, default, {}, None, kind
                )
        for parameter in values:
            if (name := parameter.name) in concrete:
                values[parameter] = self._specialised(values[parameter], concrete[name], name)
        first = [self.root] * is_module
        if is_plain:
            by_name = {parameter.name: value for parameter, value in values.items()}
            names = root_fn.__code__.co_varnames[is_module : is_module + len(values)]
            return _with_plain_parameters(root_fn), [*first, *map(by_name.get, names)]
        named = {p.name: values.pop(p) for p in list(values) if p.kind is p.KEYWORD_ONLY}
        return functools.partial(root_fn, **named), [*first, *values.values()]

    def trace(self, root: Any, concrete_args: dict[str, Any] | None = None) -> Graph:
        """The graph of a module's `forward`, or of a function."""
        is_module = isinstance(root, nn.Module)
        self.root, function = (root, type(root).forward) if is_module else (nn.Module(), root)
        self.submodule_paths = {module: path for path, module in self.root.named_modules()}
        self.graph = Graph(tracer_cls=type(self))
        run, arguments = self.create_args_for_root(function, is_module, concrete_args)
        parameter_proxies: dict[str, Any] = {}

        def read(module: nn.Module, name: str) -> Any:
            return self.getattr(name, _orig_module_getattr(module, name), parameter_proxies)

        def watch_globals_of(entered: Any) -> None:
            namespace = getattr(entered, "__globals__", {})
            _autowrap_check(patcher, namespace, self._autowrap_function_ids)

        def call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            watch_globals_of(module.forward)
            forward = functools.partial(_orig_module_call, module)
            return self.call_module(module, forward, args, kwargs)

        with _Patcher() as patcher:
            patcher.patch_method(nn.Module, "__getattr__", read)
            patcher.patch_method(nn.Module, "__call__", call)
            _patch_wrapped_functions(patcher)
            watch_globals_of(function)
            for module in self._autowrap_search:
                _autowrap_check(patcher, vars(module), self._autowrap_function_ids)
            result = self.create_arg(run(*arguments))
            kind = getattr(function, "__annotations__", {}).get("return")
            self.create_node("output", "output", (result,), {}, type_expr=kind)
        return self.graph


def symbolic_trace(root: Any, concrete_args: dict[str, Any] | None = None) -> GraphModule:
    """A module or function as a `GraphModule`. `concrete_args` fixes inputs that it branches on."""
    tracer = Tracer()
    graph = tracer.trace(root, concrete_args)
    name = type(root).__name__ if isinstance(root, nn.Module) else root.__name__
    return GraphModule(tracer.root, graph, name)
