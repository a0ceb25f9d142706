"""The `lru` and `lfu` replication policies, which always store a file at the site that reads it."""

from collections.abc import Sequence

from testbed.plugins.replication import Replication, Storage


def making_room(file: str, site: str, storage: Storage, candidates: Sequence[str]) -> list[str] | None:
    """The first of the candidates, as many as the file needs; None if all of them are not enough."""
    lacking_bytes = storage.size_bytes(file) - storage.free_bytes(site)
    for count, candidate in enumerate(candidates, 1):
        lacking_bytes -= storage.size_bytes(candidate)
        if lacking_bytes <= 0:
            return list(candidates[:count])
    return None


class Lru(Replication):
    """Always stores at the job's own site, in place of the least recently used."""

    def destination(self, file: str, site: str, storage: Storage) -> str | None:
        return site if site in storage.sites else None

    def victims(self, file: str, site: str, storage: Storage) -> Sequence[str] | None:
        return making_room(file, site, storage, storage.evictable(site))


class Lfu(Lru):
    """Stores at the job's own site, in place of what that has asked for least often, and then least recently."""

    def victims(self, file: str, site: str, storage: Storage) -> Sequence[str] | None:
        by_use = sorted(storage.evictable(site), key=lambda held: storage.requests(site, held))
        return making_room(file, site, storage, by_use)
