"""Runs side by side: repeats are pooled, and each combination is set against a baseline."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from testbed.model.errors import InputError, suggestion
from testbed.model.units import format_duration, format_number, format_rate, format_size
from testbed.results.judged import JudgedRun

DEFAULT_METRIC = "makespan_s"
_TITLES = {
    "makespan_s": "makespan",
    "p95_completion_s": "time to 95% done",
    "mean_response_s": "mean response",
    "mean_overhead_s": "mean overhead",
    "wan_bytes": "WAN traffic",
    "worker_hit_ratio": "worker cache hits",
    "site_hit_ratio": "found at own site",
    "allocated_cpu_s": "CPU time held per job",
    "copied_bytes": "staged or replicated",
    "traffic_per_worker_bps": "traffic per worker",
    "directory_busy_s": "directories busy",
}


def title_of(metric: str) -> str:
    return _TITLES.get(metric, metric.replace("_", " "))


def format_metric(metric: str, value: float | None) -> str:
    formats: dict[str, Callable[[float], str]] = {"s": format_duration, "bytes": format_size, "bps": format_rate}
    formats |= dict.fromkeys(("ratio", "utilization"), "{:.1%}".format)
    return "\N{EN DASH}" if value is None else formats.get(metric.rpartition("_")[2], format_number)(value)


@dataclass(frozen=True)
class Combination:
    runs: list[JudgedRun]

    @property
    def label(self) -> str:
        return self.runs[0].setting or self.runs[0].saved.manifest.study

    @property
    def trusted(self) -> bool:
        return all(run.verdict.status == "ok" and run.succeeded for run in self.runs if run.saved.outcome == "complete")

    def values(self, metric: str) -> list[float]:
        return [value for run in self.runs if (value := run.metric(metric)) is not None]

    def mean(self, metric: str) -> float | None:
        return statistics.fmean(values) if (values := self.values(metric)) else None


class Comparison:
    def __init__(self, runs: Sequence[JudgedRun], metric: str = DEFAULT_METRIC, baseline: str | None = None) -> None:
        known = list(dict.fromkeys(name for run in runs for name in (*run.metrics, *run.policy_metrics)))
        if metric not in known:
            raise InputError(f"there is no such metric; {suggestion(metric, known)}", place=f"--metric {metric}")
        settings = list(dict.fromkeys(f"{key}={label}" for run in runs for key, label in run.varied.items()))
        if baseline is not None and baseline not in settings:
            raise InputError(
                f"no run has this setting; {suggestion(baseline, settings)}", place=f"--baseline {baseline}"
            )
        if (
            metric == DEFAULT_METRIC
            and "rejection_ratio" in known
            and not any(run.saved.manifest.job_count for run in runs)
        ):
            metric = "rejection_ratio"
        self.runs, self.metric, self.baseline = runs, metric, baseline
        grouped: dict[frozenset[tuple[str, str]], list[JudgedRun]] = defaultdict(list)
        for run in runs:
            grouped[frozenset(run.varied.items())].append(run)
        self._by_setting = {setting: Combination(members) for setting, members in grouped.items()}
        self.combinations = list(self._by_setting.values())

    def change(self, combination: Combination) -> float | None:
        """The metric's relative change from the combination that differs only in having the baseline's value."""
        if self.baseline is None:
            return None
        key, _, label = self.baseline.partition("=")
        reference = self._by_setting.get(frozenset((combination.runs[0].varied | {key: label}).items()))
        if reference is None or reference is combination:
            return None
        own, base = combination.mean(self.metric), reference.mean(self.metric)
        return own / base - 1 if own is not None and base else None
