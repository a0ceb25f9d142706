"""Datasets: their files, and which sites hold each."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, model_validator

from testbed.model.errors import InputError, under
from testbed.model.file.ads import Ad, Attributes, attributes_of
from testbed.model.file.distributions import DrawnSize, drawn
from testbed.model.file.schema import FileName, Misplaced, PositiveCount, Section, Size, Text, Texts
from testbed.model.resolved.network import Network

# The folder of the broker's appliance that holds each job's own folder.
OUTPUTS = "outputs"
FILE_LIMIT = 5_000_000

FileCount = Annotated[PositiveCount, Field(le=FILE_LIMIT)]


def _shape(given: Any) -> str:
    return "[many]" if isinstance(given, dict | Section) else "[one]"


class FolderEntry(Section):
    files: FileCount
    size: DrawnSize


_Named = Annotated[Annotated[Size, Tag("[one]")] | Annotated[FolderEntry, Tag("[many]")], Discriminator(_shape)]
_Files = Annotated[
    Annotated[FileCount, Tag("[one]")] | Annotated[dict[FileName, _Named], Tag("[many]")], Discriminator(_shape)
]


class DatasetEntry(Section):
    at: Texts = ()
    spread: Texts = ()
    folder: Text | None = Field(None, alias="from")
    files: _Files | None = None
    size: DrawnSize | None = None
    advertise: Ad = {}
    cache: bool = True

    @model_validator(mode="after")
    def _one_place_and_one_origin(self) -> Self:
        if bool(self.at) == bool(self.spread):
            raise Misplaced("give either at: (a whole copy at each site) or spread: (files dealt out)")
        origins = [self.folder is not None, self.size is not None, isinstance(self.files, dict)]
        if sum(origins) > 1 or (isinstance(self.files, int) and self.size is None):
            raise Misplaced(_ONE_ORIGIN)
        if self.files == {}:
            raise Misplaced("name at least one file", "files")
        return self

    @property
    def file_count(self) -> int:
        """Of those that are generated."""
        if isinstance(self.files, dict):
            return sum(each.files if isinstance(each, FolderEntry) else 1 for each in self.files.values())
        return self.files or 1

    @property
    def has_files(self) -> bool:
        return (self.folder, self.files, self.size) != (None, None, None)

    def generated(self, rng: random.Random) -> Iterator[tuple[str, int]]:
        if isinstance(self.files, dict):
            for name, part in self.files.items():
                if isinstance(part, FolderEntry):
                    yield from ((f"{name}/{number}", round(drawn(part.size, rng))) for number in range(part.files))
                else:
                    yield name, part
        elif self.size is None:
            raise InputError(_ONE_ORIGIN)
        else:
            yield from ((str(number), round(drawn(self.size, rng))) for number in range(self.files or 1))


_ONE_ORIGIN = "give either from: (a folder of yours) or files: and size: (generated files)"


@dataclass(frozen=True, slots=True)
class File:
    """`name` is the path on any appliance, such as `events/3`; `sites` hold it when the run starts."""

    name: str
    size_bytes: int
    sites: tuple[str, ...]


@dataclass(frozen=True)
class Listing:
    """A user's folder: its files' sizes by relative path, and its links that lead out of it.

    If its files are `gathered` from here and there, that says where each is, and `path` is not served.
    """

    path: Path
    sizes: Mapping[str, int]
    inner_links: Mapping[str, str]
    outward_links: frozenset[str]
    gathered: Mapping[str, Path] | None = None


@dataclass(frozen=True)
class Brought:
    """Files that come with a file of jobs. `place` is where they were, if that is known."""

    sizes: Mapping[str, int]
    listing: Listing | None = None
    place: DatasetEntry | None = None


@dataclass(frozen=True)
class Dataset:
    name: str
    sites: tuple[str, ...]
    files: tuple[File, ...]
    listing: Listing | None
    advertised: Attributes
    cacheable: bool

    @classmethod
    def of(cls, name: str, entry: DatasetEntry, given: Brought | None, network: Network, seed: int) -> "Dataset":
        with under("at" if entry.at else "spread"):
            sites = tuple(dict.fromkeys(network.storage_site(site).name for site in entry.at or entry.spread))
        content = given or Brought(dict(entry.generated(random.Random(f"{seed}/sizes/{name}"))))
        return cls.placed(name, content, [(site,) for site in sites] if entry.spread else [sites], entry)

    @classmethod
    def placed(
        cls, name: str, content: Brought, dealt: Sequence[tuple[str, ...]], entry: DatasetEntry | None = None
    ) -> "Dataset":
        """`dealt` gives the holders of the files in turn."""
        if name == OUTPUTS or name.startswith("."):
            raise InputError(f'"{OUTPUTS}" is where jobs write, and names with a dot first are kept; choose another')
        links = content.listing.inner_links if content.listing else {}
        homes = {path: dealt[index % len(dealt)] for index, path in enumerate(content.sizes)}
        files = (File(f"{name}/{path}", size, homes[links.get(path, path)]) for path, size in content.sizes.items())
        sites = tuple(site for holders in dealt for site in holders)
        advertised = attributes_of(entry.advertise) if entry else {}
        return cls(name, sites, tuple(files), content.listing, advertised, entry.cache if entry else True)

    def path_of(self, file: File) -> str:
        return file.name[len(self.name) + 1 :]

    def stored_bytes(self, file: File) -> int:
        """A symbolic link takes no space."""
        return 0 if self.listing and self.path_of(file) in self.listing.inner_links else file.size_bytes

    @cached_property
    def size_bytes(self) -> int:
        return sum(map(self.stored_bytes, self.files))

    def bytes_at(self, site: str) -> int:
        if site not in self.sites:
            return 0
        return sum(self.stored_bytes(file) for file in self.files if site in file.sites)


def dataset_of(file: str) -> str:
    return file.partition("/")[0]
