"""Custom ops, with kernels for each device, gradients and autocast rules.

A kernel is Python, so under `compile` its ops are recorded and fused like any others. A fake kernel
serves tensors on the meta device.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import novatorch
from novatorch._ops import EXPLICIT, IMPLICIT, Kernel, OpOverload, OpOverloadPacket, namespace_named
from novatorch.library._schema import Schema, infer_schema

__all__ = [
    "CustomOpDef",
    "Library",
    "custom_op",
    "define",
    "get_ctx",
    "impl",
    "infer_schema",
    "opcheck",
    "register_autocast",
    "register_autograd",
    "register_fake",
    "register_kernel",
    "register_vmap",
]

DeviceTypes = str | Sequence[str] | None


def _split(qualname: str) -> tuple[str, str, str]:
    namespace, separator, rest = qualname.partition("::")
    name, _, overload = rest.partition(".")
    if not (separator and namespace.isidentifier() and name.isidentifier()):
        raise ValueError(f"got the op name {qualname!r}; write it as 'namespace::name'")
    return namespace, name, overload or "default"


def _define(qualname: str, signature: str, replace: bool = False) -> OpOverload:
    namespace, name, overload = _split(qualname)
    if namespace == "aten":
        raise NotImplementedError(f"cannot define {qualname}; use a namespace of your own")
    schema = Schema(qualname + signature)
    packet = vars(namespace_named(namespace)).setdefault(name, OpOverloadPacket(namespace, name))
    if overload in packet._overloads and not replace:
        raise RuntimeError(f"the op {qualname} is already defined")
    op = packet._overloads[overload] = OpOverload(packet, overload, schema)
    return op


def _undefine(op: OpOverload) -> None:
    packet = op.overloadpacket
    packet._overloads.pop(op._overloadname, None)
    if not packet._overloads:
        vars(namespace_named(op.namespace)).pop(packet.__name__, None)


def _find(op: Any) -> OpOverload:
    if isinstance(op, str):
        namespace, name, overload = _split(op)
        try:
            op = getattr(getattr(namespace_named(namespace), name), overload)
        except AttributeError:
            raise RuntimeError(f"the op {op} does not exist; define it first") from None
    found = op._opoverload if isinstance(op, CustomOpDef) else op
    if not isinstance(found, OpOverload):
        raise ValueError(f"got a {type(op).__name__}; pass an op's name, or one overload of it")
    if found._schema is None:
        raise NotImplementedError(f"{found} is built in, and its kernels cannot be replaced")
    return found


def _keys(device_types: DeviceTypes) -> list[str]:
    names = [device_types] if isinstance(device_types, str) else device_types or ["default"]
    keys = (name.lower().removesuffix("nonfunctional") for name in names)
    return [EXPLICIT if key == "default" else key for key in keys]


def _register(op: Any, keys: list[str], func: Kernel | None, lib: Library | None) -> Any:
    """Gives the op a kernel, or with no `func` returns a decorator that does."""
    if func is None:
        return lambda func: _register(op, keys, func, lib)
    kernels = _find(op).kernels
    for key in keys:
        if key.startswith("autocast"):
            raise NotImplementedError(f"{op}: give an autocast rule through register_autocast")
        kernels[key] = func
        if lib:
            lib._undo.callback(kernels.pop, key, None)
    return func


class Library:
    """Defines ops in a namespace, and gives them kernels. `kind` is "DEF", "FRAGMENT" or "IMPL"."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "FRAGMENT", "IMPL"):
            raise ValueError(f"Library: got the kind {kind!r}; pass 'DEF', 'FRAGMENT' or 'IMPL'")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._undo = contextlib.ExitStack()

    def _qualified(self, op: Any) -> Any:
        return f"{self.ns}::{op}" if isinstance(op, str) and "::" not in op else op

    def define(self, schema: str, alias_analysis: str = "", *, tags: Any = ()) -> str:
        """Defines an op from "name(Tensor x) -> Tensor". The rest are hints for a compiler."""
        if self.kind == "IMPL":
            raise RuntimeError("an 'IMPL' library cannot define ops; use 'DEF' or 'FRAGMENT'")
        name, parenthesis, rest = schema.partition("(")
        self._undo.callback(_undefine, _define(self._qualified(name.strip()), parenthesis + rest))
        return name.strip().rpartition("::")[2]

    def impl(
        self, op_name: Any, fn: Kernel, dispatch_key: str = "", *, allow_override: bool = False
    ) -> None:
        """Gives an op its kernel for a key such as "CPU", "CUDA", "Meta" or "Autograd"."""
        op, keys = self._qualified(op_name), _keys(dispatch_key or self.dispatch_key or IMPLICIT)
        if keys[0] in _find(op).kernels and not allow_override:
            raise RuntimeError(f"{op} already has a kernel for {keys[0]}")
        _register(op, keys, fn, self)

    def _register_fake(self, op_name: str, fn: Kernel) -> None:
        register_fake(self._qualified(op_name), fn, lib=self)

    def _destroy(self) -> None:
        """Removes what this library defined and registered."""
        self._undo.close()

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})"


@contextlib.contextmanager
def _scoped_library(*args: Any, **kwargs: Any) -> Iterator[Library]:
    library = Library(*args, **kwargs)
    with library._undo:
        yield library


def define(qualname: str, schema: str, *, lib: Library | None = None, tags: Any = ()) -> None:
    """Defines "namespace::name" with a schema such as "(Tensor x) -> Tensor"."""
    (lib or Library(_split(qualname)[0], "FRAGMENT")).define(qualname + schema, tags=tags)


def impl(qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None) -> Any:
    """Gives an op its kernel for device types or dispatch keys. It is also a decorator."""
    if isinstance(qualname, Library):  # the older form: impl(library, name, dispatch_key)
        keys = _keys(func or qualname.dispatch_key or IMPLICIT)
        return _register(qualname._qualified(types), keys, None, qualname)
    return _register(qualname, _keys(types), func, lib)


def register_kernel(
    op: Any, device_types: DeviceTypes, func: Kernel | None = None, /, *, lib: Library | None = None
) -> Any:
    """Gives an op its kernel for these device types, or with None for all."""
    return _register(op, _keys(device_types), func, lib)


def register_fake(
    op: Any,
    func: Kernel | None = None,
    /,
    *,
    lib: Library | None = None,
    allow_override: bool = True,
) -> Any:
    """Gives an op the function that makes its results' shapes and dtypes, with no values."""
    if not allow_override and "meta" in _find(op).kernels:
        raise RuntimeError(f"{op} already has a fake kernel")
    return _register(op, ["meta"], func, lib)


impl_abstract = register_fake


def get_ctx() -> NoReturn:
    """A fake kernel asks for this to make a size that depends on values."""
    raise RuntimeError("the size of this op's result depends on values, which meta tensors lack")


def register_autograd(
    op: Any, backward: Kernel, /, *, setup_context: Kernel | None = None, lib: Library | None = None
) -> None:
    """`backward(ctx, *gradients)` returns a gradient for each of the op's positional arguments.

    `setup_context(ctx, inputs, output)` runs after the kernel, and saves what `backward` needs.
    """
    found = _find(op)
    if found._schema and found._schema.is_mutable:
        raise RuntimeError(f"cannot register a gradient for {found}, which mutates its arguments")
    found.gradient = backward, setup_context
    if lib:
        lib._undo.callback(setattr, found, "gradient", None)


def register_autocast(
    op: Any, device_type: str, cast_inputs: novatorch.dtype, /, *, lib: Library | None = None
) -> None:
    """Under autocast, the op's float inputs are cast, and its kernel runs with autocast off."""
    if not novatorch.amp.is_autocast_available(device_type):
        raise ValueError(f"register_autocast: got {device_type!r}; pass 'cpu' or 'cuda'")
    dtypes = _find(op).autocast_dtypes
    dtypes[device_type] = cast_inputs
    if lib:
        lib._undo.callback(dtypes.pop, device_type, None)


def register_vmap(op: Any, func: Kernel | None = None, /, *, lib: Library | None = None) -> Any:
    """`func(info, in_dims, *args)` runs the op on all the samples of `vmap`, and returns the output
    and its `out_dims`. Without one, the op runs once for each sample. It is also a decorator."""
    found = _find(op)

    def register(rule: Kernel) -> Kernel:
        found.vmap_rule = rule
        if lib:
            lib._undo.callback(setattr, found, "vmap_rule", None)
        return rule

    return register if func is None else register(func)


def opcheck(
    op: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    *,
    test_utils: str | Sequence[str] | None = None,
    raise_exception: bool = True,
) -> dict[str, Any]:
    """Tests that an op keeps to its schema, has a gradient where one is needed, agrees with its
    fake kernel, and gives the same under `compile`. Each test gets "SUCCESS" or its error."""
    from novatorch.library._checks import CHECKS

    found = _find(op.default if isinstance(op, OpOverloadPacket) else op)
    assert found._schema
    bound = found._schema.bind(args, kwargs or {})
    outcomes: dict[str, Any] = {}
    for name in [test_utils] if isinstance(test_utils, str) else test_utils or CHECKS:
        check = CHECKS[name]
        try:
            check(found, found._schema, bound)
            outcomes[name] = "SUCCESS"
        except Exception as error:
            if raise_exception:
                raise RuntimeError(f"opcheck: {name} of {found} failed: {error}") from error
            outcomes[name] = error
    return outcomes


class CustomOpDef:
    """What `custom_op` returns: the op, with the functions of this module as methods."""

    def __init__(self, op: OpOverload, function: Kernel) -> None:
        functools.update_wrapper(self, function)
        self._opoverload, self._qualname = op, op.name()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._opoverload(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._qualname})>"

    register_kernel = register_kernel
    register_fake = register_fake
    register_autograd = register_autograd
    register_autocast = register_autocast
    register_vmap = register_vmap


def custom_op(
    name: str,
    fn: Kernel | None = None,
    /,
    *,
    mutates_args: Iterable[str] | str,
    device_types: DeviceTypes = None,
    schema: str | None = None,
    tags: Any = None,
) -> Callable[..., Any]:
    """Makes a function an op that autograd does not look into. It is also a decorator.

    Without `schema`, the function needs annotations. A second op of one name replaces the first.
    """

    def make(function: Kernel) -> CustomOpDef:
        signature = schema or infer_schema(function, mutates_args=mutates_args)
        op = _define(name, signature[signature.find("(") :], replace=True)
        register_kernel(op, device_types, function)
        return CustomOpDef(op, function)

    return make if fn is None else make(fn)
