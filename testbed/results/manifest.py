"""manifest.json: what was run, with what, and on what."""

import os
import platform
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from testbed.model.errors import InputError
from testbed.model.experiment import Experiment

FORMAT_VERSION = 1


class _Versioned(msgspec.Struct, frozen=True):
    format_version: int


class Manifest(_Versioned, frozen=True):
    """`experiment` is fully resolved, defaults included. `network` is the engine's account of its links."""

    study: str
    run: str
    engine: str
    seed: int
    varied: dict[str, str]
    began: str
    job_count: int
    broker: str
    notes: list[str]
    versions: dict[str, str]
    kernel: str
    cores: int
    network: dict[str, Any]
    experiment: dict[str, Any]

    @classmethod
    def of(cls, experiment: Experiment, study: str, run: str, engine: str, varied: dict[str, str]) -> "Manifest":
        packages = {name: metadata.version(name) for name in ("grid-testbed", "mininet", "fusepy")}
        return cls(
            format_version=FORMAT_VERSION,
            study=study,
            run=run,
            engine=engine,
            seed=experiment.entry.seed,
            varied=varied,
            began=datetime.now().astimezone().isoformat(timespec="seconds"),
            job_count=len(experiment.tasks),
            broker=experiment.broker,
            notes=list(experiment.notes),
            versions=packages | {"python": platform.python_version()},
            kernel=f"{platform.system()} {platform.release()} {platform.machine()}",
            cores=len(os.sched_getaffinity(0)),
            network={},
            experiment=experiment.entry.model_dump(mode="json", by_alias=True, exclude_none=True),
        )

    def write(self, path: Path) -> None:
        draft = path.with_suffix(".draft")
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")
        draft.replace(path)

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            content = path.read_bytes()
            if (version := msgspec.json.decode(content, type=_Versioned).format_version) > FORMAT_VERSION:
                raise InputError(f"format {version} is from a later release; upgrade Grid Testbed", place=str(path))
            return msgspec.json.decode(content, type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"cannot be read as a manifest: {error}", place=str(path)) from None
