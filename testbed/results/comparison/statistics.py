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
    true mean is 0. A single value gives neither.
    """

    count: int
    mean: float
    margin: float | None
    p: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        mean = statistics.fmean(values)
        if len(values) < 2:
            return cls(len(values), mean, None, None)
        from scipy.special import stdtr, stdtrit  # SciPy takes a while to load.

        freedom, error = len(values) - 1, statistics.stdev(values) / math.sqrt(len(values))
        p = 1.0 if mean == 0 else 0.0  # Equal values leave no doubt.
        if error:
            p = 2 * stdtr(freedom, -abs(mean) / error)
        return cls(len(values), mean, float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * error), float(p))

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
