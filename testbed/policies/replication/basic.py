"""The `lru` and `lfu` replication policies, which always store a file at the site that reads it."""

from collections.abc import Sequence

from testbed.plugins.replication import Replication, Storage


def making_room(file: str, site: str, storage: Storage, candidates: Sequence[str]) -> list[str] | None:
    """Return as many of the first candidates as must go for the file to fit; None if all of them are not enough."""
    lacking_bytes = storage.size_bytes(file) - storage.free_bytes(site)
    for count, candidate in enumerate(candidates, 1):
        lacking_bytes -= storage.size_bytes(candidate)
        if lacking_bytes <= 0:
            return list(candidates[:count])
    return None


class Lru(Replication):
    """A policy that stores every file at the job's own site, and evicts the least recently used."""

    def destination(self, file: str, site: str, storage: Storage) -> str | None:
        return site if site in storage.sites else None

    def victims(self, file: str, site: str, storage: Storage) -> Sequence[str] | None:
        return making_room(file, site, storage, storage.evictable(site))


class Lfu(Lru):
    """A policy that stores every file at the job's own site, and evicts what that site has asked for least often.

    Among files with equally many requests, the least recently used goes first.
    """

    def victims(self, file: str, site: str, storage: Storage) -> Sequence[str] | None:
        by_use = sorted(storage.evictable(site), key=lambda held: storage.requests(site, held))
        return making_room(file, site, storage, by_use)
