"""A table as spreadsheets save it: any of three separators, title rows, units in headings, and decimal commas."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from testbed.formats.files.text import read_text
from testbed.model import units
from testbed.model.errors import InputError, suggestion

T = TypeVar("T")

_SEPARATORS = ",;\t"
_TITLE_ROW_LIMIT = 50
_BRACKETED = re.compile(r"(.*?)\s*[(\[]\s*(?:in )?(.*?)\s*[)\]]")
_NUMBER = re.compile(r"([-+]?[.,]?\d(?:[\d.,]|[\s'](?=\d{3}))*)((?:[eE][-+]?\d+)?\s*[^\d.,:]*)")
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")


@dataclass(frozen=True)
class Column:
    """A column that a reader looks for in a table.

    `names` are the column's other headings. A heading among `last_names` counts only if no other heading gives the
    column. `quantity` is "size", "rate", "duration" or "number", or None for text.
    """

    names: tuple[str, ...] = ()
    quantity: str | None = None
    required: bool = False
    last_names: tuple[str, ...] = ()


class HeadingsError(InputError):
    """The error that a table's headings do not say which column is which."""


class Row:
    """One row of a table, whose cells are read by their column's key."""

    def __init__(self, table: "Table", line: int, cells: Sequence[str]) -> None:
        self._table, self._cells, self.line = table, cells, line

    @property
    def place(self) -> str:
        return f"{self._table.path}:{self.line}"

    def text(self, key: str) -> str:
        """Return a cell's text, which is empty if the table has no such column."""
        position = self._table.positions.get(key)
        return self._cells[position].strip() if position is not None and position < len(self._cells) else ""

    @property
    def first_cell(self) -> str:
        return next(cell.strip() for cell in self._cells if cell.strip())

    @property
    def filled(self) -> set[int]:
        """Return the positions of the cells that are not empty."""
        return {position for position, cell in enumerate(self._cells) if cell.strip()}

    def texts(self, key: str) -> list[str]:
        """Return the items of a cell that lists several."""
        return [part for part in map(str.strip, re.split(r"[|;\n]", self.text(key))) if part]

    def value(self, key: str, parse: Callable[[str], T]) -> T | None:
        """Return a cell's parsed value, or None for an empty cell.

        `parse` is given the number with a decimal point, and with the heading's unit.
        """
        if text := self.text(key):
            return self._parsed(key, text, parse)
        if self._table.columns[key].required:
            raise InputError("this cell is empty; fill it, or remove the row", key, place=self.place)
        return None

    def values(self, key: str, parse: Callable[[str], T]) -> list[T]:
        return [self._parsed(key, text, parse) for text in self.texts(key)]

    def _parsed(self, key: str, text: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(self._table.plain(key, text) if self._table.columns[key].quantity else text)
        except ValueError as error:
            problem = str(error)
            if "has no unit" in problem:
                problem += f', or put the unit in the heading, as in "{key} (UNIT)"'
            raise InputError(problem, key, place=self.place) from None


class Table:
    """A CSV or TSV file whose headings have been matched to the `columns` that a reader looks for.

    `chosen` gives the user's own heading for some of the columns. `unused` holds the headings that match no column.
    """

    def __init__(
        self, path: Path, columns: Mapping[str, Column], row_limit: int | None, chosen: Mapping[str, str] | None = None
    ) -> None:
        self.path, self.columns, self._chosen = path, columns, chosen or {}
        self._keys = {
            name: key
            for key, column in columns.items()
            for name in (key, *column.names, *column.last_names)
            if key not in self._chosen
        }
        self._chosen_units: dict[str, str] = {}
        for key, heading in self._chosen.items():
            if key not in columns:
                raise InputError(f'"{key}" is no column of this table; {suggestion(key, columns)}')
            bracketed = _BRACKETED.fullmatch(heading) if columns[key].quantity else None
            name, self._chosen_units[key] = bracketed.groups() if bracketed else (heading, "")
            self._keys[_plain_heading(name)] = key
        self._text = read_text(path)
        if row_limit and self._text.count("\n") > row_limit + _TITLE_ROW_LIMIT:
            raise InputError(f"it has more than the limit of {row_limit:,} rows; cut it", place=str(path))
        self._separator, self._heading_line, headings = self._find_headings()
        self._headings, self._width = headings, len(headings)
        self.positions: dict[str, int] = {}
        self._units: dict[str, str] = {}
        self.unused: list[str] = []
        for position in sorted(range(self._width), key=lambda position: self._is_last_choice(headings[position])):
            self._note_heading(position, headings[position])
        needed = (key for key, column in columns.items() if column.required or key in self._chosen)
        if missing := next((key for key in needed if key not in self.positions), None):
            found = ", ".join(heading.strip() for heading in headings)[:200]
            others = ", ".join(name.replace("_", " ") for name in columns[missing].names)
            problem = f'there is no column "{self._chosen.get(missing, missing)}" among {found}'
            if missing not in self._chosen:
                problem += f"; it may also be headed {others}"
            raise HeadingsError(problem, place=f"{path}:{self._heading_line}")
        self._take_row_of_units()
        self._decimal_marks = self._find_decimal_marks()

    def __iter__(self) -> Iterator[Row]:
        for line, cells in self._rows(self._separator):
            if line > self._heading_line and cells != self._headings:  # Pasted exports repeat the headings.
                if any(cell.strip() for cell in cells[self._width :]):
                    raise InputError(
                        f'this row has more cells than the {self._width} headings; put a cell that holds "'
                        f'{self._separator}" in quotes',
                        place=f"{self.path}:{line}",
                    )
                yield Row(self, line, cells)

    def _rows(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(self._text, newline=""), delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                if "".join(cells).strip() and not cells[0].startswith("# "):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(f"this is not a table: {error}", place=f"{self.path}:{reader.line_num}") from None

    def _find_headings(self) -> tuple[str, int, list[str]]:
        """Return the separator, the line and the cells of the first row that holds the most known headings."""
        best, most_known = None, 0
        for separator in _SEPARATORS:
            for line, cells in itertools.islice(self._rows(separator), _TITLE_ROW_LIMIT):
                known = len({self._meaning(cell)[0] for cell in cells} - {None})
                if known > most_known:
                    best, most_known = (separator, line, cells), known
        if best is None:
            raise HeadingsError(
                f"no row has a heading that is known, such as {', '.join(self.columns)}", place=str(self.path)
            )
        return best

    def _meaning(self, heading: str) -> tuple[str | None, str]:
        """Return the key and the unit of a heading such as `Run time (s)`, `run_time_s` or `RUN TIME`."""
        heading = unicodedata.normalize("NFKC", heading).strip()
        splits = [(heading, "")]
        if bracketed := _BRACKETED.fullmatch(heading):
            splits.append((bracketed[1], bracketed[2]))
        elif suffixed := re.fullmatch(r"(.*?)(?:[ _]in)?[ _]([^ _]+)", heading):
            splits.append((suffixed[1], suffixed[2]))
        for name, unit in splits:
            key = self._keys.get(_plain_heading(name))
            if key and (not unit or bracketed or units.units_like(unit, self.columns[key].quantity)):
                return key, unit or self._chosen_units.get(key, "")
        return None, ""

    def heading_of(self, key: str) -> str:
        return self._headings[self.positions[key]].strip()

    def _is_last_choice(self, heading: str) -> bool:
        return any(_plain_heading(heading) in column.last_names for column in self.columns.values())

    def _note_heading(self, position: int, heading: str) -> None:
        key, unit = self._meaning(heading)
        place = f"{self.path}:{self._heading_line}"
        if key is None and (several := self._meaning(re.sub(r"[ _#]*\d+(\s*[(\[].*)?$", "", heading.strip()))[0]):
            problem = f'"{heading.strip()}" seems to be one of several columns for "{several}"'
            raise InputError(f'{problem}; join them, with "|" between, or rename it', place=place)
        if key is None or (key in self.positions and self._is_last_choice(heading)):
            if heading.strip():
                self.unused.append(heading.strip())
        elif self.positions.setdefault(key, position) != position:
            both = f'"{self.heading_of(key)}" and "{heading.strip()}"'
            raise HeadingsError(f'{both} both give "{key}"; remove or rename one', place=place)
        else:
            self._note_unit(key, unit, place)

    def _take_row_of_units(self) -> None:
        """Take the row under the headings as the columns' units, if units are all that it holds."""
        if row := next(iter(self), None):
            written = {key: row.text(key).strip("()[]") for key in self.positions if self.columns[key].quantity}
            if any(written.values()) and all(
                units.units_like(unit, self.columns[key].quantity) for key, unit in written.items() if unit
            ):
                for key, unit in written.items():
                    self._note_unit(key, unit, row.place)
                self._heading_line = row.line

    def _note_unit(self, key: str, unit: str, place: str) -> None:
        if unit and (quantity := self.columns[key].quantity) not in (None, "number"):
            if len(meant := units.units_like(unit, quantity)) != 1:
                problem = f"could be {' or '.join(meant)}; write one" if meant else f"is not a unit of {quantity}"
                raise InputError(f'"{unit}" {problem}', key, place=place)
            self._units[key] = meant[0]

    def _find_decimal_marks(self) -> set[str]:
        """Return the marks that some number in the table shows beyond doubt to be decimal marks."""
        keys = [key for key in self.positions if self.columns[key].quantity]
        found = (
            _NUMBER.fullmatch(text) for row in self for key in keys if "," in (text := row.text(key)) or "." in text
        )
        return {_decimal_mark(each[1]) for each in found if each and not _COULD_BE_THOUSANDS.fullmatch(each[1])} - {""}

    def plain(self, key: str, text: str) -> str:
        """Return a cell's number with a decimal point and no grouping, and with the column's unit if it has none."""
        if (text := unicodedata.normalize("NFKC", text)).isdecimal():
            return f"{text} {self._units[key]}" if key in self._units else text
        if not (number := _NUMBER.fullmatch(text)):
            return text
        digits, rest = number.groups()
        mark = _decimal_mark(digits)
        if _COULD_BE_THOUSANDS.fullmatch(digits):
            usual = self._decimal_marks or {"," if self._separator == ";" else "."}
            if len(usual) > 1 or (mark not in usual and not self._decimal_marks):
                raise ValueError(f'in "{text}" the "{mark}" could mean decimals or thousands; save it without grouping')
            (mark,) = usual
        whole, _, fraction = digits.partition(mark) if mark else (digits, "", "")
        if not re.fullmatch(r"[-+]?(\d*|\d{1,3}(\D\d{3})+) \d*", f"{whole} {fraction}"):
            raise ValueError(f'"{text}" is not a number')
        has_unit = bool(re.sub(r"^[eE][-+]?\d+", "", rest).strip())
        unit = f" {self._units[key]}" if key in self._units and not has_unit else ""
        plain = re.sub(r"[^-+\d]", "", whole)
        if fraction:
            plain += f".{fraction}"
        return f"{plain}{rest}{unit}"


def _plain_heading(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", heading).strip().casefold())


def _decimal_mark(digits: str) -> str:
    """Return a number's last mark. If that mark is repeated, and so groups thousands, return the other mark."""
    marks: list[str] = re.findall("[.,]", digits)
    if not marks:
        return ""
    if marks.count(marks[-1]) == 1:
        return marks[-1]
    return "." if marks[-1] == "," else ","
