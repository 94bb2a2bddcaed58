"""The Bernoulli likelihood as a density (Loaiza-Ganem and Cunningham, 2019)."""

from __future__ import annotations

from collections.abc import Callable

from novatorch import Tensor
from novatorch.distributions import constraints
from novatorch.distributions.bernoulli import Trials
from novatorch.distributions.distribution import Shape

_SERIES_RADIUS = 0.1  # in logits; the series below are then exact in float64


class ContinuousBernoulli(Trials):
    """Between 0 and 1, with a density in proportion to exp(logits * x).

    Near `probs` of one half, and at least within `lims`, its formulas are replaced by their series.
    """

    has_rsample = True
    support = constraints.unit_interval

    def __init__(
        self,
        probs: float | Tensor | None = None,
        logits: float | Tensor | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self._lims = lims

    def _of_logits(self, formula: Callable[[Tensor], Tensor], *series: float) -> Tensor:
        """`series` has the coefficients of the even powers."""
        low, high = self._lims
        near = (self.logits.abs() < _SERIES_RADIUS) | ((self.probs > low) & (self.probs <= high))
        square = self.logits.where(near, 0).square()
        total = square * 0
        for coefficient in reversed(series):
            total = total * square + coefficient
        return total.where(near, formula(self.logits.where(~near, 1).abs()))

    def _log_normalizer(self) -> Tensor:
        def even_part(t: Tensor) -> Tensor:
            return t / 2 + (-(-t).expm1() / t).log()

        return self.logits / 2 + self._of_logits(even_part, 0, 1 / 24, -1 / 2880, 1 / 181440)

    @property
    def mean(self) -> Tensor:
        def slope(t: Tensor) -> Tensor:
            return (0.5 / (t / 2).tanh() - 1 / t) / t

        return 0.5 + self.logits * self._of_logits(slope, 1 / 12, -1 / 720, 1 / 30240, -1 / 1209600)

    @property
    def variance(self) -> Tensor:
        def formula(t: Tensor) -> Tensor:
            return 1 / t.square() - (-t).exp() / (-t).expm1().square()

        return self._of_logits(formula, 1 / 12, -1 / 240, 1 / 6048, -1 / 172800)

    def _mirrored(
        self, formula: Callable[[Tensor, Tensor], Tensor], x: Tensor, sign: int
    ) -> Tensor:
        """Applies a formula for negative logits, which cannot overflow. At 0 it is the identity."""
        rises, is_flat = self.logits > 0, self.logits.abs() < 1e-6
        y = formula(-self.logits.where(~is_flat, 1).abs(), (1 - x).where(rises, x))
        return (x + sign * self.logits * x * (x - 1) / 2).where(is_flat, (1 - y).where(rises, y))

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._mirrored(lambda t, x: (t * x).expm1() / t.expm1(), value.clamp(0, 1), 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self._mirrored(lambda t, u: (u * t.expm1()).log1p() / t, value, -1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shares = self.logits.new_empty(self._extended_shape(sample_shape)).uniform_()
        return self.icdf(shares).clamp(0, 1)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self.logits * value - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() - self.logits * self.mean
