"""A study with all the files that it reads, for a machine that shares no disk with this one."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from testbed.formats.experiment.study import Study
from testbed.formats.files.user_files import mirror
from testbed.model.errors import InputError, MachineError
from testbed.model.units import format_size

SIZE_LIMIT_BYTES = 2 * 10**9


@dataclass
class StudyBundle:
    """By absolute path: each file's mode with its content, or with only its size; each link's target; and folders."""

    path: Path
    settings: Sequence[str]
    home: Path = field(default_factory=Path.home)
    version: str = field(default_factory=lambda: metadata.version("grid-testbed"))
    files: dict[Path, tuple[int, bytes | int]] = field(default_factory=dict)
    links: dict[Path, str] = field(default_factory=dict)
    folders: set[Path] = field(default_factory=set)

    @classmethod
    def of(cls, study: Study, used: Collection[Path], *, with_data: bool) -> "StudyBundle":
        """The simulator needs no more of a dataset than its files' sizes."""
        bundle = cls(study.path.absolute(), study.settings)
        whole = {path for path in used if path.is_file()}
        for folder in (path for path in used if path.is_dir()):
            bundle.folders.add(folder)
            for path in folder.rglob("*"):
                if path.is_symlink():
                    bundle.links[path] = os.readlink(path)
                elif path.is_dir():
                    bundle.folders.add(path)
                elif path.is_file():
                    bundle.files[path] = path.stat().st_mode, path.stat().st_size
                    whole |= {path} if with_data else set()
        if (size_bytes := sum(path.stat().st_size for path in whole)) > SIZE_LIMIT_BYTES:
            problem = (
                f"its files hold {format_size(size_bytes)}, and at most {format_size(SIZE_LIMIT_BYTES)} can be sent"
            )
            raise InputError(
                f"{problem}; generate the data with files: and size:, or use --cluster none", place=str(study.path)
            )
        bundle.files |= {path: (path.stat().st_mode, path.read_bytes()) for path in whole}
        return bundle

    def open(self, root: Path) -> Study:
        """Lay the files out under `root`, where this process will look for them from now on."""
        if (own := metadata.version("grid-testbed")) != self.version:
            raise MachineError(f"a worker has Grid Testbed {own}, and this machine {self.version}; install the same")
        for folder in self.folders | {path.parent for path in (*self.files, *self.links)}:
            for part in (*folder.parents, folder):  # Each, since a path may go into a folder and come back out.
                _under(root, part).mkdir(parents=True, exist_ok=True)
        for path, (mode, content) in sorted(self.files.items(), key=lambda item: isinstance(item[1][1], bytes)):
            with open(_under(root, path), "wb") as file:
                file.truncate(content) if isinstance(content, int) else file.write(content)
            _under(root, path).chmod(mode | 0o600)
        for path, target in self.links.items():
            if not os.path.lexists(_under(root, path)):
                _under(root, path).symlink_to(target)
        mirror.set((root, self.home))
        return Study(_under(root, self.path), self.settings)


def _under(root: Path, path: Path) -> Path:
    return root / os.path.normpath(path).lstrip("/")
