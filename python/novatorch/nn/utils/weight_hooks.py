"""The older `weight_norm` and `spectral_norm`, whose hooks compute the weight before each call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeVar

from novatorch import Tensor
from novatorch.nn.modules.module import Module
from novatorch.nn.parameter import Parameter
from novatorch.nn.utils.parametrizations import PowerIteration, _weight_of, _WeightNorm

M = TypeVar("M", bound=Module)


class _WeightHook(ABC):
    """Keeps a weight's parts in the module, under the weight's name with these suffixes."""

    suffixes: ClassVar[tuple[str, ...]]

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def compute(self, *parts: Tensor, training: bool) -> Tensor: ...

    def _weight(self, module: Module, training: bool) -> Tensor:
        parts = [getattr(module, self.name + suffix) for suffix in self.suffixes]
        return self.compute(*parts, training=training)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self._weight(module, module.training))

    def install(self, module: M, until_first_call: Tensor, *parts: Tensor) -> M:
        if self.name not in module._parameters:
            raise RuntimeError(f"'{self.name}' is not a parameter, or is normalised already")
        delattr(module, self.name)
        for suffix, part in zip(self.suffixes, parts, strict=True):
            register: Any = (
                module.register_parameter if isinstance(part, Parameter) else module.register_buffer
            )
            register(self.name + suffix, part)
        setattr(module, self.name, until_first_call)
        module.register_forward_pre_hook(self)
        return module

    @classmethod
    def remove(cls, module: M, name: str) -> M:
        for key, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                weight = hook._weight(module, training=False)
                for suffix in "", *cls.suffixes:
                    delattr(module, name + suffix)
                module.register_parameter(name, Parameter(weight))
                del module._forward_pre_hooks[key]
                return module
        raise ValueError(f"{cls.__name__} of '{name}' not found in {module._get_name()}")


class WeightNorm(_WeightHook):
    suffixes = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name)
        self.formula = _WeightNorm(dim)

    def compute(self, *parts: Tensor, training: bool) -> Tensor:
        return self.formula.forward(*parts)


class SpectralNorm(_WeightHook):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, name: str, power: PowerIteration) -> None:
        super().__init__(name)
        self.power = power

    def compute(self, *parts: Tensor, training: bool) -> Tensor:
        weight, u, v = parts
        if training:
            self.power.improve(weight, u, v, v_first=True)
        return self.power.divide(weight, u, v)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train the weight as lengths, `weight_g`, and a direction, `weight_v`."""
    hook, weight = WeightNorm(name, dim), _weight_of(module, name).detach()
    return hook.install(module, weight.clone(), *map(Parameter, hook.formula.right_inverse(weight)))


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide `weight_orig` by its largest singular value, whose estimate improves in training."""
    weight, power = _weight_of(module, name), PowerIteration(module, n_power_iterations, eps, dim)
    # It shares the parameter's memory, so that initialisers which look for `weight` still work.
    return SpectralNorm(name, power).install(module, weight.data, weight, *power.start(weight))


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present value."""
    return WeightNorm.remove(module, name)


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present value."""
    return SpectralNorm.remove(module, name)
