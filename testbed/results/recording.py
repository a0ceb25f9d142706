"""Writes a run down as it happens."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from testbed.formats.run_files import EVENTS, MANIFEST, RUNS, Manifest
from testbed.model.errors import InputError, MachineError
from testbed.model.events import AttemptEnded, CacheChanged, Event, JobPlaced, SiteCacheChanged, Transfer

_DETAILS = (CacheChanged, SiteCacheChanged, JobPlaced)


def new_results_folder(chosen: Path | None, name: str) -> Path:
    """Claim a folder that holds nothing: `chosen`, or a new one under ./results."""
    try:
        if chosen is not None:
            if chosen.exists() and (not chosen.is_dir() or any(chosen.iterdir())):
                raise InputError(
                    "it is not empty, and results are never overwritten; choose another",
                    place=f"--out {chosen}",
                )
            (chosen / RUNS).mkdir(parents=True)
            return chosen
        stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
        for suffix in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
            folder = Path("results", stem + suffix)
            folder.parent.mkdir(exist_ok=True)
            try:
                (folder / RUNS).mkdir(parents=True)
                break
            except FileExistsError:  # Another run began in the same second.
                continue
        return folder
    except OSError as error:
        raise InputError(f"cannot make {error.filename}: {error.strerror}; choose another folder with --out") from None


class Recorder:
    """An engine's journal. Each batch of events is one write, so a killed run loses at most a part of the last."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        on_events: Callable[[Sequence[Event]], None],
        on_ready: Callable[[], None],
    ) -> None:
        self._folder, self._manifest, self._on_events, self._on_ready = folder, manifest, on_events, on_ready
        self._encoder = msgspec.json.Encoder()
        self._jobs_only = manifest.experiment["records"] == "jobs"
        folder.mkdir()
        manifest.write(folder / MANIFEST)
        self._log = (folder / EVENTS).open("xb")

    def begin(self, facts: dict[str, Any]) -> None:
        msgspec.structs.replace(self._manifest, network=facts).write(self._folder / MANIFEST)
        self._on_ready()

    def record(self, *happened: Event) -> None:
        try:
            self._log.write(self._encoder.encode_lines(_per_job(happened) if self._jobs_only else happened))
            self._log.flush()
        except OSError as error:
            raise MachineError(f"cannot write {self._log.name}: {error.strerror}") from None
        if happened:
            self._on_events(happened)

    def close(self) -> None:
        self._log.close()


def _per_job(happened: Iterable[Event]) -> Iterator[Event]:
    """Leaves out what no metric needs, and adds up each attempt's transfers between the same two hosts."""
    for event in happened:
        if isinstance(event, AttemptEnded):
            sums: dict[tuple[str, str], Transfer] = {}
            for each in event.transfers:
                first = sums.get((each.source, each.destination))
                size_bytes = each.size_bytes + (first.size_bytes if first else 0)
                sums[each.source, each.destination] = Transfer(
                    "", each.source, each.destination, size_bytes, (first or each).started_s, each.finished_s
                )
            yield msgspec.structs.replace(event, transfers=tuple(sums.values()), reads=())
        elif not isinstance(event, _DETAILS):
            yield event
