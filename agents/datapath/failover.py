"""Which replica to try next. It has no I/O and no clock, so that the simulator follows the very same rule."""

import math
from collections.abc import Collection, Sequence

# How often, in the time of its patience, a reader tries again when every replica refuses it.
RETRIES = 50


class Avoidance:
    """A site is avoided while the broker says that it is `lost`, and for `timeout_s` after it failed here."""

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self.lost: Collection[str] = ()
        self._failed_s: dict[str, float] = {}

    def note_failure(self, site: str, now: float) -> None:
        self._failed_s[site] = now

    def avoids(self, site: str, now: float, since_s: float = math.inf) -> bool:
        return site in self.lost or self._failed_s.get(site, -math.inf) >= min(now - self.timeout_s, since_s)

    def choose(self, sites: Sequence[str], since_s: float, now: float) -> str | None:
        """For a read that has been stuck `since_s`. Avoided sites are tried in turn until patience runs out."""
        if hopeful := next((site for site in sites if not self.avoids(site, now, since_s)), None):
            return hopeful
        if not sites or now >= since_s + self.timeout_s * (1 - 1e-9):
            return None
        return min(sites, key=lambda site: (self._failed_s.get(site, -math.inf), site in self.lost))
