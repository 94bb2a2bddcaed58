"""Transforms from all real numbers onto a constraint's set, so that an optimizer can ignore it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from novatorch.distributions import constraints as sets
from novatorch.distributions import transforms
from novatorch.distributions.transforms import AffineTransform, ComposeTransform, Transform

Factory = Callable[[Any], Transform]


class ConstraintRegistry:
    """Calling it with a constraint gives the transform."""

    def __init__(self) -> None:
        self._factories: dict[type, Factory] = {}

    def register(self, constraint: Any, factory: Factory | None = None) -> Any:
        """For a class of constraints, or that of one. Without `factory` it is a decorator."""
        if factory is None:
            return lambda factory: self.register(constraint, factory)
        self._factories[constraint if isinstance(constraint, type) else type(constraint)] = factory
        return factory

    def __call__(self, constraint: sets.Constraint) -> Transform:
        factory = self._factories.get(type(constraint))
        if factory is None:
            raise NotImplementedError(
                f"no transform is registered for values that are {constraint}"
            )
        return factory(constraint)


def _placed(first: Transform, loc: Any, scale: Any) -> Transform:
    return ComposeTransform([first, AffineTransform(loc, scale)])


def _registry() -> ConstraintRegistry:
    registry, exp, sigmoid = (
        ConstraintRegistry(),
        transforms.ExpTransform,
        transforms.SigmoidTransform,
    )
    add = registry.register
    add(sets.real, lambda _: transforms.identity_transform)
    for kind in sets.greater_than, sets.greater_than_eq:
        add(kind, lambda c: _placed(exp(), c.lower_bound, 1))
    add(sets.less_than, lambda c: _placed(exp(), c.upper_bound, -1))
    for bounded in sets.interval, sets.half_open_interval:
        add(bounded, lambda c: _placed(sigmoid(), c.lower_bound, c.upper_bound - c.lower_bound))
    add(sets.corr_cholesky, lambda _: transforms.CorrCholeskyTransform())
    add(sets.cat, lambda c: transforms.CatTransform([*map(registry, c.cseq)], c.dim, c.lengths))
    add(sets.stack, lambda c: transforms.StackTransform([*map(registry, c.cseq)], c.dim))

    @add(sets.independent)
    def of_independent(c: sets.independent) -> Transform:
        return transforms.IndependentTransform(
            registry(c.base_constraint), c.reinterpreted_batch_ndims
        )

    return registry


biject_to = _registry()  # its transforms have a Jacobian
biject_to.register(sets.simplex, lambda _: transforms.StickBreakingTransform())

transform_to = _registry()  # its transforms may have more inputs than they need
transform_to.register(sets.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(sets.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
transform_to.register(sets.positive_definite, lambda _: transforms.PositiveDefiniteTransform())
transform_to.register(sets.positive_semidefinite, lambda _: transforms.PositiveDefiniteTransform())
