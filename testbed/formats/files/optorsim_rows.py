"""The rows of words that OptorSim's grid files and job files are both made of."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from testbed.formats.files.text import read_text
from testbed.model.errors import InputError, counted


@dataclass(frozen=True)
class OptorSimRow:
    """The words on one line of an OptorSim file. `place` is the file and the line."""

    words: list[str]
    place: str

    def numbers(self, start: int = 0, least: int = 0) -> list[float]:
        """Return the words from column `start` on as numbers, of which there must be `least` or more."""
        if len(self.words) < start + least:
            raise InputError(
                f"expected {counted(start + least, 'column')}, but found {len(self.words)}", place=self.place
            )
        for column, word in enumerate(self.words[start:], start + 1):
            if not re.fullmatch(r"([0-9]{1,15}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9])?", word):
                raise InputError(f'column {column} is "{word[:40]}"; write a plain number, 0 or more', place=self.place)
        return [float(word) for word in self.words[start:]]


def read_rows(path: Path) -> Iterator[OptorSimRow]:
    # Comments name people and places in many encodings, and are not read.
    for number, line in enumerate(read_text(path, errors="replace").splitlines(), 1):
        if words := line.partition("#")[0].split():
            yield OptorSimRow(words, f"{path}:{number}")


def is_job_file(path: Path) -> bool:
    return any(row.words[0].startswith("\\begin") for row in read_rows(path))
