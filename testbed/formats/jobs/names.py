"""From the names in a file of jobs to those of a dataset and its files."""

import re
from collections.abc import Iterable
from pathlib import Path


def dataset_name(path: Path) -> str:
    """Return the name of the dataset that holds the inputs of this file of jobs."""
    return re.sub(r"[^\w-]+", "-", path.name.split(".")[0], flags=re.ASCII)[:100] + "-inputs"


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """Return, for each name, a distinct name that is valid for one file or folder."""
    safe: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        stem = re.sub(r"[^\w.+-]+", "_", name, flags=re.ASCII)[-120:].lstrip("._") or "unnamed"
        safe[name] = f"{stem}~{len(safe)}" if stem in taken else stem
        taken.add(stem)
    return safe
