"""The `ehr` policy: Gomathi Subbu's Effective Hierarchical Replication, with OptorSim's economic model."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence

from testbed.plugins.replication import Replication, Storage
from testbed.policies.replication.basic import making_room


def storage_value(now_s: float, last_request_s: float, requests: int) -> float:
    """Return the paper's value of a storage element (VSE), with times in minutes. The smallest value is the best."""
    return (now_s - last_request_s) / 60 + 1 / requests


class Ehr(Replication):
    """A policy that stores a file at the site of the region that wants it most, and evicts duplicates first.

    A file's worth is its size times the number of requests for it among the region's last `window` requests.
    """

    def __init__(self, window: int = 500) -> None:
        if not isinstance(window, int) or window < 1:
            raise ValueError("window must be a whole number of requests, at least 1")
        self._window = window
        self._recent: dict[str, deque[str]] = defaultdict(deque)
        self._requests: Counter[tuple[str, str]] = Counter()

    def source(self, file: str, site: str, storage: Storage) -> str:
        region = storage.region(site)
        self._recent[region].append(file)
        self._requests[region, file] += 1
        if len(self._recent[region]) > self._window:
            self._requests[region, self._recent[region].popleft()] -= 1
        return super().source(file, site, storage)

    def destination(self, file: str, site: str, storage: Storage) -> str | None:
        """Return the site of the region that wants the file most. Among equals, the site that is asking wins."""

        def value(other: str) -> tuple[float, bool]:
            last_s, requests = storage.last_request_s(other, file), storage.requests(other, file)
            return storage_value(storage.now, last_s, requests), other != site

        region = storage.region(site)
        askers = (other for other in storage.sites if storage.region(other) == region and storage.requests(other, file))
        return min(askers, key=value, default=None)

    def victims(self, file: str, site: str, storage: Storage) -> Sequence[str] | None:
        def is_also_in(group: Callable[[str], str], held: str) -> bool:
            return any(other != site and group(other) == group(site) for other in storage.replicas(held))

        def worth(held: str) -> int:
            return self._requests[storage.region(site), held] * storage.size_bytes(held)

        if is_also_in(storage.cluster, file):
            return None
        evictable = storage.evictable(site)
        in_cluster = [held for held in evictable if is_also_in(storage.cluster, held)]
        in_region = [held for held in evictable if is_also_in(storage.region, held)]
        spare = dict.fromkeys(in_cluster + in_region)
        only_copies = sorted((held for held in evictable if held not in spare), key=worth)
        chosen = making_room(file, site, storage, [*spare, *only_copies])
        if chosen is None:
            return None
        # The region loses these files altogether, so the new file must be worth more than they are.
        sold = chosen[len(spare) :]
        if sold and worth(file) <= sum(map(worth, sold)):
            return None
        return chosen
