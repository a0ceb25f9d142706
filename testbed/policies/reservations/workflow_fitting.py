"""Fitting a whole workflow into a schedule, without backtracking, and finding the cause when it does not fit."""

import graphlib
import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from testbed.model.resolved.jobs import Job
from testbed.model.resolved.workflows import synchronous_groups
from testbed.policies.reservations.schedule import Place, Schedule


@dataclass(frozen=True, slots=True)
class Need:
    """A job's demand on the schedule, in slots of time."""

    job: Job
    # Each resource that suits the job, largest first, with the job's length there.
    lengths: Sequence[tuple[int, int]]
    shortest: int
    # The job's own window: its earliest start and its latest end.
    earliest: int
    latest: int


class Workflow:
    """The needs of one workflow's jobs, in the order in which they are fitted.

    `stages` holds the groups of jobs that start together. A stage comes after the stages that it waits for, and within
    a stage the job with most CPUs comes first.
    """

    def __init__(self, needs: Sequence[Need]) -> None:
        self.needs = {need.job.name: need for need in needs}
        groups = synchronous_groups([need.job for need in needs])
        number_of = {job.name: number for number, group in enumerate(groups) for job in group}
        waits = {
            n: {number_of[name] for job in group for name in job.after if name in number_of}
            for n, group in enumerate(groups)
        }
        self.stages = [
            sorted((self.needs[job.name] for job in groups[number]), key=lambda need: -need.job.cpus)
            for number in _lowest_ready_first(waits)
        ]

    @property
    def window(self) -> tuple[int, int]:
        """The workflow's earliest start and its deadline."""
        return min(need.earliest for need in self.needs.values()), max(need.latest for need in self.needs.values())

    def bounds(self) -> dict[str, tuple[int, int]]:
        """Return, for each job, the first slot at which it could start and the last at which it may end.

        Both are for an empty grid.
        """
        starts: dict[str, int] = {}
        for stage in self.stages:
            start = _ready_at(stage, {name: starts[name] + self.needs[name].shortest for name in self._parents(stage)})
            starts |= {need.job.name: start for need in stage}
        ends = {name: need.latest for name, need in self.needs.items()}
        for stage in reversed(self.stages):
            last_start = min(ends[need.job.name] - need.shortest for need in stage)
            for name in self._parents(stage):
                ends[name] = min(ends[name], last_start)
        return {name: (starts[name], ends[name]) for name in self.needs}

    def _parents(self, stage: Iterable[Need]) -> list[str]:
        return [name for need in stage for name in need.job.after if name in self.needs]


def _lowest_ready_first(waits: Mapping[int, set[int]]) -> list[int]:
    sorter, order = graphlib.TopologicalSorter(waits), []
    sorter.prepare()
    ready = sorted(sorter.get_ready())
    while ready:
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
        for number in sorter.get_ready():
            heapq.heappush(ready, number)
    return order


def _ready_at(stage: Sequence[Need], ends: Mapping[str, int]) -> int:
    return max(max([need.earliest, *(ends[name] for name in need.job.after if name in ends)]) for need in stage)


def _least_fragmenting(schedule: Schedule, places: Sequence[Place], workflow: Workflow, latest: int) -> Place:
    """Return the place with the least cost: the fragmentation added for each CPU, plus the share of the slack used."""
    first = min(places, key=lambda place: place.start)
    slack, window = max(1, latest - first.end), workflow.window

    def cost(place: Place) -> float:
        return schedule.fragmentation_added(place, *window) / place.cpus + (place.start - first.start) / slack

    return min((place for place in places if place.end <= latest), key=cost, default=first)


def fit(schedule: Schedule, workflow: Workflow, *, avoid_fragmentation: bool = False) -> dict[str, Place] | None:
    """Take a place for every job and return the places by name, or take none and return None."""
    places: dict[str, Place] = {}
    ends: dict[str, int] = {}
    bounds = workflow.bounds() if avoid_fragmentation else {}
    for stage in workflow.stages:
        start = _ready_at(stage, ends)
        if len(stage) == 1:
            need = stage[0]
            options = schedule.earliest_places(need.job.cpus, need.lengths, start, need.latest)
            found = [min(options, key=lambda place: place.start)] if options else None
            if found and avoid_fragmentation:
                found = [_least_fragmenting(schedule, options, workflow, bounds[need.job.name][1])]
            for place in found or ():
                schedule.take(place)
        else:
            found = _take_together(schedule, stage, start)
        if found is None:
            for place in places.values():
                schedule.give_back(place)
            return None
        for need, place in zip(stage, found, strict=True):
            places[need.job.name], ends[need.job.name] = place, place.end
    return places


def _take_together(schedule: Schedule, stage: Sequence[Need], start: int) -> list[Place] | None:
    """Take places with one common start for all the jobs of a stage, or return None if there are none."""
    while True:
        options = []
        for need in stage:
            options.append(schedule.earliest_places(need.job.cpus, need.lengths, start, need.latest))
            if not options[-1]:
                return None
        if (common := max(min(place.start for place in places) for places in options)) > start:
            start = common
            continue
        taken: list[Place] = []
        for places in options:
            if (place := next((each for each in places if each.start == start and schedule.fits(each)), None)) is None:
                break
            schedule.take(place)
            taken.append(place)
        else:
            return taken
        for place in taken:
            schedule.give_back(place)
        # Each job fits alone, so the jobs can fit together only once something more has come free.
        free = schedule.free(start, max(need.latest for need in stage))
        freed = np.flatnonzero((free[:, 1:] > free[:, :-1]).any(axis=0))
        if not len(freed):
            return None
        start += int(freed[0]) + 1


def cause_of_failure(schedule: Schedule, empty: Schedule, workflow: Workflow) -> tuple[str, str]:
    """Return why a workflow does not fit, as a one-word cause and as a sentence for the user."""
    if (places := fit(empty, workflow)) is None:
        return "shape", "it would not fit its deadline on an empty grid"
    for place in places.values():
        empty.give_back(place)
    needs, bounds = workflow.needs.values(), workflow.bounds()
    free = schedule.free_cpu_slots(*workflow.window)
    if free < sum(need.job.cpus * need.shortest for need in needs):
        return "utilization", "less CPU time is free before its deadline than it needs"
    for need in needs:
        start, end = bounds[need.job.name]
        if not schedule.earliest_places(need.job.cpus, need.lengths, start, end):
            suitable = [resource for resource, _ in need.lengths]
            if schedule.free(start, end)[suitable].sum() < need.job.cpus * need.shortest:
                return "utilization", f"less CPU time is free when {need.job.name} must run than it needs"
            return (
                "fragmentation",
                f"enough CPU time is free when {need.job.name} must run, but in no piece that holds it",
            )
    return "unknown", "each task fits somewhere, but placing them in turn found no way for all"
