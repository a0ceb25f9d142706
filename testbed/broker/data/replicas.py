"""Where the copies of each file are, on appliances and in caches, and which is best to read."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from testbed.broker.commands import Fallbacks
from testbed.broker.data.paths import Paths
from testbed.broker.ledger import Slot
from testbed.model.resolved.datasets import OUTPUTS, Dataset, File, dataset_of
from testbed.model.resolved.experiment import Experiment
from testbed.model.resolved.jobs import JobSpec
from testbed.plugins.grid import Worker


class Replicas:
    """`files` gives each file's present sites. A copy is a master unless it is in `evictable`, least recent first."""

    def __init__(self, experiment: Experiment, paths: Paths) -> None:
        self.broker, self._paths = experiment.broker, paths
        self.datasets = {dataset.name: dataset for dataset in experiment.datasets}
        self.files = {file.name: file for dataset in experiment.datasets for file in dataset.files}
        self.holders: dict[str, dict[Worker, None]] = {}
        self.site_cached: dict[str, set[str]] = defaultdict(set)
        # Appliances that do not answer, and those of them that are no longer waited for.
        self.lost: set[str] = set()
        self.given_up: set[str] = set()
        self.free_bytes = {
            site: free for site in experiment.appliances if (free := experiment.free_bytes(site)) is not None
        }
        if self.broker in self.free_bytes:
            self.free_bytes[self.broker] -= sum(spec.job.output_bytes for spec in experiment.specs)
        self.evictable: dict[str, dict[str, None]] = {site: {} for site in self.free_bytes}
        self._held = {
            dataset.name: Counter(site for file in dataset.files for site in file.sites)
            for dataset in experiment.datasets
        }

    def outputs_stored(self, spec: JobSpec) -> None:
        for name, size_bytes in spec.writes.items():
            file = File(f"{OUTPUTS}/{spec.job.name}/{name}", size_bytes, (self.broker,))
            self.files[file.name] = file

    def cache_changed(self, slot: Slot, file: str, held_bytes: int) -> None:
        if held_bytes:
            slot.cache[file] = held_bytes
            self.holders.setdefault(file, {})[slot.view] = None
        elif slot.cache.pop(file, None):
            del self.holders[file][slot.view]

    def add(self, site: str, name: str) -> None:
        """Its space has been taken already."""
        file = self.files[name]
        self.files[name] = File(name, file.size_bytes, (*file.sites, site))
        self._held[dataset_of(name)][site] += 1

    def remove(self, site: str, name: str) -> None:
        file, dataset = self.files[name], self.datasets[dataset_of(name)]
        self.files[name] = File(name, file.size_bytes, tuple(other for other in file.sites if other != site))
        self._held[dataset.name][site] -= 1
        if site in self.free_bytes:
            # A replica of a symbolic link is a whole file.
            self.free_bytes[site] += file.size_bytes if name in self.evictable[site] else dataset.stored_bytes(file)
            self.evictable[site].pop(name, None)

    def holds_whole(self, site: str, dataset: str) -> bool:
        return self._held[dataset][site] == len(self.datasets[dataset].files) > 0

    def sites_with_part_of(self, dataset: str) -> list[str]:
        return [site for site, count in self._held[dataset].items() if count]

    def lacking(self, site: str, dataset: str) -> list[File]:
        files = (self.files[file.name] for file in self.datasets[dataset].files)
        return [file for file in files if site not in file.sites]

    def sites_of(self, file: str) -> tuple[str, ...]:
        """A lost appliance counts only while it is waited for, and no other has the file."""
        sites = self.files[file].sites if file in self.files else ()
        if not self.lost:
            return sites
        return tuple(site for site in sites if site not in self.lost) or tuple(
            site for site in sites if site not in self.given_up
        )

    def why_gone(self, file: str) -> str:
        holders = " and ".join(self.files[file].sites)
        return f"no copy of {file} is left" + f": the appliance at {holders} was lost" * bool(holders)

    def fallbacks(self, datasets: Iterable[str], site: str) -> Fallbacks:
        def best_first(dataset: Dataset) -> list[str]:
            size_bytes = dataset.size_bytes // (len(dataset.files) or 1)
            return self._best_first(self.sites_with_part_of(dataset.name), size_bytes, site)

        known = (self.datasets[name] for name in datasets if name in self.datasets)
        sites = {each.name: {other: self.holds_whole(other, each.name) for other in best_first(each)} for each in known}
        return Fallbacks(sites, tuple(sorted(self.lost)))

    def _best_first(self, sources: Iterable[str], size_bytes: int, site: str) -> list[str]:
        return sorted(sources, key=lambda source: (source != site, self._paths.fetch_s(source, site, size_bytes)))

    def sources(self, file: str, size_bytes: int, site: str) -> tuple[str, ...]:
        sites = self.sites_of(file)
        return sites if len(sites) == 1 else tuple(self._best_first(sites, size_bytes, site))

    def fetch_s(self, file: str, size_bytes: int, site: str) -> float:
        """From the best copy, to a worker of `site`."""
        sources = (site,) if file in self.site_cached.get(site, ()) else self.sites_of(file)
        if file not in self.files and dataset_of(file) == OUTPUTS:  # It is still to be written.
            sources = (self.broker,)
        return min((self._paths.fetch_s(source, site, size_bytes) for source in sources), default=math.inf)
