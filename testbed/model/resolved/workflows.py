"""Workflows: tasks that must start together, and the generator of Gehr and Schneider."""

import itertools
import random
from collections.abc import Iterator, Sequence

from testbed.model.file.distributions import drawn
from testbed.model.file.jobs import GeneratorEntry, JobEntry
from testbed.model.resolved.jobs import Job

_ATTEMPTS_PER_DEPENDENCY = 20


def synchronous_groups(jobs: Sequence[Job]) -> list[list[Job]]:
    """The jobs, with those that `together` joins in one group, in the order of each group's first."""
    groups = {job.name: [job] for job in jobs}
    for job in jobs:
        for partner in job.together:
            if (own := groups[job.name]) is not (other := groups[partner]):
                own += other
                groups |= {member.name: own for member in other}
    return list({id(group): group for group in groups.values()}.values())


def generate(name: str, entry: JobEntry, site: str | None, seed: int) -> Iterator[tuple[Job, ...]]:
    """Each workflow's jobs, by time of arrival. A gap may be negative, so arrivals are added up and then sorted."""
    law, arriving, rng = (
        entry.generate,
        random.Random(f"{seed}/every/{name}"),
        random.Random(f"{seed}/workflows/{name}"),
    )
    assert law
    arrivals_s = sorted(itertools.accumulate(law.gap.draw(arriving) for _ in range(entry.count or 1)))
    for number, arrival_s in enumerate(arrivals_s):
        group, submit_s = f"{name}-{number}", entry.submit + arrival_s - arrivals_s[0]
        durations_s = [drawn(law.duration, rng) for _ in range(rng.randint(law.tasks[0], law.tasks[-1]))]
        book_ahead_s = max(0.0, law.book_ahead.draw(rng))
        deadline_s = submit_s + book_ahead_s + max(0.0, sum(durations_s) + law.slack.draw(rng))
        names = [f"{group}-{index}" for index in range(len(durations_s))]
        after, together = _dependencies(len(names), law, rng)
        yield tuple(
            Job(
                *(names[index], group, index, submit_s, rng.choice(law.cpus), site, (), 0, duration_s),
                after=tuple(names[other] for other in after[index]),
                together=tuple(names[other] for other in together[index]),
                book_ahead_s=book_ahead_s,
                deadline_s=deadline_s,
                book_only=entry.book_only,
            )
            for index, duration_s in enumerate(durations_s)
        )


def _dependencies(count: int, law: GeneratorEntry, rng: random.Random) -> tuple[list[list[int]], list[list[int]]]:
    """Each task tries for some, with partners in other groups, and gives up on one that keeps closing a loop."""
    after: list[list[int]] = [[] for _ in range(count)]
    together: list[list[int]] = [[] for _ in range(count)]
    # As bits: the tasks that start with each, and those that must have ended before it starts.
    group, before = [1 << task for task in range(count)], [0] * count
    for task in range(count):
        for _ in range(rng.randint(law.dependencies[0], law.dependencies[-1])):
            is_synchronous = rng.random() < law.synchronous
            others = [other for other in range(count) if not group[task] >> other & 1]
            for _ in range(_ATTEMPTS_PER_DEPENDENCY if others else 0):
                other = rng.choice(others)
                if before[other] >> task & 1 or (is_synchronous and before[task] >> other & 1):
                    continue
                joined = group[task] | group[other] * is_synchronous
                earlier = before[task] | before[other] | group[other] * (not is_synchronous)
                for each in range(count):
                    if joined >> each & 1:
                        group[each], before[each] = joined, earlier
                    elif before[each] & joined:
                        before[each] |= joined | earlier
                links = together if is_synchronous else after
                links[task] += [other] * (other not in links[task])
                break
    return after, together
