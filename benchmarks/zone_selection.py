"""Benchmark of zone selection: the time in the zone that each form of the factors picks, over the best zone's time.

The times come from a cost model of our own.
"""

import math
import random
from statistics import fmean

from benchmarks.harness import Scorecard
from testbed.policies.zones.selection import FIXED_WEIGHTS, Factors, ranked

VARIANTS = {
    "as published": Factors("published", "published"),
    "distance corrected": Factors("corrected", "published"),
    "load corrected": Factors("published", "mean"),
    "both": Factors("corrected", "mean"),
    "both, speed-aware": Factors("corrected", "speed-aware"),
}
# From an independent trial of the same model. A random zone comes first.
EXPECTED = {
    4: [2.04, 1.79, 1.45, 1.48, 1.23, 1.13],
    16: [3.01, 2.61, 1.68, 1.99, 1.25, 1.06],
    64: [3.74, 3.03, 1.65, 2.55, 1.39, 1.05],
}
_TEAM, _INPUT_MB, _WORK, _TRAFFIC_MB = 8, 500, 200, 2100


def _draw_zone(rng: random.Random) -> tuple[float, list[tuple[float, ...]]]:
    """Draw a zone, and return a team's time on its least loaded nodes and the zone's factors under each variant."""
    nodes, speed, inside = round(16 * 16 ** rng.random()), rng.uniform(1, 3), rng.choice([12.5, 125, 1250])
    mean, delay_s, wide = rng.uniform(0.1, 0.9), rng.uniform(0.005, 0.15), 1.25 * 100 ** rng.random()
    busy = sorted(min(mean + rng.uniform(-0.1, 0.1), 0.99) for _ in range(nodes))
    time_s = delay_s + _INPUT_MB / wide + _WORK / (speed * (1 - busy[_TEAM - 1])) + _TRAFFIC_MB / inside
    return time_s, [
        (factors.distance_of(delay_s, wide, _INPUT_MB), *factors.summary([speed] * nodes, [inside] * nodes, busy))
        for factors in VARIANTS.values()
    ]


def mean_ratios(zone_count: int, trials: int) -> list[float]:
    rng, ratios = random.Random(zone_count), []
    for _ in range(trials):
        zones = {str(number): _draw_zone(rng) for number in range(zone_count)}
        times_s = [fmean(time_s for time_s, _ in zones.values())]
        for variant in range(len(VARIANTS)):
            best = ranked({name: factors[variant] for name, (_, factors) in zones.items()}, FIXED_WEIGHTS)[0]
            times_s.append(zones[best][0])
        ratios.append([time_s / min(each for each, _ in zones.values()) for time_s in times_s])
    return [fmean(column) for column in zip(*ratios, strict=True)]


def main() -> None:
    score = Scorecard()
    for zone_count, expected in EXPECTED.items():
        for name, ratio, target in zip(["random", *VARIANTS], mean_ratios(zone_count, 1000), expected, strict=True):
            score.add(
                f"{zone_count} zones, {name}",
                f"{ratio:.2f}",
                f"{target} within 10%",
                math.isclose(ratio, target, rel_tol=0.1),
            )
    score.exit()


if __name__ == "__main__":
    main()
