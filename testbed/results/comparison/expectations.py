"""Checks the claims under `expect:` against what the runs gave."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from testbed.model.file.expectations import ExpectEntry, keyed
from testbed.model.units import format_number
from testbed.results.comparison.metric_text import format_metric, title_of
from testbed.results.judged_run import JudgedRun

Selector = Mapping[str, str]


@dataclass(frozen=True)
class Outcome:
    """The result of checking one expectation, in words for the report.

    `doubtful` says that a run behind the result had a verdict other than ok.
    """

    subject: str
    expected: str
    found: str
    status: Literal["met", "missed", "not run"]
    source: str
    doubtful: bool = False


def outcomes(runs: Sequence[JudgedRun]) -> list[Outcome]:
    """Check every expectation that any of the runs has."""
    entries: list[ExpectEntry] = []
    labels: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        entries += (entry for entry in run.saved.entry.expect if entry not in entries)
        for key, label in run.varied.items():
            labels[key].append(label)
    return [outcome for entry in entries for outcome in _outcomes_of(entry, runs, labels)]


def _outcomes_of(entry: ExpectEntry, runs: Sequence[JudgedRun], labels: Mapping[str, list[str]]) -> Iterator[Outcome]:
    """Yield an outcome for each setting of the varied keys that the entry does not name."""
    named = {key for selector in entry.selectors for key in keyed(selector, labels)}
    settings: dict[tuple[tuple[str, str], ...], list[JudgedRun]] = defaultdict(list)
    for run in runs:
        if entry in run.saved.entry.expect:
            settings[tuple((key, label) for key, label in run.varied.items() if key not in named)].append(run)
    if "" in named:  # No run has one of the entry's labels, so there is one outcome, "not run".
        settings = {(): []}
    for setting, members in settings.items():
        yield _Claim(entry, members, labels).outcome(", ".join(label for _, label in setting))


class _Claim:
    """One expectation, applied to the runs that share a setting of the other varied keys."""

    def __init__(self, entry: ExpectEntry, runs: Sequence[JudgedRun], labels: Mapping[str, list[str]]) -> None:
        self._entry, self._runs, self._labels = entry, runs, labels
        self._used: list[list[JudgedRun]] = []

    def _mean(self, *selectors: Selector) -> float | None:
        wanted = {key: label for selector in selectors for key, label in keyed(selector, self._labels).items()}
        runs = [run for run in self._runs if wanted.items() <= run.varied.items()]
        self._used.append(runs)
        values = [value for run in runs if (value := run.metric(self._entry.metric)) is not None]
        return statistics.fmean(values) if values and len(values) == len(runs) else None

    def _figure(self, step: Selector) -> float | None:
        entry = self._entry
        figure = self._mean(entry.of, step)
        if entry.over is None:
            return figure
        base = self._mean(entry.of, entry.over, step)
        return figure / base if figure is not None and base else None

    def _shown(self, figure: float | None) -> str:
        if figure is not None and self._entry.over is not None:
            return format_number(figure)
        return format_metric(self._entry.metric, figure)

    def outcome(self, setting: str) -> Outcome:
        entry = self._entry
        figures = [self._figure(step) for step in entry.order or [{}]]
        known = [figure for figure in figures if figure is not None]
        subject = title_of(entry.metric)
        if entry.of:
            subject += f" of {_named(entry.of)}"
        if entry.over:
            subject += f" over {_named(entry.over)}"
        if setting:
            subject += f" ({setting})"
        expected, source = self._expected(), entry.source or ""
        if not all(self._used):
            return Outcome(subject, expected, "", "not run", source)
        doubtful = any(run.verdict.status != "ok" for run in itertools.chain(*self._used))
        if known != figures:
            return Outcome(subject, expected, "no figure", "missed", source, doubtful)
        found = ", ".join(map(self._shown, known))
        if value := entry.number(entry.value):
            found += f" ({known[0] / value - 1:+.1%})"
        return Outcome(subject, expected, found, "met" if self._holds(known) else "missed", source, doubtful)

    def _holds(self, figures: list[float]) -> bool:
        entry, figure = self._entry, figures[0]
        if entry.order:
            return all(low < high and low <= high * (1 - (entry.by or 0)) for low, high in itertools.pairwise(figures))
        if (value := entry.number(entry.value)) is not None:
            return abs(figure - value) <= abs(value) * (entry.within or 0) * (1 + 1e-9)
        least, most = entry.number(entry.at_least), entry.number(entry.at_most)
        return (least is None or least <= figure) and (most is None or figure <= most)

    def _expected(self) -> str:
        entry = self._entry
        if entry.order:
            return " < ".join(map(_named, entry.order)) + (f", each by {entry.by:.0%}" if entry.by else "")
        if entry.value is not None:
            return f"{entry.value} \N{PLUS-MINUS SIGN} {100 * (entry.within or 0):.3g}%"
        if entry.at_least is not None and entry.at_most is not None:
            return f"{entry.at_least} to {entry.at_most}"
        return f"at most {entry.at_most}" if entry.at_least is None else f"at least {entry.at_least}"


def _named(selector: Selector) -> str:
    return ", ".join(selector.values())
