"""How a zone sums itself up, and how zones are ranked by their summaries."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

FIXED_WEIGHTS = (0.20, 0.45, 0.35)
# No zone counts as wholly busy, or the speed-aware load would be infinite.
_MOST_UTILIZATION = 0.99
_EXPLORING = 0.1


class Summary(NamedTuple):
    """All that other zones learn of one. Lower is better."""

    density: float
    load: float

    def differs(self, other: "Summary", threshold: float) -> bool:
        return any(abs(new - old) > threshold * abs(old) for new, old in zip(self, other, strict=True))


@dataclass(frozen=True)
class Factors:
    """Which definition each factor has."""

    distance: str = "corrected"
    load: str = "speed-aware"

    def summary(self, speeds: Sequence[float], bandwidths: Sequence[float], utilizations: Sequence[float]) -> Summary:
        """Of nodes that have one link each."""
        load = 100 * sum(utilizations) if self.load == "published" else fmean(utilizations)
        if self.load == "speed-aware":
            load = 1 / (fmean(speeds) * (1 - min(load, _MOST_UTILIZATION)))
        return Summary(sum(speeds) / sum(bandwidths), load)

    def distance_of(self, delay_s: float, bandwidth: float, size: float) -> float:
        return delay_s * bandwidth if self.distance == "published" else delay_s + size / bandwidth


def ranked(factors: Mapping[str, Sequence[float]], weights: Sequence[float]) -> list[str]:
    """Best first. Each factor is scaled from 0 to 1 over the zones, since their units differ."""
    scores = dict.fromkeys(factors, 0.0)
    for position, weight in enumerate(weights):
        values = [each[position] for each in factors.values()]
        least, spread = min(values, default=0), max(values, default=0) - min(values, default=0)
        for zone, value in zip(factors, values, strict=True):
            scores[zone] += weight * (value - least) / spread if spread else 0.0
    return sorted(scores, key=lambda zone: (scores[zone], zone))


class LearnedWeights:
    """A bandit: it tries each of a few weightings, and then mostly the one under which work has gone quickest."""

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
