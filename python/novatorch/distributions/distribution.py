"""The base class of distributions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import novatorch
from novatorch import Size, Tensor
from novatorch.distributions.constraints import Constraint

Shape = Sequence[int]


class Distribution:
    """A batch of distributions. A sample is [*sample_shape, *batch_shape, *event_shape].

    Parameters and values are checked, which waits for the device, unless `validate_args=False`.
    """

    has_rsample = False
    arg_constraints: ClassVar[dict[str, Constraint]] = {}
    _validate_args = True

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, value in self._parameters().items():
            self._check(name, value, self.arg_constraints[name])

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks on or off for distributions that are not told."""
        Distribution._validate_args = value

    def _parameters(self) -> dict[str, Tensor]:
        """Those that were given, and none that is derived on demand."""
        return {name: self.__dict__[name] for name in self.arg_constraints if name in self.__dict__}

    def _check(self, name: str, value: Tensor, constraint: Constraint) -> None:
        if self._validate_args and not constraint.check(value.detach()).all():
            raise ValueError(f"{type(self).__name__}: {name} must be {constraint}, but is {value}")

    def _validate_sample(self, value: Tensor) -> None:
        self._check("the value", value, self.support)

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    @property
    def support(self) -> Any:
        """The constraint that samples meet."""
        raise NotImplementedError

    @property
    def mean(self) -> Tensor:
        raise NotImplementedError

    @property
    def variance(self) -> Tensor:
        raise NotImplementedError

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """A sample through which gradients reach the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample")

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """A sample with no gradient."""
        with novatorch.no_grad():
            return self.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the probability at `value`."""
        raise NotImplementedError

    def entropy(self) -> Tensor:
        """The entropy of each distribution of the batch, in nats."""
        raise NotImplementedError

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def __repr__(self) -> str:
        shown = (
            f"{name}: {x if x.numel() == 1 else x.shape}" for name, x in self._parameters().items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"
