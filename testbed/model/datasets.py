"""Datasets: their files, and which sites hold each."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from testbed.model.errors import InputError, under
from testbed.model.network import Network
from testbed.model.schema import Misplaced, PositiveCount, Section, Size, Text, Texts

# The folder of the broker's appliance that holds each job's own folder.
OUTPUTS = "outputs"
FILE_LIMIT = 5_000_000


class DatasetEntry(Section):
    at: Texts = ()
    spread: Texts = ()
    folder: Text | None = Field(None, alias="from")
    files: Annotated[PositiveCount, Field(le=FILE_LIMIT)] | None = None
    size: Size | None = None

    @model_validator(mode="after")
    def _one_place_and_one_origin(self) -> Self:
        if bool(self.at) == bool(self.spread):
            raise Misplaced("give either at: (a whole copy at each site) or spread: (files dealt out)")
        if (self.folder is None) == (self.size is None) or (self.folder and self.files):
            raise Misplaced("give either from: (a folder of yours) or files: and size: (generated files)")
        return self


@dataclass(frozen=True, slots=True)
class File:
    """`name` is the path on any appliance, such as `events/3`; `sites` hold it when the run starts."""

    name: str
    size_bytes: int
    sites: tuple[str, ...]


@dataclass(frozen=True)
class Listing:
    """A user's folder: its files' sizes by relative path, and its links that lead out of it."""

    path: Path
    sizes: Mapping[str, int]
    inner_links: Mapping[str, str]
    outward_links: frozenset[str]


@dataclass(frozen=True)
class Dataset:
    name: str
    sites: tuple[str, ...]
    files: tuple[File, ...]
    listing: Listing | None

    @classmethod
    def of(cls, name: str, entry: DatasetEntry, listing: Listing | None, network: Network) -> "Dataset":
        if name == OUTPUTS:
            raise InputError(f'"{OUTPUTS}" is where jobs write; choose another name')
        with under("at" if entry.at else "spread"):
            sites = tuple(dict.fromkeys(network.site(site).name for site in entry.at or entry.spread))
            for site in sites:
                if not network.sites[site].storage_bytes:
                    raise InputError(f"{site} has no storage; give it some, such as storage: 10 GB")
        sizes = listing.sizes if listing else {str(number): entry.size or 0 for number in range(entry.files or 1)}
        links = listing.inner_links if listing else {}
        dealt = [(site,) for site in sites] if entry.spread else [sites]
        homes = {path: dealt[index % len(dealt)] for index, path in enumerate(sizes)}
        files = (File(f"{name}/{path}", size, homes[links.get(path, path)]) for path, size in sizes.items())
        return cls(name, sites, tuple(files), listing)

    def path_of(self, file: File) -> str:
        return file.name[len(self.name) + 1 :]

    def bytes_at(self, site: str) -> int:
        links = self.listing.inner_links if self.listing else {}
        return sum(file.size_bytes for file in self.files if site in file.sites and self.path_of(file) not in links)
