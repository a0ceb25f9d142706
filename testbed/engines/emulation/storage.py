"""Gives each appliance its files: the user's folders as they are, and generated datasets."""

import os
import random
import shutil
from collections.abc import Mapping
from pathlib import Path

from agents.appliance.tree import Folder
from agents.keeper.agent import KeeperSettings
from testbed.engines.emulation.plan import AppliancePlan
from testbed.model.datasets import OUTPUTS, Dataset, Listing
from testbed.model.errors import MachineError
from testbed.model.experiment import Experiment
from testbed.model.units import format_size

_CHUNK_BYTES = 1 << 20


def prepare_appliances(
    experiment: Experiment, scratch: Path, outputs: Path, keepers: Mapping[str, KeeperSettings], *, fill: bool
) -> list[AppliancePlan]:
    """Generated files hold seeded random bytes with `fill`; otherwise they are sparse, and cost no disk."""
    folders = {
        dataset.name: _folder_of(dataset.listing, scratch / "datasets" / dataset.name)
        if dataset.listing
        else _generate(dataset, experiment, scratch, fill)
        for dataset in experiment.datasets
    }
    appliances = []
    for site in experiment.appliances:
        attached = {
            dataset.name: Folder(
                str(folders[dataset.name]),
                hidden=frozenset(dataset.path_of(file) for file in dataset.files if site not in file.sites),
            )
            for dataset in experiment.datasets
            if site in dataset.sites
        }
        if site == experiment.broker:
            attached[OUTPUTS] = Folder(str(outputs), writable=True)
        root = scratch / "appliances" / site
        root.mkdir(parents=True)
        appliances.append(AppliancePlan(site, str(root), _real_free_bytes(experiment, site), attached, keepers[site]))
    return appliances


def _folder_of(listing: Listing, spare: Path) -> Path:
    if listing.gathered is None:
        return listing.path
    for name, source in listing.gathered.items():
        (spare / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(source, spare / name)
        except OSError as error:
            raise MachineError(f"cannot copy {source} to {spare}: {error.strerror}") from None
    return spare


def _real_free_bytes(experiment: Experiment, site: str) -> int | None:
    free_bytes = experiment.free_bytes(site)
    if free_bytes is None:
        return None
    # Each scaled file may round up by a byte, and what was checked to fit must still fit.
    rounding_bytes = sum(len(task.writes) for task in experiment.tasks) if experiment.scale.data != 1 else 0
    return experiment.scale.real_bytes(free_bytes) + rounding_bytes


def _generate(dataset: Dataset, experiment: Experiment, scratch: Path, fill: bool) -> Path:
    folder = scratch / "datasets" / dataset.name
    folder.mkdir(parents=True)
    sizes = {file: experiment.scale.real_bytes(file.size_bytes) for file in dataset.files}
    if fill and (needed := sum(sizes.values())) > (free := shutil.disk_usage(folder).free):
        raise MachineError(
            f"{dataset.name} needs {format_size(needed)} of disk in {scratch}, which has {format_size(free)}"
        )
    for file, size_bytes in sizes.items():
        path = folder / dataset.path_of(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as generated:
            generated.truncate(size_bytes)
            if fill:
                # Not the experiment's seed: a file is the same file in every run.
                content = random.Random(file.name)
                for offset in range(0, size_bytes, _CHUNK_BYTES):
                    generated.write(content.randbytes(min(_CHUNK_BYTES, size_bytes - offset)))
                generated.flush()
                os.fdatasync(generated.fileno())  # Or the kernel would write it back during the run.
    return folder
