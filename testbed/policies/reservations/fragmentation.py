"""The fragmentation measure of Gehr and Schneider: how broken up the free capacity of a schedule is."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal


def fragmentation(
    free_per_slot: Iterable[int],
    capacity: int,
    *,
    p: float = 2,
    mode: Literal["non-zero", "all", "weighted"] = "non-zero",
    weights: Mapping[int, float] | None = None,
) -> float:
    """Return how broken up a resource's free capacity is: 0 if it is in one piece, and towards 1 otherwise.

    `free_per_slot` gives the capacity, such as the CPUs, that is free in each slot of time.

    For each demand from 1 to `capacity`, the slots with that much free form blocks, whose fragmentation is
    1 - sum(length ** p) / sum(length) ** p. `mode` says how these are averaged: over the demands that are
    fragmented at all, over all demands, or by the `weights` of the demands.
    """
    if mode not in ("non-zero", "all", "weighted") or (mode == "weighted") != (weights is not None):
        raise ValueError('mode must be "non-zero", "all" or "weighted", and weights go with the last alone')
    if not (capacity >= 1 and capacity == int(capacity) and p >= 1):
        raise ValueError("capacity must be a whole number, and both it and p at least 1")
    runs = [(free, len(list(slots))) for free, slots in itertools.groupby(free_per_slot)]
    if wrong := [free for free, _ in runs if not (0 <= free <= capacity and free == int(free))]:
        raise ValueError(f"a slot cannot have {wrong[0]} of {capacity} free")
    if weights is not None and not (
        sum(weights.values()) > 0 and all(1 <= demand <= capacity and weight >= 0 for demand, weight in weights.items())
    ):
        raise ValueError(f"weights must give demands from 1 to {capacity} weights of 0 or more, not all 0")
    return fragmentation_of_runs(runs, capacity, p, weights, over_all=mode == "all")


def fragmentation_of_runs(
    runs: Iterable[tuple[int, int]],
    capacity: int,
    p: float = 2,
    weights: Mapping[int, float] | None = None,
    *,
    over_all: bool = False,
) -> float:
    """Return the fragmentation of a schedule that is given as pairs of a free capacity and a number of slots.

    All the demands between two neighbouring levels of free capacity have the same blocks, so they are taken together.
    """
    changes: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for above, up_to, length in _blocks(runs):
        changes[above].append((length, +1))
        changes[up_to].append((length, -1))
    blocks = slots = demands = 0
    powers = total = 0.0
    for level, next_level in itertools.pairwise(sorted(changes)):
        for length, sign in changes[level]:
            blocks, slots, powers = blocks + sign, slots + sign * length, powers + sign * length**p
        if blocks > 1 and (value := 1 - powers / slots**p) > 0:
            demands += next_level - level
            if weights is None:
                total += value * (next_level - level)
            else:
                total += value * sum(weight for demand, weight in weights.items() if level < demand <= next_level)
    if weights:
        return total / sum(weights.values())
    if over_all:
        return total / capacity
    return total / max(demands, 1)


def _blocks(runs: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int, int]]:
    """Yield each block of slots, as the demands that it serves (above one level, up to another) and its length."""
    rising, position = [(0, 0)], 0
    for free, length in (*runs, (0, 0)):
        start = position
        while rising[-1][0] > free:
            level, start = rising.pop()
            yield max(free, rising[-1][0]), level, position - start
        if rising[-1][0] < free:
            rising.append((free, start))
        position += length
