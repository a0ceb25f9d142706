"""The selection of zones: how a zone sums itself up, and how zones are ranked by their summaries."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

# The weights of distance, density and load.
FIXED_WEIGHTS = (0.20, 0.45, 0.35)
# No zone counts as wholly busy, or the speed-aware load would be infinite.
_MOST_UTILIZATION = 0.99
# The share of choices in which learned weights are picked at random.
_EXPLORING = 0.1


class Summary(NamedTuple):
    """The two figures that are all that other zones learn of a zone. Lower is better for both."""

    density: float
    load: float

    def differs(self, other: "Summary", threshold: float) -> bool:
        return any(abs(new - old) > threshold * abs(old) for new, old in zip(self, other, strict=True))


@dataclass(frozen=True)
class Factors:
    """The choice of a definition for the distance factor and for the load factor."""

    distance: str = "corrected"
    load: str = "speed-aware"

    def summary(self, speeds: Sequence[float], bandwidths: Sequence[float], utilizations: Sequence[float]) -> Summary:
        """Return the summary of a zone whose nodes have one link each."""
        load = 100 * sum(utilizations) if self.load == "published" else fmean(utilizations)
        if self.load == "speed-aware":
            load = 1 / (fmean(speeds) * (1 - min(load, _MOST_UTILIZATION)))
        return Summary(sum(speeds) / sum(bandwidths), load)

    def distance_of(self, delay_s: float, bandwidth: float, size: float) -> float:
        return delay_s * bandwidth if self.distance == "published" else delay_s + size / bandwidth


def ranked(factors: Mapping[str, Sequence[float]], weights: Sequence[float]) -> list[str]:
    """Return the zones, best first. Each factor is scaled from 0 to 1 over the zones, since the units differ."""
    scores = dict.fromkeys(factors, 0.0)
    for position, weight in enumerate(weights):
        values = [each[position] for each in factors.values()]
        least, spread = min(values, default=0), max(values, default=0) - min(values, default=0)
        for zone, value in zip(factors, values, strict=True):
            if spread:
                scores[zone] += weight * (value - least) / spread
    return sorted(scores, key=lambda zone: (scores[zone], zone))


class LearnedWeights:
    """A multi-armed bandit that learns the factors' weights.

    It tries each of a few weightings, and then mostly uses the one under which work has gone quickest.
    """

    CHOICES = (FIXED_WEIGHTS, (0.8, 0.1, 0.1), (0.1, 0.8, 0.1), (0.1, 0.1, 0.8), (0.45, 0.1, 0.45), (0.45, 0.45, 0.1))

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._costs: dict[Sequence[float], list[float]] = {}

    def choose(self) -> Sequence[float]:
        if untried := [weights for weights in self.CHOICES if weights not in self._costs]:
            self._costs[untried[0]] = []
            return untried[0]
        known = {weights: fmean(costs) for weights, costs in self._costs.items() if costs}
        if not known or self._rng.random() < _EXPLORING:
            return self._rng.choice(self.CHOICES)
        return min(known, key=known.__getitem__)

    def learn(self, weights: Sequence[float], cost: float) -> None:
        self._costs[weights].append(cost)
