"""The base class of distributions."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import novatorch
from novatorch import Size, Tensor
from novatorch.distributions.constraints import Constraint, is_dependent
from novatorch.distributions.utils import any_of

Shape = Sequence[int]


class Distribution:
    """A batch of distributions. A sample is [*sample_shape, *batch_shape, *event_shape].

    Parameters and values are checked, which waits for the device, unless `validate_args=False`.
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: ClassVar[dict[str, Constraint]] = {}
    _validate_args = True

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, value in self._given_parameters().items():
            if not is_dependent(constraint := self.arg_constraints[name]):
                self._check(name, value, constraint)
        super().__init__()  # it may also be a Module

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.1.0 stored the two shapes under their public names."""
        state = {f"_{k}" if k in ("batch_shape", "event_shape") else k: v for k, v in state.items()}
        getattr(super(), "__setstate__", vars(self).update)(state)

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """The empty object that the `expand` of `cls` fills, unless a subclass has made it."""
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise NotImplementedError(
                f"{type(self).__name__} has its own __init__, so it needs its own expand"
            )
        return object.__new__(type(self)) if _instance is None else _instance

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        """The same distributions in a larger batch, which copies no parameter."""
        ours = next(
            cls for cls in type(self).__mro__ if cls.__module__.startswith(str(__package__))
        )
        new: Self = self._get_checked_instance(ours, _instance)
        old = self.batch_shape
        if novatorch.broadcast_shapes(old, batch_shape) != tuple(batch_shape):
            raise RuntimeError(f"expand: a batch {list(old)} cannot become {list(batch_shape)}")
        # What has the batch's dimensions has them first, be it a tensor or a distribution.
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                value = value.expand(Size((*batch_shape, *value.batch_shape[len(old) :])))
            elif (
                isinstance(value, Tensor)
                and value.shape[: len(old)] == old
                and name != "temperature"
            ):
                value = value.expand((*batch_shape, *value.shape[len(old) :]))
            vars(new).setdefault(name, value)
        new._batch_shape = Size(batch_shape)
        return new

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks on or off for distributions that are not told."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: got {value!r}; pass True or False")
        Distribution._validate_args = value

    def _given_parameters(self) -> dict[str, Tensor]:
        """Those that were given, and none that is derived on demand."""
        given = vars(vars(self).get("base_dist", self)) | vars(self)
        return {name: given[name] for name in self.arg_constraints if name in given}

    def _check(self, name: str, value: Tensor, constraint: Constraint) -> None:
        if self._validate_args and any_of(~constraint.check(novatorch.as_tensor(value).detach())):
            value = novatorch.func.debug_unwrap(novatorch.as_tensor(value))
            raise ValueError(f"{type(self).__name__}: {name} must be {constraint}, but is {value}")

    def _validate_sample(self, value: Tensor) -> None:
        if not self._validate_args:
            return
        if not isinstance(value, Tensor):
            raise ValueError(f"{type(self).__name__}: got a value of {type(value)}; pass a tensor")
        pairs = zip(reversed(value.shape), reversed(self._extended_shape()), strict=False)
        has_event = value.shape[value.ndim - len(self.event_shape) :] == self.event_shape
        if not has_event or any(1 not in pair and pair[0] != pair[1] for pair in pairs):
            raise ValueError(
                f"{type(self).__name__}: got a value {list(value.shape)} for a batch "
                f"{list(self.batch_shape)} of events {list(self.event_shape)}"
            )
        with contextlib.suppress(NotImplementedError):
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
    def mode(self) -> Tensor:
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
            return self.rsample(sample_shape).detach()  # tangents pass through no_grad

    def sample_n(self, n: int) -> Tensor:
        """The old spelling of `sample((n,))`."""
        warnings.warn("sample_n(n) is deprecated; use sample((n,))", FutureWarning, stacklevel=2)
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the probability at `value`."""
        raise NotImplementedError

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of `value` or less."""
        raise NotImplementedError(f"{type(self).__name__} has no cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise NotImplementedError(f"{type(self).__name__} has no icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension, and with `expand` for each batch."""
        values = self._possible_values()
        values = values.view(-1, *[1] * len(self.batch_shape), *self.event_shape)
        return values.expand(self._extended_shape([len(values)])) if expand else values

    def _possible_values(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} cannot list its values")

    def entropy(self) -> Tensor:
        """The entropy of each distribution of the batch, in nats."""
        raise NotImplementedError

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def __repr__(self) -> str:
        shown = (
            f"{name}: {x if x.numel() == 1 else x.shape}"
            for name, x in self._given_parameters().items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class ExponentialFamily(Distribution):
    """Its log density is linear in `_natural_params`, less their `_log_normalizer`.

    A subclass defines those two and `_mean_carrier_measure`, and its entropy follows.
    """

    _natural_params: Any
    _log_normalizer: Any
    _mean_carrier_measure: Any

    def _with_means(self) -> tuple[list[Tensor], Tensor, tuple[Tensor, ...]]:
        """The natural parameters, their log normalizer, and its gradients: the mean statistics."""
        with novatorch.enable_grad():
            naturals = [
                x if x.requires_grad else x.detach().requires_grad_() for x in self._natural_params
            ]
            result = self._log_normalizer(*naturals)
            return (
                naturals,
                result,
                novatorch.autograd.grad(result.sum(), naturals, create_graph=True),
            )

    def entropy(self) -> Tensor:
        naturals, result, means = self._with_means()
        for natural, mean in zip(naturals, means, strict=True):
            result = result - (natural * mean).reshape(*self.batch_shape, -1).sum(-1)
        return result - self._mean_carrier_measure
