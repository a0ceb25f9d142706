"""The plug-in that decides which copy of a file is read, where a new one is stored, and what makes room for it."""

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence


class Storage(ABC):
    """The appliances as a replication policy sees them: read-only, and the same on every engine."""

    @property
    @abstractmethod
    def now(self) -> float: ...

    @property
    @abstractmethod
    def rng(self) -> random.Random: ...

    @property
    @abstractmethod
    def sites(self) -> Sequence[str]:
        """Those with storage, in the topology's order."""

    @abstractmethod
    def cluster(self, site: str) -> str:
        """Equal for the sites of one LAN."""

    @abstractmethod
    def region(self, site: str) -> str: ...

    @abstractmethod
    def size_bytes(self, file: str) -> int: ...

    @abstractmethod
    def replicas(self, file: str) -> Sequence[str]:
        """The sites that hold the file, masters included."""

    @abstractmethod
    def free_bytes(self, site: str) -> int:
        """Space that neither files nor copies under way have taken."""

    @abstractmethod
    def evictable(self, site: str) -> Sequence[str]:
        """The files that may go, least recently used first: no master copy, and none that is being read."""

    @abstractmethod
    def queued(self, site: str) -> int:
        """How many requests from other sites it is serving or has waiting."""

    @abstractmethod
    def requests(self, site: str, file: str) -> int:
        """How often the site's jobs have asked for the file, this time included."""

    @abstractmethod
    def last_request_s(self, site: str, file: str) -> float:
        """When they last did; minus infinity if never."""

    @abstractmethod
    def transfer_time(self, file: str, source: str, site: str) -> float:
        """An estimate for a worker of `site`, over idle links."""


class Replication:
    """Reads the nearest copy and stores nothing, unless a subclass says otherwise. Each run gets a new instance."""

    def source(self, file: str, site: str, storage: Storage) -> str:
        """Which of the file's replicas serves a job at `site`. Called for every read, in order.

        The default looks at the site, its cluster, its region and then everywhere. At the first level that has
        any, it takes the one with the fewest requests queued, and of those the quickest.
        """

        def distance(source: str) -> tuple[bool, bool, bool, int, float]:
            return (
                source != site,
                storage.cluster(source) != storage.cluster(site),
                storage.region(source) != storage.region(site),
                storage.queued(source),
                storage.transfer_time(file, source, site),
            )

        return min(storage.replicas(file), key=distance)

    def destination(self, file: str, site: str, storage: Storage) -> str | None:
        """Where to copy a file that `site` lacks, for the job to read it there; None to read it from its source."""
        return None

    def victims(self, file: str, site: str, storage: Storage) -> Sequence[str] | None:
        """Which of `storage.evictable(site)` go for a file that does not fit; None to store nothing."""
        return None
