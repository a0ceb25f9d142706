"""The schedule of advance reservations: the CPUs that each resource has free in each slot of time."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from testbed.policies.reservations.fragmentation import fragmentation_of_runs

_CELL_LIMIT = 200_000_000


class Place(NamedTuple):
    """A reservation of `cpus` on one resource, for the slots from `start` up to but not including `end`."""

    resource: int
    start: int
    end: int
    cpus: int


class Schedule:
    """A table of the free CPUs, by resource and slot of time.

    Slots are numbered from time 0. The slots before the one given to `forget_before` are not kept.
    """

    def __init__(self, capacities: Sequence[int]) -> None:
        self.capacities = list(capacities)
        self._column = np.array(capacities, dtype=np.int32)[:, None]
        self._free = self._column[:, :0]
        self._first = self._past = 0
        self.booked_until = 0

    def forget_before(self, slot: int) -> None:
        self._past = slot

    def free(self, start: int, end: int) -> np.ndarray:
        """Return a writable view of the free CPUs in these slots, with a row for each resource."""
        if end > self._first + self._free.shape[1]:
            kept, width = self._free[:, self._past - self._first :], 4 * (end - self._past)
            if width * len(self.capacities) > _CELL_LIMIT:
                raise ValueError(f"the schedule would need {end - self._past:,} slots; choose a longer slot")
            self._free, self._first = np.repeat(self._column, width, axis=1), self._past
            self._free[:, : kept.shape[1]] = kept
        return self._free[:, start - self._first : end - self._first]

    def take(self, place: Place) -> None:
        self.free(place.start, place.end)[place.resource] -= place.cpus
        self.booked_until = max(self.booked_until, place.end)

    def give_back(self, place: Place) -> None:
        self.free(place.start, place.end)[place.resource] += place.cpus

    def fits(self, place: Place) -> bool:
        return bool(self.free(place.start, place.end)[place.resource].min() >= place.cpus)

    def earliest_places(self, cpus: int, lengths: Sequence[tuple[int, int]], start: int, end: int) -> list[Place]:
        """Return the earliest place between two slots on each resource that has one.

        `lengths` pairs each resource that may be used with the number of slots needed there.
        """
        if (width := end - start) <= 0:
            return []
        # As bytes, so that finding a run of free slots is a search for a string.
        enough, places = (self.free(start, end) >= cpus).tobytes(), []
        for resource, length in lengths:
            row = resource * width
            if length <= width and (found := enough.find(b"\1" * length, row, row + width)) >= 0:
                places.append(Place(resource, start + found - row, start + found - row + length, cpus))
        return places

    def free_cpu_slots(self, start: int, end: int) -> int:
        return int(self.free(start, end).sum())

    def utilization(self, start: int, end: int) -> float:
        return 1 - self.free_cpu_slots(start, end) / (sum(self.capacities) * (end - start))

    def fragmentation(self, start: int, end: int) -> float:
        """Return the mean of the resources' fragmentations, weighted by their capacities."""
        rows = zip(self.free(start, end), self.capacities, strict=True)
        return math.fsum(size * fragmentation_of_runs(_runs(row), size) for row, size in rows) / sum(self.capacities)

    def fragmentation_added(self, place: Place, start: int, end: int) -> float:
        """Return the fragmentation that taking a place would add, summed over all demands.

        A mean over only the fragmented demands would jump about.
        """
        row, capacity = self.free(start, end)[place.resource].copy(), self.capacities[place.resource]
        before = fragmentation_of_runs(_runs(row), capacity, over_all=True)
        row[place.start - start : place.end - start] -= place.cpus
        return (fragmentation_of_runs(_runs(row), capacity, over_all=True) - before) * capacity


def _runs(row: np.ndarray) -> Iterator[tuple[int, int]]:
    """Return each stretch of equal values in a row, as the value and the stretch's length."""
    starts = [0, *(np.flatnonzero(row[1:] != row[:-1]) + 1).tolist()]
    lengths = (after - before for before, after in itertools.pairwise([*starts, len(row)]))
    return zip(row[starts].tolist(), lengths, strict=True)
