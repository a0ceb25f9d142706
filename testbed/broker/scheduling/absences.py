"""How long a run in which nothing else can happen waits for workers that come back by themselves."""

from collections.abc import Iterable

from testbed.broker.matchmaking.pools import Pool, Pools

# Workers come and go for ever, and a policy that refuses every one of them must not keep a run alive that long.
_FRUITLESS_ARRIVALS_PER_WORKER = 1000


class AbsenceWait:
    """The judge of whether jobs should go on waiting for a worker to come back, or to match at another time of day.

    Only the arrivals of a pool's own workers count against the pool, and only while the run is otherwise stuck.
    """

    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self._placements = 0
        # For each pool: its count of arrivals when it was first found stuck since a job was last placed.
        self._arrivals_before: dict[Pool, int] = {}

    def is_worthwhile(self, awaited: Iterable[Pool], placements: int, now: float) -> bool:
        """Return whether to wait for any of these pools. `placements` is how many the run has made so far."""
        if placements != self._placements:
            self._placements = placements
            self._arrivals_before.clear()
        for pool in awaited:
            fruitless = pool.arrivals - self._arrivals_before.setdefault(pool, pool.arrivals)
            if fruitless < _FRUITLESS_ARRIVALS_PER_WORKER * len(pool.candidates) and self._pools.may_fill(pool, now):
                return True
        return False
