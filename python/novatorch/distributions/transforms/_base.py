"""The base of the transforms, and those that are made of others or only reshape."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import novatorch
from novatorch import Size, Tensor
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Shape
from novatorch.distributions.utils import sum_last


def widened(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    """The same set, with values of at least so many dimensions."""
    more = event_dim - constraint.event_dim
    return constraints.independent(constraint, more) if more > 0 else constraint


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return bool(novatorch.as_tensor(a == b).all())
    return bool(a == b)


class Transform:
    """Subclasses define `_call`, `_inverse` and `log_abs_det_jacobian`, and perhaps their domains.

    With `cache_size=1` it remembers its last input and result, so going back and forth is exact.
    """

    bijective = False
    domain: Any = constraints.real
    codomain: Any = constraints.real
    _settings: tuple[str, ...] | None = None  # those that make two of a class equal
    _cached_x_y: tuple[Any, Any] = None, None

    def __init_subclass__(cls) -> None:
        if isinstance(dims := vars(cls).get("event_dim"), int) and "domain" not in vars(cls):
            cls.domain = cls.codomain = widened(constraints.real, dims)

    def __init__(self, cache_size: int = 0) -> None:
        self._start_cache(cache_size)
        super().__init__()  # a transform with parameters is also a Module

    def _start_cache(self, cache_size: int) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: got cache_size={cache_size}; pass 0 or 1")
        self._cache_size, self._cached_x_y = cache_size, (None, None)

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |dy / dx|, for each value of the domain."""
        raise NotImplementedError

    @property
    def sign(self) -> Any:
        """1 where the function rises, and -1 where it falls."""
        raise NotImplementedError(f"{type(self).__name__} is not monotonic")

    @property
    def event_dim(self) -> Any:
        """How many last dimensions make one value."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(
                "it changes the dimensions; use domain.event_dim or codomain.event_dim"
            )
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse function."""
        return _InverseTransform(self)

    def __call__(self, x: Tensor) -> Tensor:
        last_x, last_y = self._cached_x_y
        y: Tensor = last_y if x is last_x else self._call(x)
        if self._cache_size:
            self._cached_x_y = x, y
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        last_x, last_y = self._cached_x_y
        x: Tensor = last_x if y is last_y else self._inverse(y)
        if self._cache_size:
            self._cached_x_y = x, y
        return x

    def with_cache(self, cache_size: int = 1) -> Self:
        """The same function, with this `cache_size`."""
        if cache_size == self._cache_size:
            return self
        twin = copy.copy(self)
        twin._start_cache(cache_size)
        return twin

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the result, for an input of this shape."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of the input, for a result of this shape."""
        return shape

    def __eq__(self, other: object) -> bool:
        if self._settings is None or type(other) is not type(self):
            return self is other
        return all(_same(getattr(self, name), getattr(other, name)) for name in self._settings)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    _settings = ("_inv",)
    domain = property(lambda self: self._inv.codomain)
    codomain = property(lambda self: self._inv.domain)

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._inv, self.bijective = transform, transform.bijective

    @property
    def sign(self) -> Any:
        return self._inv.sign

    @property
    def inv(self) -> Transform:
        return self._inv

    def _call(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def with_cache(self, cache_size: int = 1) -> Any:
        return self._inv.with_cache(cache_size).inv

    def forward_shape(self, shape: Shape) -> Shape:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._inv})"


class ComposeTransform(Transform):
    """Applies the parts in order."""

    _settings = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective, self._cache_size = all(part.bijective for part in parts), cache_size
        dims = growth = 0  # the input's event dimensions, and how many the parts so far add
        for part in parts:
            dims = max(dims, part.domain.event_dim - growth)
            growth += part.codomain.event_dim - part.domain.event_dim
        if parts:
            self.domain = widened(parts[0].domain, dims)
            self.codomain = widened(parts[-1].codomain, dims + growth)

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        dims = self.domain.event_dim
        total = x.new_zeros(x.shape[: x.ndim - dims])
        for number, part in enumerate(self.parts, 1):
            result = y if number == len(self.parts) else part(x)
            total = total + sum_last(
                part.log_abs_det_jacobian(x, result), dims - part.domain.event_dim
            )
            x, dims = result, dims + part.codomain.event_dim - part.domain.event_dim
        return total

    def with_cache(self, cache_size: int = 1) -> Any:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts])

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parts})"


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """Takes more of the last dimensions as one value, so the Jacobian sums over them."""

    _settings = "parts", "reinterpreted_batch_ndims"  # type: ignore[assignment]

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = (
            self.parts[0],
            reinterpreted_batch_ndims,
        )
        self.domain = constraints.independent(self.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(self.codomain, reinterpreted_batch_ndims)

    @property
    def inv(self) -> Transform:
        return IndependentTransform(self.base_transform.inv, self.reinterpreted_batch_ndims)

    def with_cache(self, cache_size: int = 1) -> Any:
        base = self.base_transform.with_cache(cache_size)
        return IndependentTransform(base, self.reinterpreted_batch_ndims)


class ReshapeTransform(Transform):
    """Gives the last dimensions another shape."""

    bijective, _settings = True, ("in_shape", "out_shape")

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(
                f"ReshapeTransform: {in_shape} and {out_shape} differ in their elements"
            )
        self.domain, self.codomain = (
            widened(constraints.real, len(s)) for s in (in_shape, out_shape)
        )

    @staticmethod
    def _swapped(shape: Shape, old: Shape, new: Shape) -> Size:
        if tuple(shape[len(shape) - len(old) :]) != tuple(old):
            raise ValueError(
                f"ReshapeTransform: got the shape {list(shape)}; it must end in {list(old)}"
            )
        return Size((*shape[: len(shape) - len(old)], *new))

    def forward_shape(self, shape: Shape) -> Shape:
        return self._swapped(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._swapped(shape, self.out_shape, self.in_shape)

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])
