"""Means over repeats, by Student's t."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """`margin` is half of the mean's interval, and `p` the chance of one so far from 0. One value gives neither."""

    count: int
    mean: float
    margin: float | None
    p: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        mean = statistics.fmean(values)
        if len(values) < 2:
            return cls(len(values), mean, None, None)
        from scipy.special import stdtr, stdtrit  # It takes a while to load.

        freedom, error = len(values) - 1, statistics.stdev(values) / math.sqrt(len(values))
        p = 2 * stdtr(freedom, -abs(mean) / error) if error else float(mean == 0)
        return cls(len(values), mean, float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * error), float(p))

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.margin is None else (self.mean - self.margin, self.mean + self.margin)


def holm(chances: Sequence[float]) -> list[float]:
    """Each p raised, so that many comparisons find a false difference no more often than one would."""
    adjusted, highest = list(chances), 0.0
    for rank, position in enumerate(sorted(range(len(chances)), key=chances.__getitem__)):
        adjusted[position] = highest = min(1.0, max(highest, (len(chances) - rank) * chances[position]))
    return adjusted
