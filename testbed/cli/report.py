"""`testbed report`, and the table that ends a run."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from testbed.cli.output import print_table
from testbed.formats.run_files import RUNS
from testbed.results.comparison import Comparison, format_metric
from testbed.results.findings import findings
from testbed.results.publish import compare, publish
from testbed.results.recording import new_results_folder

_COLUMNS = {
    "jobs_done": "done",
    "jobs_failed": "failed",
    "makespan_s": "makespan",
    "mean_response_s": "response",
    "utilization": "busy",
    "wan_bytes": "WAN",
}


def rebuild(sources: Sequence[Path], metric: str, baseline: str | None, out: Path | None) -> None:
    comparison = compare(sources, metric, baseline, with_tables=out is None and len(sources) == 1)
    folder = sources[0]
    if out is not None or len(sources) > 1:
        folder = new_results_folder(out, "comparison")
        (folder / RUNS).rmdir()
    announce(comparison, publish(comparison, folder))


def announce(comparison: Comparison, report: Path) -> None:
    columns = _COLUMNS | {comparison.metric: _COLUMNS.get(comparison.metric, comparison.metric)}
    rows = (
        (run.name, *(format_metric(metric, run.metric(metric)) for metric in columns), run.verdict.status)
        for run in comparison.runs
    )
    print_table(("run", *columns.values(), "fidelity"), rows)
    print()
    for finding in findings(comparison):
        print(textwrap.fill(finding, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False))
    print(f"\nReport: {report}")
