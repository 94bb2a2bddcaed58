"""TorchScript's names. The code runs as plain Python, and `novatorch.onnx` is what exports it."""

import builtins
import functools
import sys
from collections.abc import Callable, Mapping
from types import UnionType
from typing import TYPE_CHECKING, Any, Final, TypeVar, Union, get_args, get_origin

from novatorch.export import load, save
from novatorch.nn.modules.module import Module

if TYPE_CHECKING:
    from novatorch.futures import Future

__all__ = [
    "Final",
    "ScriptModule",
    "annotate",
    "export",
    "fork",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "isinstance",
    "load",
    "save",
    "script",
    "script_method",
    "trace",
    "trace_module",
    "unused",
    "wait",
]

Value = TypeVar("Value")


class ScriptModule(Module):
    """A plain module, for classes that derive from it. `script` makes none."""

    save = save


def script(obj: Value) -> Value:
    """The function or module itself. A module gains a `save` that says to use ONNX."""
    if builtins.isinstance(obj, Module) and not hasattr(obj, "save"):
        vars(obj)["save"] = save
    return obj


def trace(
    func: Callable[..., Any],
    example_inputs: Any = None,
    *options: Any,
    example_kwarg_inputs: Mapping[str, Any] | None = None,
    **named_options: Any,
) -> Any:
    """Calls the function or module on the example, and returns a callable that does as it does.

    Its Python code runs on every call, so no branch or size is fixed. The other options are about
    checking a trace, and there is none to check.
    """
    if example_inputs is None and example_kwarg_inputs is None:
        raise RuntimeError("jit.trace: pass example_inputs or example_kwarg_inputs")
    if not builtins.isinstance(example_inputs, tuple | list):
        example_inputs = () if example_inputs is None else (example_inputs,)
    func(*example_inputs, **(example_kwarg_inputs or {}))
    if builtins.isinstance(func, Module):
        return script(func)
    traced = functools.update_wrapper(functools.partial(func), func)
    vars(traced)["save"] = save
    return traced


def trace_module(
    mod: Module,
    inputs: Mapping[str, Any],
    *options: Any,
    example_inputs_is_kwarg: bool = False,
    **named_options: Any,
) -> Module:
    """`trace` for several methods, with an example for each by its name."""
    for name, example in inputs.items():
        key = "example_kwarg_inputs" if example_inputs_is_kwarg else "example_inputs"
        trace(getattr(mod, name), **{key: example})
    return script(mod)


def ignore(drop: Any = False, **options: Any) -> Any:
    """Leaves a function as it is, also as a decorator with arguments."""
    return drop if callable(drop) else script


def annotate(the_type: Any, the_value: Value) -> Value:
    """The value itself."""
    return the_value


def fork(func: Callable[..., Value], *args: Any, **kwargs: Any) -> "Future[Value]":
    """Calls the function at once, as PyTorch does outside of TorchScript."""
    from novatorch.futures import Future

    future: Future[Value] = Future()
    future.set_result(func(*args, **kwargs))
    return future


def wait(future: "Future[Value]") -> Value:
    """The result of what `fork` called."""
    return future.wait()


def isinstance(obj: Any, target_type: Any) -> bool:
    """Python's, which also looks inside for types such as `dict[str, Tensor]`."""
    origin, parts = get_origin(target_type), get_args(target_type)
    if origin in (Union, UnionType) or builtins.isinstance(target_type, tuple):
        return any(isinstance(obj, option) for option in parts or target_type)
    if target_type is Any or not builtins.isinstance(obj, origin or target_type):
        return target_type is Any
    if origin is dict and parts:
        return all(all(map(isinstance, pair, parts)) for pair in obj.items())
    if origin is tuple and ... not in parts and parts:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    return not parts or all(isinstance(item, parts[0]) for item in obj)


def is_scripting() -> bool:
    """False: the code is plain Python."""
    return False


def is_tracing() -> bool:
    """Whether this thread is tracing a model for `onnx.export`."""
    onnx = sys.modules.get("novatorch.onnx")
    return onnx is not None and bool(onnx.is_in_onnx_export())


export = interface = unused = script_method = script
