"""Low-discrepancy sequences. The points come from SciPy, which has Joe and Kuo's tables."""

from __future__ import annotations

import warnings

import novatorch
from novatorch import Tensor

__all__ = ["SobolEngine"]


class SobolEngine:
    """Draws the points of a Sobol sequence in the unit cube, with or without scrambling."""

    MAXBIT = 30
    MAXDIM = 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(f"SobolEngine: got {dimension=}; pass one from 1 to {self.MAXDIM}")
        try:
            from scipy.stats import qmc
        except ImportError as error:
            raise ImportError("SobolEngine needs SciPy: pip install scipy") from error
        self.dimension, self.scramble, self.seed = dimension, scramble, seed
        if scramble and seed is None:
            seed = int(novatorch.randint(2**62, (), device="cpu"))
        self._points = qmc.Sobol(
            dimension, scramble=scramble, bits=self.MAXBIT, seed=(seed or 0) % 2**64
        )

    @property
    def num_generated(self) -> int:
        """How many points were drawn or skipped."""
        return int(self._points.num_generated)

    def draw(
        self, n: int = 1, out: Tensor | None = None, dtype: novatorch.dtype | None = None
    ) -> Tensor:
        """The next n points, as rows."""
        with warnings.catch_warnings(action="ignore"):  # SciPy advises a power of 2
            values = self._points.random(n)
        points = novatorch.tensor(values, dtype=dtype or novatorch.get_default_dtype())
        return points if out is None else out.resize_as_(points).copy_(points)

    def draw_base2(
        self, m: int, out: Tensor | None = None, dtype: novatorch.dtype | None = None
    ) -> Tensor:
        """The next 2 ** m points, which must bring the total to a power of 2."""
        total = self.num_generated + 2**m
        if total.bit_count() != 1:
            raise ValueError(
                f"SobolEngine: {total} points are not balanced, being no power of 2; use draw()"
            )
        return self.draw(2**m, out, dtype)

    def reset(self) -> SobolEngine:
        """Goes back to the first point."""
        self._points.reset()
        return self

    def fast_forward(self, n: int) -> SobolEngine:
        """Skips n points."""
        if n:
            self._points.fast_forward(n)
        return self

    def __repr__(self) -> str:
        seed = "" if self.seed is None else f", seed={self.seed}"
        return f"SobolEngine(dimension={self.dimension}{', scramble=True' * self.scramble}{seed})"
