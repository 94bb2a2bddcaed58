"""Making a module's tensor a function of others, which are trained in its place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from novatorch import Tensor, no_grad
from novatorch.nn.modules.container import ModuleDict, ModuleList
from novatorch.nn.modules.module import Module
from novatorch.nn.modules.registry import table_of
from novatorch.nn.parameter import Parameter

_cache: dict[Module, Tensor] | None = None


@contextmanager
def cached() -> Iterator[None]:
    """Within the block, each parametrized tensor is computed once."""
    global _cache
    outer = _cache
    _cache = {} if outer is None else outer
    try:
        yield
    finally:
        _cache = outer


def _invert(parametrization: Module, value: Any) -> Any:
    """What gives `value`. Without a `right_inverse`, the value stands for itself."""
    try:
        with no_grad():
            return getattr(parametrization, "right_inverse", lambda x: x)(value)
    except NotImplementedError:
        return value


class ParametrizationList(ModuleList):
    """The chain of functions for one tensor, with `original` or `original0`, `original1`, ..."""

    def __init__(self, first: Module, tensor: Tensor) -> None:
        super().__init__([first])
        source = _invert(first, tensor)
        self.is_tensor = isinstance(source, Tensor)
        parts = source if isinstance(source, Sequence) else [source]
        if not all(isinstance(part, Tensor) for part in parts):
            raise ValueError("right_inverse must return a Tensor or a Sequence of them")
        if self.is_tensor:
            if source.dtype != tensor.dtype:
                raise ValueError(f"right_inverse must return a tensor of {tensor.dtype}")
            tensor.data = source  # the same object, so that an optimizer keeps training it
            originals = {"original": tensor}
        else:
            originals = {f"original{i}": part for i, part in enumerate(source)}
        self._names = list(originals)
        for name, part in originals.items():
            if not isinstance(tensor, Parameter):
                self.register_buffer(name, part)
            else:
                self.register_parameter(
                    name, tensor if self.is_tensor else Parameter(part, tensor.requires_grad)
                )

    def originals(self) -> list[Tensor]:
        """The tensors that are stored."""
        return [getattr(self, name) for name in self._names]

    def right_inverse(self, value: Any) -> None:
        """Set the originals so that the chain gives `value`."""
        for parametrization in reversed(list(self)):
            if not hasattr(parametrization, "right_inverse"):
                raise RuntimeError(
                    f"{type(parametrization).__name__} does not implement right_inverse"
                )
            with no_grad():
                value = parametrization.right_inverse(value)
        pairs = list(zip(self.originals(), [value] if self.is_tensor else value, strict=True))
        for original, part in pairs:
            if not isinstance(part, Tensor) or part.dtype != original.dtype:
                raise ValueError(f"right_inverse must return tensors of {original.dtype}")
        for original, part in pairs:
            original.data = part

    def forward(self) -> Any:
        first, *others = self
        x = first(*self.originals())
        for parametrization in others:
            x = parametrization(x)
        return x


def _property_for(name: str) -> property:
    def read(module: Module) -> Any:
        chain = module.parametrizations[name]
        if _cache is None:
            return chain()
        if chain not in _cache:
            _cache[chain] = chain()
        return _cache[chain]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def type_before_parametrizations(module: Module) -> type:
    """The module's class as its author wrote it."""
    plain: type = type(module).__dict__.get("_plain_class", type(module))
    return plain


def _update_class(module: Module) -> None:
    """Give the module a class with a property for each parametrized tensor.

    It is always a new one, since deep copies of the module share the old.
    """
    plain = type_before_parametrizations(module)
    properties = {name: _property_for(name) for name in module._modules.get("parametrizations", ())}
    name = f"Parametrized{plain.__name__}"
    module.__class__ = (
        type(name, (plain,), {**properties, "_plain_class": plain}) if properties else plain
    )


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of the module is parametrized, or with no name, any."""
    chains = module._modules.get("parametrizations", ())
    return bool(chains) if tensor_name is None else tensor_name in chains


def _check_like(before: tuple[Any, Any], part: str, result: Any) -> None:
    after = (result.shape, result.dtype) if isinstance(result, Tensor) else type(result)
    if after != before:
        raise ValueError(
            f"the parametrization{part} turns {before} into {after}; "
            "pass unsafe=True if that is meant"
        )


def register_parametrization(
    module: Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Module:
    """From now on `module.<tensor_name>` is `parametrization` of what it was.

    Unless `unsafe`, the result must keep the tensor's shape and dtype.
    """
    parametrization.train(module.training)
    is_first = not is_parametrized(module, tensor_name)
    tensor: Any = getattr(module, tensor_name, None)
    if not isinstance(tensor, Tensor) or (is_first and not table_of(module, tensor_name)):
        raise ValueError(f"{module._get_name()} has no parameter or buffer named '{tensor_name}'")
    before, values = (tensor.shape, tensor.dtype), tensor.data
    chain = ParametrizationList(parametrization, tensor) if is_first else None
    if not unsafe:
        try:
            _check_like(before, "", result := parametrization(tensor) if chain is None else chain())
        except BaseException:
            tensor.data = values  # which the chain has replaced with its original
            raise
        if chain is None:
            _check_like(before, "'s right_inverse", _invert(parametrization, result))
    if chain is None:
        module.parametrizations[tensor_name].append(parametrization)
        return module
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    _update_class(module)
    return module


def remove_parametrizations(
    module: Module, tensor_name: str, leave_parametrized: bool = True
) -> Module:
    """Make the tensor a plain one again, with its present value or else its original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{module._get_name()} has no parametrization on '{tensor_name}'")
    chain = module.parametrizations[tensor_name]
    if not chain.is_tensor and not leave_parametrized:
        raise ValueError("a tensor that is made of several has no original to go back to")
    tensor = chain.originals()[0]
    if leave_parametrized:
        tensor.data = chain().detach()
        tensor.grad = None
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
    _update_class(module)
    register = (
        module.register_parameter if isinstance(tensor, Parameter) else module.register_buffer
    )
    register(tensor_name, tensor)
    return module


def transfer_parametrizations_and_params(
    from_module: Module, to_module: Module, tensor_name: str | None = None
) -> Module:
    """Give `to_module` the same parametrizations and originals, of one tensor or of all."""
    for name in from_module._modules.get("parametrizations", ()):
        if tensor_name not in (None, name):
            continue
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(getattr(from_module, name)))
        chain = from_module.parametrizations[name]
        for parametrization in chain:
            register_parametrization(to_module, name, parametrization)
        for key, original in zip(chain._names, chain.originals(), strict=True):
            setattr(to_module.parametrizations[name], key, original)
    return to_module
