"""Confidence intervals and tests of significance over repeats, by Student's t and Holm's method."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """The mean of `count` values, with its uncertainty.

    `margin` is half the width of the mean's confidence interval. `p` is the chance of a mean this far from 0 if the
    true mean is 0. A single value gives neither, and nor do values that are not independent samples.

    `resolution` is the least difference that the engine can resolve. No margin is narrower than the resolution, so a
    smaller mean is never significant.
    """

    count: int
    mean: float
    margin: float | None
    p: float | None
    resolution: float = 0.0

    @classmethod
    def of(cls, values: Sequence[float], resolution: float = 0.0, *, are_independent: bool = True) -> "Estimate":
        count, mean = len(values), statistics.fmean(values)
        if count < 2 or not are_independent:
            return cls(count, mean, None, None, resolution)
        from scipy.special import stdtr, stdtrit  # SciPy takes a while to load.

        quantile = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2))
        error = max(statistics.stdev(values) / math.sqrt(count), resolution / quantile)
        if not error:  # The t test is not defined for values that are all equal.
            return cls(count, mean, 0.0, None)
        return cls(count, mean, quantile * error, float(2 * stdtr(count - 1, -abs(mean) / error)), resolution)

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.margin is None else (self.mean - self.margin, self.mean + self.margin)


def holm(chances: Sequence[float]) -> list[float]:
    """Return the p-values adjusted by Holm's method.

    Many comparisons then find a false difference no more often than a single comparison would.
    """
    adjusted, highest = list(chances), 0.0
    for rank, position in enumerate(sorted(range(len(chances)), key=chances.__getitem__)):
        adjusted[position] = highest = min(1.0, max(highest, (len(chances) - rank) * chances[position]))
    return adjusted
