"""What a reader does when an appliance fails: which replica it tries next, how long it pauses, and when it gives up."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

# A reader that keeps being refused tries at least this often within its timeout.
_TRIES_PER_TIMEOUT = 50
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 1.0


def has_timed_out(since_s: float, timeout_s: float, now: float) -> bool:
    # A simulated clock adds up delays, and may fall short of the deadline by a rounding.
    return now >= since_s + timeout_s * (1 - 1e-9)


class FailedSites:
    """One worker's memory of the appliances that have failed.

    A site is avoided while the broker says that it is `lost`, and for `timeout_s` after it failed this worker.
    """

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self.lost: Collection[str] = ()
        self._failed_s: dict[str, float] = {}

    def note_failure(self, site: str, now: float) -> None:
        self._failed_s[site] = now

    def last_failure_s(self, site: str) -> float:
        return self._failed_s.get(site, -math.inf)

    def avoids(self, site: str, now: float) -> bool:
        return site in self.lost or self.last_failure_s(site) >= now - self.timeout_s


class NextTry(NamedTuple):
    """The site to ask next, and how long to pause first."""

    site: str
    pause_s: float


class ReplicaSearch:
    """One read's search for a replica that answers.

    Sites that have not failed are tried first, in the given order. Then the failed sites are tried in turn, until the
    read has been stuck for the timeout.
    """

    def __init__(self, failures: FailedSites, origin: str, others: Iterable[str], stuck_since_s: float) -> None:
        self._failures, self._stuck_since_s = failures, stuck_since_s
        self._sites = list(dict.fromkeys([origin, *others]))
        self._has_failed = False

    def next_try(self, now: float) -> NextTry | None:
        """Return what to try, or None if the read is to fail."""
        failures = self._failures
        for site in self._sites:
            if not failures.avoids(site, now) and failures.last_failure_s(site) < self._stuck_since_s:
                return NextTry(site, 0.0)
        if not self._sites or has_timed_out(self._stuck_since_s, failures.timeout_s, now):
            return None
        site = min(self._sites, key=lambda site: (failures.last_failure_s(site), site in failures.lost))
        return NextTry(site, failures.timeout_s / _TRIES_PER_TIMEOUT if self._has_failed else 0.0)

    def note_failure(self, host: str, now: float) -> None:
        """Note that a host did not answer. The host is the site that was tried, or the site cache on the way."""
        self._has_failed = True
        self._failures.note_failure(host, now)

    def note_missing(self, site: str) -> None:
        """Note that a site answered, but does not have the file."""
        self._sites.remove(site)


class Retries:
    """The pauses between tries at a server for which there is no other, such as the target of a write."""

    def __init__(self, timeout_s: float, stuck_since_s: float) -> None:
        self._timeout_s, self._stuck_since_s = timeout_s, stuck_since_s
        self._pause_s = _FIRST_PAUSE_S

    def next_pause_s(self, now: float) -> float | None:
        """Return how long to pause before the next try, or None if the timeout has passed."""
        if has_timed_out(self._stuck_since_s, self._timeout_s, now):
            return None
        pause_s = min(self._pause_s, self._stuck_since_s + self._timeout_s - now)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S, self._timeout_s / _TRIES_PER_TIMEOUT)
        return pause_s
