"""Layers that take their input size from their first input, or from the state that they load."""

from __future__ import annotations

from typing import Any, ClassVar

from novatorch import Tensor, no_grad
from novatorch.nn.modules import batchnorm, conv, instancenorm
from novatorch.nn.modules.linear import Linear
from novatorch.nn.modules.module import Module
from novatorch.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
    "LazyLinear",
]


def _initialize(module: LazyModuleMixin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{type(module).__name__}.initialize_parameters left a tensor unsized")
    vars(module).pop("_initialize_hook").remove()
    module.__class__ = module.cls_to_become or type(module)


class LazyModuleMixin(Module):
    """Calls `initialize_parameters` before the first `forward`, then becomes `cls_to_become`."""

    cls_to_become: ClassVar[Any] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_initialize, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Gets the arguments of `forward`, and calls `materialize` on each unsized tensor."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize_parameters()")

    def _unsized(self) -> dict[str, Any]:
        return {name: x for name, x in (self._parameters | self._buffers).items() if is_lazy(x)}

    def has_uninitialized_params(self) -> bool:
        """Whether a parameter or a buffer still lacks its shape."""
        return bool(self._unsized())

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *rest: Any, **keywords: Any
    ) -> None:
        for name, tensor in self._unsized().items():
            stored = state_dict.get(prefix + name)
            if isinstance(stored, Tensor) and not is_lazy(stored):
                tensor.materialize(stored.shape)
        super()._load_from_state_dict(state_dict, prefix, *rest, **keywords)


class _LazyLayer(LazyModuleMixin):
    """Takes the arguments of the layer that it becomes, less the first."""

    _size_name: ClassVar[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        self._shapes: dict[str, list[int]] = {}  # with 0 where the input decides
        for name, tensor in (self._parameters | self._buffers).items():
            if tensor is not None and tensor.ndim:
                self._shapes[name] = list(tensor.shape)
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=tensor.device, dtype=tensor.dtype))

    def _size_of(self, input: Tensor) -> int:
        raise NotImplementedError

    def _weight_size(self, size: int) -> int:
        return size

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        size, unsized = self._size_of(input), self._unsized()
        for name, tensor in unsized.items():
            tensor.materialize([length or self._weight_size(size) for length in self._shapes[name]])
        setattr(self, self._size_name, size)
        del self._shapes
        if unsized:
            with no_grad():
                self.reset_parameters()


class LazyLinear(_LazyLayer, Linear):
    """Linear without its first argument, `in_features`."""

    cls_to_become, _size_name = Linear, "in_features"

    def _size_of(self, input: Tensor) -> int:
        return input.shape[-1]


class _LazyConv(_LazyLayer):
    _size_name = "in_channels"

    def _size_of(self, input: Tensor) -> int:
        if input.ndim - self._axes not in (1, 2) or input.shape[-self._axes - 1] % self.groups:
            raise ValueError(
                f"{type(self).__name__}: got input {list(input.shape)}; pass [batch, channels] and "
                f"{self._axes} more sizes, with channels divisible by groups={self.groups}"
            )
        size: int = input.shape[-self._axes - 1]
        return size

    def _weight_size(self, size: int) -> int:
        return size if self.transposed else size // int(self.groups)


class _LazyBatchNorm(_LazyLayer):
    _size_name = "num_features"

    def _size_of(self, input: Tensor) -> int:
        self._check_input_dim(input)
        return input.shape[1]


class _LazyInstanceNorm(_LazyLayer):
    _size_name = "num_features"

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """As in PyTorch, the defaults are batch norm's."""
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)

    def _size_of(self, input: Tensor) -> int:
        self._check_input_dim(input)
        size: int = input.shape[-self._ranks[0]]
        return size


class LazyConv1d(_LazyConv, conv.Conv1d):
    """Conv1d without `in_channels`."""

    cls_to_become = conv.Conv1d


class LazyConv2d(_LazyConv, conv.Conv2d):
    """Conv2d without `in_channels`."""

    cls_to_become = conv.Conv2d


class LazyConv3d(_LazyConv, conv.Conv3d):
    """Conv3d without `in_channels`."""

    cls_to_become = conv.Conv3d


class LazyConvTranspose1d(_LazyConv, conv.ConvTranspose1d):
    """ConvTranspose1d without `in_channels`."""

    cls_to_become = conv.ConvTranspose1d


class LazyConvTranspose2d(_LazyConv, conv.ConvTranspose2d):
    """ConvTranspose2d without `in_channels`."""

    cls_to_become = conv.ConvTranspose2d


class LazyConvTranspose3d(_LazyConv, conv.ConvTranspose3d):
    """ConvTranspose3d without `in_channels`."""

    cls_to_become = conv.ConvTranspose3d


class LazyBatchNorm1d(_LazyBatchNorm, batchnorm.BatchNorm1d):
    """BatchNorm1d without `num_features`."""

    cls_to_become = batchnorm.BatchNorm1d


class LazyBatchNorm2d(_LazyBatchNorm, batchnorm.BatchNorm2d):
    """BatchNorm2d without `num_features`."""

    cls_to_become = batchnorm.BatchNorm2d


class LazyBatchNorm3d(_LazyBatchNorm, batchnorm.BatchNorm3d):
    """BatchNorm3d without `num_features`."""

    cls_to_become = batchnorm.BatchNorm3d


class LazyInstanceNorm1d(_LazyInstanceNorm, instancenorm.InstanceNorm1d):
    """InstanceNorm1d without `num_features`."""

    cls_to_become = instancenorm.InstanceNorm1d


class LazyInstanceNorm2d(_LazyInstanceNorm, instancenorm.InstanceNorm2d):
    """InstanceNorm2d without `num_features`."""

    cls_to_become = instancenorm.InstanceNorm2d


class LazyInstanceNorm3d(_LazyInstanceNorm, instancenorm.InstanceNorm3d):
    """InstanceNorm3d without `num_features`."""

    cls_to_become = instancenorm.InstanceNorm3d
