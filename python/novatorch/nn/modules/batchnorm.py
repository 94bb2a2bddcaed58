"""Batch norm and group norm, and the base that instance norm shares with them."""

from __future__ import annotations

from typing import Any, ClassVar

import novatorch
from novatorch import Tensor, distributed
from novatorch.nn import functional as F
from novatorch.nn import init
from novatorch.nn.modules.module import Module
from novatorch.nn.modules.utils import optional_parameter

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "SyncBatchNorm"]


class _ChannelNorm(Module):
    def __init__(self, channels: int, eps: float, affine: bool, bias: bool, **factory: Any) -> None:
        super().__init__()
        self.eps, self.affine = eps, affine
        self.register_parameter("weight", optional_parameter(affine, channels, **factory))
        self.register_parameter("bias", optional_parameter(affine and bias, channels, **factory))

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def _affine_repr(self) -> str:
        return f"affine={self.affine}, bias={self.bias is not None}"


class GroupNorm(_ChannelNorm):
    """Normalises each of `num_groups` runs of channels of each sample."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: num_channels ({num_channels}) must be divisible by num_groups "
                f"({num_groups})"
            )
        super().__init__(num_channels, eps, affine, bias, device=device, dtype=dtype)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}, {self._affine_repr()}"


class _NormBase(_ChannelNorm):
    """A norm that can keep running statistics, to use in place of the input's after `eval()`."""

    _version = 2
    _ranks: ClassVar[tuple[int, ...]] = ()  # that the input may have; none for any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, affine, bias, device=device, dtype=dtype)
        self.num_features, self.momentum = num_features, momentum
        self.track_running_stats = track_running_stats
        for name, shape, kind in (
            ("running_mean", [num_features], dtype),
            ("running_var", [num_features], dtype),
            ("num_batches_tracked", [], novatorch.int64),
        ):
            buffer = (
                novatorch.empty(shape, device=device, dtype=kind) if track_running_stats else None
            )
            self.register_buffer(name, buffer)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if self._ranks and input.ndim not in self._ranks:
            expected = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(
                f"{type(self).__name__}: expected {expected} input (got {input.ndim}D input)"
            )

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: dict[str, Any],
        *rest: Any,
        **keywords: Any,
    ) -> None:
        # Many published weights are older than the count of batches.
        if self.track_running_stats and (local_metadata.get("version") or 1) < 2:
            count = self.num_batches_tracked
            if count is None or count.device.type == "meta":
                count = novatorch.tensor(0)
            state_dict.setdefault(prefix + "num_batches_tracked", count)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest, **keywords)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, {self._settings_repr('eps', 'momentum')}, "
            f"{self._affine_repr()}, track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_NormBase):
    """`momentum` is the newest batch's weight in the running statistics; None weighs all alike."""

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, count, momentum = self.running_mean, self.running_var, None, self.momentum
        if self.training and not self.track_running_stats:
            mean = var = None
        elif self.training and mean is not None:
            count = self.num_batches_tracked
        if momentum is None:
            momentum = 0.0 if count is None else 1 / (int(count) + 1)
        return self._normalise(input, mean, var, count, momentum)

    def _normalise(
        self,
        input: Tensor,
        mean: Tensor | None,
        var: Tensor | None,
        count: Tensor | None,
        momentum: float,
    ) -> Tensor:
        training = self.training or mean is None
        return F.batch_norm(
            input, mean, var, self.weight, self.bias, training, momentum, self.eps, count
        )


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of [batch, channels] or [batch, channels, length] over the batch."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of [batch, channels, height, width] over the batch."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of [batch, channels, depth, height, width] over the batch."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch norm that, in training, takes its statistics over the batches of all ranks."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self.process_group = process_group

    def _normalise(
        self,
        input: Tensor,
        mean: Tensor | None,
        var: Tensor | None,
        count: Tensor | None,
        momentum: float,
    ) -> Tensor:
        if not (
            self.training and distributed.is_initialized() and distributed.get_world_size() > 1
        ):
            return super()._normalise(input, mean, var, count, momentum)
        from novatorch.nn.parallel._sync_norm import normalise  # that package builds on this one

        if count is not None:
            count.add_(1)
        return normalise(input, self, mean, var, momentum)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """The module with each batch norm replaced by one of these, over the same tensors."""
        for name, child in list(module.named_children()):
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        if not isinstance(module, _BatchNorm):
            return module
        converted = cls.__new__(cls)
        vars(converted).update(vars(module), process_group=process_group)
        return converted
