"""The ops of `novatorch.ops`, and how a call finds its kernel. `novatorch.library` defines them."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import novatorch
from novatorch import Tensor
from novatorch._core import _vmap
from novatorch._core._nested import tensors_in
from novatorch.amp.autocast_mode import _cast, autocast, is_autocast_enabled
from novatorch.overrides import handle_torch_function, has_torch_function

if TYPE_CHECKING:
    from novatorch.library._schema import Schema

Kernel = Callable[..., Any]

# The key of a kernel that is made of differentiable ops, and of one for every device.
IMPLICIT, EXPLICIT = "compositeimplicitautograd", "compositeexplicitautograd"

# Those functions of nn.functional whose arguments are in the order of ATen's op.
_FUNCTIONAL = frozenset(
    "gelu glu hardsigmoid hardswish hardtanh leaky_relu linear mish one_hot pad relu6 "  # noqa: SIM905
    "scaled_dot_product_attention silu softplus".split()
)


class OpOverload:
    """One signature of an op, with its kernels by dispatch key in lower case."""

    def __init__(self, packet: OpOverloadPacket, overload: str, schema: Schema | None) -> None:
        self.overloadpacket, self._overloadname, self._schema = packet, overload, schema
        self.namespace = packet._qualified_op_name.partition("::")[0]
        self.__name__ = f"{packet.__name__}.{overload}"
        self.kernels: dict[str, Kernel] = {}
        self.gradient: tuple[Kernel, Kernel | None] | None = None  # backward and setup_context
        self.vmap_rule: Kernel | None = None
        self.autocast_dtypes: dict[str, novatorch.dtype] = {}

    def name(self) -> str:
        suffix = "" if self._overloadname == "default" else f".{self._overloadname}"
        return self.overloadpacket._qualified_op_name + suffix

    def __str__(self) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __repr__(self) -> str:
        return f"<OpOverload(op='{self.overloadpacket}', overload='{self._overloadname}')>"

    def __deepcopy__(self, memo: Any) -> OpOverload:
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function((*args, *kwargs.values())):
            return handle_torch_function(self, (*args, *kwargs.values()), *args, **kwargs)
        return self._call_kernel(*args, **kwargs)

    def _call_kernel(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._schema is None:
            return _built_in(self.overloadpacket.__name__)(*args, **kwargs)
        return self._run(self._schema, self._schema.bind(args, kwargs))

    def _run(self, schema: Schema, bound: dict[str, Any]) -> Any:
        tensors = tensors_in(bound)
        devices = {x.device.type for x in tensors} - {"cpu"}
        if not tensors:
            devices = {novatorch.device(bound.get("device") or "cpu").type}
        device = max(devices, default="cpu")  # "meta" comes after "cuda"
        if device in self.autocast_dtypes and is_autocast_enabled(device):
            with autocast(device, enabled=False):
                return self._run(schema, _cast(bound, device, self.autocast_dtypes[device]))
        kwargs = {each.name: bound[each.name] for each in schema.arguments if each.kwarg_only}
        args = tuple(value for name, value in bound.items() if name not in kwargs)
        key = next((key for key in (device, EXPLICIT, IMPLICIT) if key in self.kernels), None)
        needs_gradient = novatorch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        if needs_gradient or (self.gradient and novatorch._C._has_tangent(list(tensors))):
            if kernel := self.kernels.get(f"autograd{device}", self.kernels.get("autograd")):
                return kernel(*args, **kwargs)
            if key and (self.gradient or key != IMPLICIT):
                return self._run_with_gradient(schema, bound, self._kernel(key), args, kwargs)
        if key is None:
            cure = "register_fake" if device == "meta" else "register_kernel"
            raise NotImplementedError(f"{self.name()} has no kernel for {device}; use {cure}")
        result = self._kernel(key)(*args, **kwargs)
        if schema.is_mutable:  # the kernel may have written through a pointer
            written = [bound[each.name] for each in schema.arguments if each.is_write]
            novatorch.autograd.graph.increment_version(tensors_in(written))
        return result

    def _kernel(self, key: str) -> Kernel:
        """Under vmap, a kernel that may not be made of ops runs by its rule or in a loop."""
        if key == IMPLICIT and not self.vmap_rule:
            return self.kernels[key]

        def kernel(*args: Any, **kwargs: Any) -> Any:
            if not (level := _vmap.newest_level(args)):
                return self.kernels[key](*args, **kwargs)
            rule = self.vmap_rule or functools.partial(_vmap.loop, self)
            return _vmap.call_rule(functools.partial(rule, **kwargs), level, args)

        return kernel

    def _run_with_gradient(
        self,
        schema: Schema,
        bound: dict[str, Any],
        kernel: Kernel,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        from novatorch.library._gradients import apply_with_gradient

        for each in schema.arguments:
            is_unseen = each.is_write or each.kwarg_only
            if is_unseen and any(x.requires_grad for x in tensors_in(bound[each.name])):
                raise RuntimeError(
                    f"{self.name()}: '{each.name}' requires grad, but an argument that is mutated "
                    "or passed by keyword alone cannot be differentiated"
                )

        def refuse(*_: Any) -> Any:
            raise RuntimeError(
                f"Trying to backward through {self} but no autograd formula was registered; "
                "use register_autograd"
            )

        backward, setup_context = self.gradient or (refuse, None)
        return apply_with_gradient(self.name(), kernel, backward, setup_context, args, kwargs)


def _built_in(name: str) -> Kernel:
    """The function or method that does the work of ATen's op of that name."""
    family, _, rest = name.partition("_")
    if family in ("linalg", "special", "fft"):
        found = getattr(getattr(novatorch, family), rest, None)
    elif name in _FUNCTIONAL:
        found = getattr(novatorch.nn.functional, name)
    else:
        found = getattr(novatorch, name, None) or getattr(Tensor, name, None)
    if not callable(found):
        raise NotImplementedError(f"novatorch does not have ops.aten.{name}")
    kernel: Kernel = found
    return kernel


class OpOverloadPacket:
    """All the overloads of one name. A call takes the first that fits its arguments."""

    def __init__(self, namespace: str, name: str) -> None:
        self._qualified_op_name, self.__name__ = f"{namespace}::{name}", name
        self._overloads: dict[str, OpOverload] = {}
        if namespace == "aten":
            self._overloads["default"] = OpOverload(self, "default", None)

    def overloads(self) -> list[str]:
        return list(self._overloads)

    def __iter__(self) -> Iterator[str]:
        return iter(self._overloads)

    def __getattr__(self, name: str) -> OpOverload:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._overloads and self._qualified_op_name.startswith("aten::"):
            self._overloads[name] = OpOverload(self, name, None)  # our bindings choose by type
        if name not in self._overloads:
            raise AttributeError(f"the op '{self}' has no overload '{name}'")
        return self._overloads[name]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mismatches = []
        for overload in self._overloads.values():
            try:
                if overload._schema:
                    overload._schema.bind(args, kwargs)
            except TypeError as error:
                mismatches.append(str(error))
            else:
                return overload(*args, **kwargs)
        if has_torch_function(values := (*args, *kwargs.values())):  # a proxy fits no schema
            return handle_torch_function(self, values, *args, **kwargs)
        raise TypeError("\n".join(mismatches))

    def __str__(self) -> str:
        return self._qualified_op_name.replace("::", ".")

    def __repr__(self) -> str:
        return f"<OpOverloadPacket(op='{self}')>"

    def __deepcopy__(self, memo: Any) -> OpOverloadPacket:
        return self


class _OpNamespace(types.ModuleType):
    """Holds each op of one library as an attribute."""

    def __init__(self, name: str) -> None:
        super().__init__(f"novatorch.ops.{name}")
        self._name = name

    def __getattr__(self, name: str) -> OpOverloadPacket:
        if self._name != "aten" or name.startswith("__"):
            raise AttributeError(f"no op '{self._name}::{name}' has been defined")
        # Libraries key their tables by any of ATen's ops, so only calling a missing one raises.
        packet = vars(self)[name] = OpOverloadPacket("aten", name)
        return packet


_namespaces: dict[str, _OpNamespace] = {}


def namespace_named(name: str) -> _OpNamespace:
    return _namespaces.setdefault(name, _OpNamespace(name))
