"""Pruning by masks: a pruned `weight` is `weight_orig * weight_mask`, made before each call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import novatorch
from novatorch import Tensor
from novatorch.nn.modules.module import Module

M = TypeVar("M", bound=Module)


def _hooks(module: Module) -> dict[str, tuple[int, BasePruningMethod]]:
    """The pruning hooks and their keys, by the name of their tensor."""
    return {
        hook._tensor_name: (key, hook)
        for key, hook in module._forward_pre_hooks.items()
        if isinstance(hook, BasePruningMethod)
    }


class BasePruningMethod(ABC):
    """Subclasses define `compute_mask`, and a `PRUNING_TYPE` that says what repeated pruning sees.

    That is the values that are left for "unstructured", the slices along `dim` that are left for
    "structured", and the whole tensor for "global".
    """

    PRUNING_TYPE: str
    _tensor_name: str

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask`, with more zeros where this method prunes the scores `t`."""

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    def apply_mask(self, module: Module) -> Tensor:
        """The pruned tensor."""
        whole: Tensor = getattr(module, f"{self._tensor_name}_orig")
        return whole * getattr(module, f"{self._tensor_name}_mask").to(whole.dtype)

    @classmethod
    def apply(
        cls,
        module: Module,
        name: str,
        *args: Any,
        importance_scores: Tensor | None = None,
        **kwargs: Any,
    ) -> BasePruningMethod:
        """Prunes a parameter by `cls(*args, **kwargs)`, on top of any earlier pruning."""
        method: BasePruningMethod = cls(*args, **kwargs)
        method._tensor_name, tensor = name, getattr(module, name)
        scores = _scores(tensor, importance_scores)
        key, earlier = _hooks(module).get(name, (None, None))
        if key is None or earlier is None:
            mask = method.compute_mask(scores, novatorch.ones_like(tensor))
            module.register_parameter(f"{name}_orig", module._parameters.pop(name))
        else:
            method = PruningContainer(earlier, method)
            mask = method.compute_mask(scores, getattr(module, f"{name}_mask"))
            del module._forward_pre_hooks[key]
        module.register_buffer(f"{name}_mask", mask)
        module.register_forward_pre_hook(method)
        method(module, ())
        return method

    def prune(
        self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None
    ) -> Tensor:
        """A pruned copy of a tensor."""
        mask = novatorch.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores(t, importance_scores), mask)

    def remove(self, module: Module) -> None:
        """Makes the pruned values a plain parameter again."""
        name = self._tensor_name
        parameter = getattr(module, f"{name}_orig")
        parameter.data = self.apply_mask(module).detach()
        for suffix in "", "_orig", "_mask":
            if hasattr(module, name + suffix):
                delattr(module, name + suffix)
        module.register_parameter(name, parameter)


def _scores(tensor: Tensor, importance_scores: Tensor | None) -> Tensor:
    scores = tensor if importance_scores is None else importance_scores
    if scores.shape != tensor.shape:
        raise ValueError(
            f"prune: got importance_scores {list(scores.shape)} for a tensor {list(tensor.shape)}"
        )
    return scores.detach()


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order."""

    def __init__(self, *methods: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        for method in methods:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"{type(method).__name__} is not a BasePruningMethod")
        name = getattr(method, "_tensor_name", "")
        if (own := getattr(self, "_tensor_name", "")) and name != own:
            raise ValueError(f"a method for '{name}' cannot join those that prune '{own}'")
        self._tensor_name = name
        self._pruning_methods += (
            tuple(method) if isinstance(method, PruningContainer) else (method,)
        )

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, index: int) -> BasePruningMethod:
        return self._pruning_methods[index]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """The last method, applied to what `default_mask` has left."""
        method: Any = self[-1]
        mask = default_mask.to(t.dtype, copy=True)
        left: Any = ...
        if method.PRUNING_TYPE == "unstructured":
            left = mask == 1
        elif method.PRUNING_TYPE == "structured":
            left = *[slice(None)] * (method.dim % t.ndim), _slices(mask, method.dim).any(1).bool()
        elif method.PRUNING_TYPE != "global":
            raise ValueError(f"prune: {method.PRUNING_TYPE!r} is no PRUNING_TYPE")
        mask[left] = method.compute_mask(t[left], default_mask=mask[left]).to(mask.dtype)
        return mask


def _slices(t: Tensor, dim: int) -> Tensor:
    """One row for each slice along `dim`."""
    if t.ndim < 2:
        raise ValueError(f"prune: got a tensor {list(t.shape)}; slices need two dimensions or more")
    return t.movedim(dim, 0).flatten(1)


class _ByAmount(BasePruningMethod):
    """`amount` is a count, or as a float the share."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        if amount < 0 or (isinstance(amount, float) and amount > 1):
            raise ValueError(f"prune: got amount={amount}; pass a count, or a share from 0 to 1")
        self.amount = amount

    def _lowest(self, scores: Tensor) -> Tensor:
        count = round(self.amount * len(scores)) if isinstance(self.amount, float) else self.amount
        if count > len(scores):
            raise ValueError(f"prune: got amount={count}, but only {len(scores)} are left")
        return scores.topk(count, largest=False).indices

    def _without_lowest(self, scores: Tensor, mask: Tensor) -> Tensor:
        return mask.flatten().index_fill(0, self._lowest(scores.flatten()), 0).view(mask.shape)


class L1Unstructured(_ByAmount):
    """Prunes the values of least magnitude."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_lowest(t.abs(), default_mask)


class RandomUnstructured(_ByAmount):
    """Prunes values at random."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_lowest(novatorch.rand_like(t, dtype=novatorch.float32), default_mask)


class RandomStructured(_ByAmount):
    """Prunes slices along `dim` at random."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def _score(self, slices: Tensor) -> Tensor:
        return novatorch.rand(len(slices), device=slices.device)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask.index_fill(self.dim, self._lowest(self._score(_slices(t, self.dim))), 0)


class LnStructured(RandomStructured):
    """Prunes the slices along `dim` of least n-norm."""

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        super().__init__(amount, dim)
        self.n = n

    def _score(self, slices: Tensor) -> Tensor:
        return slices.norm(self.n, 1)


class CustomFromMask(BasePruningMethod):
    """Prunes where a given mask is 0."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * _scores(default_mask, self.mask).to(default_mask.dtype)


class Identity(BasePruningMethod):
    """Prunes nothing, but gives the module the mask, as for loading a pruned model."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


def identity(module: M, name: str) -> M:
    Identity.apply(module, name)
    return module


def custom_from_mask(module: M, name: str, mask: Tensor) -> M:
    CustomFromMask.apply(module, name, mask)
    return module


def random_unstructured(module: M, name: str, amount: float) -> M:
    RandomUnstructured.apply(module, name, amount)
    return module


def random_structured(module: M, name: str, amount: float, dim: int) -> M:
    RandomStructured.apply(module, name, amount, dim)
    return module


def l1_unstructured(
    module: M, name: str, amount: float, importance_scores: Tensor | None = None
) -> M:
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def ln_structured(
    module: M, name: str, amount: float, n: Any, dim: int, importance_scores: Tensor | None = None
) -> M:
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prunes the (module, name) pairs as if all their values were one vector."""
    if pruning_method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: {pruning_method.__name__} is not unstructured")
    pairs, scores, masks = list(parameters), [], []
    for module, name in pairs:
        tensor = getattr(module, name)
        scores.append(_scores(tensor, (importance_scores or {}).get((module, name))).flatten())
        masks.append(getattr(module, f"{name}_mask", novatorch.ones_like(tensor)).flatten())
    method = PruningContainer(pruning_method(**kwargs))
    whole = method.compute_mask(novatorch.cat(scores), novatorch.cat(masks))
    for (module, name), mask in zip(pairs, whole.split(list(map(len, masks))), strict=True):
        custom_from_mask(module, name, mask.view_as(getattr(module, name)))


def remove(module: M, name: str) -> M:
    """Makes the pruning of a parameter permanent, and drops its mask and hook."""
    if name not in (hooks := _hooks(module)):
        raise ValueError(f"prune.remove: '{name}' of {module._get_name()} is not pruned")
    key, method = hooks[name]
    method.remove(module)
    del module._forward_pre_hooks[key]
    return module


def is_pruned(module: Module) -> bool:
    """Whether the module, or one inside it, has a pruned parameter."""
    return any(map(_hooks, module.modules()))
