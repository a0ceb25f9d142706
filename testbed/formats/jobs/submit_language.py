"""HTCondor's submit language: assignments, macros and `queue` statements. Nothing in a file is ever run."""

import glob
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from testbed.formats.files.text import read_text
from testbed.formats.files.user_files import note_use
from testbed.model.errors import InputError

SUBMITTED_JOB_LIMIT = 200_000
_EXPANSION_LIMIT, _TEXT_LIMIT = 2000, 100_000
_ASSIGNMENT = re.compile(r"(\+?[A-Za-z_][\w.]*)\s*=\s*(.*)")
_QUEUE = re.compile(r"queue\b\s*(.*)", re.IGNORECASE | re.DOTALL)
_ITEMS = re.compile(r"(.*?)\s*\b(in|from|matching)(?![\w.])\s*(.*)", re.IGNORECASE | re.DOTALL)
# The innermost `$(NAME)`, `$(NAME:DEFAULT)` or `$FUNCTION(`. `$$(` is the matchmaker's.
_MACRO = re.compile(r"(?<!\$)\$(?:\(([\w.+]+)(?::([^()]*))?\)|([A-Za-z_]+)\()")
# Stands for a literal $ while macros are expanded.
_DOLLAR = "\0"


@dataclass(frozen=True)
class Setting:
    """One `KEY = VALUE` line of a submit file, not yet expanded. `key` is as the file spells it."""

    key: str
    text: str
    place: str


@dataclass(frozen=True)
class Queued:
    """One queued job: the settings in force at its `queue` statement, by lower-case key, and its own variables."""

    settings: Mapping[str, Setting]
    variables: Mapping[str, str]
    place: str


class SubmitFile:
    """A parsed submit file, with the `jobs` that it queues.

    `used` gathers the keys that were read, and `undefined` the macros that were taken as empty.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.used: set[str] = set()
        self.undefined: dict[str, None] = {}
        self.settings: dict[str, Setting] = {}
        self.jobs: list[Queued] = []
        for place, line in _statements(path):
            if assignment := _ASSIGNMENT.fullmatch(line):
                self._assign(assignment[1], assignment[2], place)
            elif queue := _QUEUE.fullmatch(line):
                self._queue(queue[1], place)
            else:
                raise InputError(_why_unread(line), place=place)
        if not self.jobs:
            raise InputError("this queues no job; end it with a line such as: queue 1", place=str(path))

    def value(self, job: Queued, *keys: str) -> str | None:
        """Return the expanded value of the first key that is set, or None if no key is set or the value is empty."""
        self.used.update(keys)
        for key in keys:
            if key in job.variables:
                return job.variables[key] or None
            if setting := job.settings.get(key):
                return self._expand(setting.text, job, setting.place).strip() or None
        return None

    def _assign(self, key: str, text: str, place: str) -> None:
        name = re.sub(r"^my\.", "+", key.lower())
        before = self.settings[name].text if name in self.settings else ""
        text = re.sub(rf"(?<!\$)\$\({re.escape(key)}\)", lambda _: before, text, flags=re.IGNORECASE)
        if len(text) > _TEXT_LIMIT:
            raise InputError(f"this value has over {_TEXT_LIMIT:,} characters", place=place)
        self.settings[name] = Setting(key, text, place)

    def _expand(self, text: str, job: Queued, place: str) -> str:
        for _ in range(_EXPANSION_LIMIT):
            if (macro := _MACRO.search(text)) is None:
                return text.replace(_DOLLAR, "$")
            if macro[3]:
                raise InputError(f"${macro[3]}() is not supported; write its value", place=place)
            name = macro[1].lower()
            self.used.add(name)
            if name in job.variables:
                value = job.variables[name].replace("$", _DOLLAR)
            elif name in job.settings:
                value = job.settings[name].text
            elif name == "dollar":
                value = _DOLLAR
            elif macro[2] is not None:
                value = macro[2]
            else:
                self.undefined[macro[1]] = None
                value = ""
            text = text[: macro.start()] + value + text[macro.end() :]
            if len(text) > _TEXT_LIMIT:
                break
        raise InputError("its macros refer to each other in a circle, or expand without end", place=place)

    def _queue(self, arguments: str, place: str) -> None:
        settings = dict(self.settings)
        head, keyword, source = found.groups() if (found := _ITEMS.fullmatch(arguments)) else (arguments, "", "")
        outside = Queued(settings, {}, place)
        words = self._expand(head, outside, place).lower().replace(",", " ").split()
        count = int(words.pop(0)) if words and re.fullmatch(r"[0-9]{1,18}", words[0]) else 1
        if (words and not keyword) or not all(word.isidentifier() for word in words):
            raise InputError("expected queue [COUNT] [NAMES in|from|matching ITEMS], with a plain number", place=place)
        names = words or ["item"]
        items = self._items(keyword.lower(), self._expand(source, outside, place), place) if keyword else [""]
        if len(self.jobs) + count * len(items) > SUBMITTED_JOB_LIMIT:
            raise InputError(f"a submit file may queue at most {SUBMITTED_JOB_LIMIT:,} jobs", place=place)
        for row, item in enumerate(items):
            values = re.split(r"\s*,\s*|\s+", item, maxsplit=len(names) - 1) if len(names) > 1 else [item]
            own = dict.fromkeys(names, "") | dict(zip(names, values, strict=False))
            for step in range(count):
                numbers = {"cluster": 1, "clusterid": 1, "process": len(self.jobs), "procid": len(self.jobs)}
                numbers |= {"step": step, "itemindex": row, "row": row}
                self.jobs.append(Queued(settings, {name: str(number) for name, number in numbers.items()} | own, place))

    def _items(self, keyword: str, source: str, place: str) -> list[str]:
        source = source.strip()
        if source.startswith("["):
            raise InputError("slices of the items are not supported; list the items that you want", place=place)
        inline = source[1:-1] if source.startswith("(") and source.endswith(")") else None
        if keyword == "in":
            return (source if inline is None else inline).replace(",", " ").split()
        if keyword == "matching":
            return self._matching((source if inline is None else inline).replace(",", " ").split())
        if inline is None and source.endswith("|"):
            raise InputError("this would run a command, which is never done; save its output as a file", place=place)
        try:
            lines = (read_text(self.path.parent / source) if inline is None else inline).splitlines()
        except InputError as error:
            error.place = error.place or place
            raise
        if any(_DOLLAR in line for line in lines):
            raise InputError(f"{source} is not UTF-8 text; save the file as UTF-8", place=place)
        return [line for line in map(str.strip, lines) if line and not line.startswith("#")]

    def _matching(self, patterns: list[str]) -> list[str]:
        kind = patterns.pop(0).lower() if patterns and patterns[0].lower() in ("files", "dirs") else None
        found = (name for pattern in patterns for name in sorted(glob.glob(pattern, root_dir=self.path.parent)))
        folder = self.path.parent
        names = [name for name in dict.fromkeys(found) if kind is None or (folder / name).is_dir() == (kind == "dirs")]
        for name in names:
            note_use(folder / name)
        return names


def _statements(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the place and the text of each statement.

    A statement goes on where a line ends in a backslash, or where a `queue` has an open bracket.
    """
    pending, place = "", ""
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", read_text(path))), 1):
        if line.startswith("#") or not (line or pending):
            continue
        if _DOLLAR in line:
            raise InputError("this is not UTF-8 text; save the file as UTF-8", place=f"{path}:{number}")
        place = place if pending else f"{path}:{number}"
        pending += line.removesuffix("\\")
        if line.endswith("\\"):
            continue
        if pending[:5].lower() == "queue" and pending.partition("\n")[0].endswith("(") and not line.startswith(")"):
            pending += "\n"
            continue
        yield place, pending.strip()
        pending = ""
    if "\n" in pending:
        raise InputError('this list of items never ends; close it with ")" on a line of its own', place=place)
    if pending:
        yield place, pending.strip()


def _why_unread(line: str) -> str:
    word = re.split(r"\W", line, maxsplit=1)[0].lower()
    if word == "include":
        return "include is not supported, and no command is ever run; paste in what it would give"
    if word in ("if", "elif", "else", "endif", "error", "warning", "use"):
        return f"{word} is not supported; keep only the lines that apply"
    if "@=" in line:
        return "values of several lines (@=) are not supported; write it on one"
    return f"expected KEY = VALUE or queue, but found {line!r:.60}"
