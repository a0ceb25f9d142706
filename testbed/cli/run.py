"""`testbed run`, which runs a study and prints its progress and results."""

from typing import TYPE_CHECKING

from testbed.studies.request import StudyRequest
from testbed.studies.runner import run_study
from testbed.terminal.output import JOB_FAILED
from testbed.terminal.study_progress import ProgressPrinter

if TYPE_CHECKING:
    from testbed.studies.reporting import Report


class _ResultsPrinter(ProgressPrinter):
    """An observer of a study that also prints the table of results and the findings, on stdout."""

    def on_report(self, report: "Report") -> None:
        from testbed.cli.report import print_report  # Loading the results' code must not delay the first run.

        print_report(report)


def run_and_print(request: StudyRequest) -> int:
    """Run the study, and return the command's exit status."""
    return 0 if run_study(request, _ResultsPrinter()).succeeded else JOB_FAILED
