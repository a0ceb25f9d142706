"""`testbed report`, and the table that ends a run."""

import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from testbed.cli.output import print_table
from testbed.formats.saved_runs.run_files import RUNS
from testbed.results.comparison.comparison import Combination, Comparison
from testbed.results.comparison.findings import findings
from testbed.results.comparison.metric_text import format_estimate, format_metric
from testbed.results.comparison.report_options import ReportOptions
from testbed.results.judged_run import JudgedRun
from testbed.results.judging import judge_folders
from testbed.results.log.folders import new_results_folder
from testbed.results.publish import publish

_COLUMNS = {
    "jobs_done": "done",
    "jobs_failed": "failed",
    "makespan_s": "makespan",
    "mean_response_s": "response",
    "utilization": "busy",
    "wan_bytes": "WAN",
}


def rebuild(sources: Sequence[Path], metric: str | None, baseline: str | None, out: Path | None) -> None:
    choice = (
        ReportOptions(metric, baseline).or_saved_in(sources[0])
        if len(sources) == 1
        else ReportOptions(metric, baseline)
    )
    runs = judge_folders(sources, with_tables=out is None and len(sources) == 1)
    comparison = Comparison(runs, choice.metric, choice.baseline)
    folder = sources[0]
    if out is not None or len(sources) > 1:
        folder = new_results_folder(out, "comparison")
        (folder / RUNS).rmdir()
    announce(comparison, publish(comparison, folder))


def announce(comparison: Comparison, report: Path) -> None:
    columns = _COLUMNS | {comparison.metric: _COLUMNS.get(comparison.metric, comparison.metric)}
    if comparison.has_repeats:
        columns = {metric: title for metric, title in columns.items() if not metric.startswith("jobs_")}
        print_table(
            ("combination", "runs", "failed", *columns.values()),
            (_pooled(each, columns) for each in comparison.combinations),
        )
    else:
        print_table(("run", *columns.values(), "fidelity"), (_single(run, columns) for run in comparison.runs))
    print()
    for finding in findings(comparison):
        print(textwrap.fill(finding, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False))
    print(f"\nReport: {report}")


def _single(run: JudgedRun, metrics: Iterable[str]) -> Sequence[str]:
    return (run.name, *(format_metric(metric, run.metric(metric)) for metric in metrics), run.verdict.status)


def _pooled(combination: Combination, metrics: Iterable[str]) -> Sequence[str]:
    sound, count = len(combination.sound), len(combination.runs)
    failed = sum(run.metrics["jobs_failed"] or 0 for run in combination.runs)
    estimates = (format_estimate(metric, combination.estimate(metric)) for metric in metrics)
    return (combination.label, f"{count}" if sound == count else f"{sound} of {count}", f"{failed:,}", *estimates)
