"""Tells a table's rows of totals from its jobs, in whatever language they are labelled."""

import math

from testbed.formats.tables.table import Row
from testbed.model.errors import InputError

_LABELS = ("total", "totals", "sum", "grand total", "subtotal", "average")
# A spreadsheet adds up what it holds, and saves what it shows.
_ROUNDING = 0.002
# Of fewer jobs, one may well be as long as the others together.
_FEWEST_ADDED = 3


class Totals:
    """A row is one if it says so; or if it adds up the jobs above, and leaves a cell empty that they all fill."""

    def __init__(self) -> None:
        self.lines: list[int] = []
        self._always_filled: set[int] = set()
        self._jobs = self._jobs_since_total = 0
        self._sum_s = self._sum_since_total_s = 0.0
        self._doubtful_place = ""

    def include(self, row: Row, run_s: float | None) -> bool:
        """Each row is shown in turn, with its run time if it has one that can be read."""
        filled = row.filled
        sums_s = ((self._jobs, self._sum_s), (self._jobs_since_total, self._sum_since_total_s))
        adds_up = any(
            count >= _FEWEST_ADDED and run_s and math.isclose(run_s, sum_s, rel_tol=_ROUNDING)
            for count, sum_s in sums_s
        )
        is_mean = self.lines and run_s and math.isclose(run_s * self._jobs, self._sum_s, rel_tol=_ROUNDING)
        is_summary = (adds_up or (is_mean and not self._jobs_since_total)) and not self._always_filled <= filled
        if is_summary or row.first_cell.rstrip(":").casefold() in _LABELS:
            self.lines.append(row.line)
            self._jobs_since_total, self._sum_since_total_s, self._doubtful_place = 0, 0.0, ""
            return True
        self._always_filled = self._always_filled & filled if self._jobs else filled
        self._jobs, self._sum_s = self._jobs + 1, self._sum_s + (run_s or 0)
        self._jobs_since_total += 1
        self._sum_since_total_s += run_s or 0
        self._doubtful_place = row.place if adds_up else ""
        return False

    def check_last_row(self) -> None:
        if self._doubtful_place:
            problem = 'this is the sum of the rows above; if it is a total, remove it or begin it with "Total"'
            raise InputError(f"{problem}, and if it is a job, move it up", "compute", place=self._doubtful_place)
