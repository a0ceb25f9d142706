"""`testbed run`."""

import gc
import importlib
import itertools
import os
import shlex
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from testbed.cli.output import JOB_FAILED
from testbed.cli.progress import following, showing
from testbed.formats.experiment.runs import Run, check_baseline
from testbed.formats.experiment.study import Study
from testbed.formats.saved_runs.run_files import MANIFEST, RUNS
from testbed.model.errors import Error, InputError, counted
from testbed.results.comparison.report_options import ReportOptions
from testbed.results.log.folders import new_results_folder
from testbed.studies import progress, runner
from testbed.studies.room import available_memory_bytes, require_room

if TYPE_CHECKING:
    from testbed.results.judged_run import JudgedRun

# Starting a local cluster and its processes takes a few seconds.
_WORTH_A_CLUSTER_S = 10.0


@dataclass(frozen=True)
class Request:
    path: Path
    settings: Sequence[str]
    out: Path | None
    cluster: str | None
    resume: bool
    metric: str | None
    baseline: str | None


def run_study(request: Request) -> int:
    if request.resume and request.out is None:
        raise InputError("say which results to go on with, by --out DIR", place="--resume")
    study = Study(request.path, request.settings)
    check_baseline(request.baseline, (run.varied for run in study.runs))
    checked = runner.check_study(study)
    for note in checked.notes:
        print(f"note: {note}", file=sys.stderr)
    runs = progress.resume(request.out, study, checked.files) if request.resume and request.out else study.runs
    where = _where_to_run(request.cluster, checked, len(runs))
    if not isinstance(where, str):
        for engine, entries in checked.entries_by_engine().items():
            engine.require_machine(entries)
    if runs:
        needs = list(itertools.islice(itertools.cycle(checked.needs), len(runs)))
        require_room(needs, request.out or Path("results"), here=not isinstance(where, str))
    results = request.out if request.resume and request.out else new_results_folder(request.out, study.name)
    if not request.resume:
        progress.begin(results, study, checked.files)
    session = _Session(request, study, results)
    try:
        session.run_in_turn(runs, checked) if where is None else session.run_side_by_side(runs, where, checked)
    except (Error, KeyboardInterrupt):
        if any(results.glob(f"{RUNS}/*/{MANIFEST}")):
            with suppress(Error):  # The first failure is the one to tell.
                session.report()
        if len(study.runs) > 1:
            print(f"To go on from here, give the same command with: --out {results} --resume", file=sys.stderr)
        raise
    return 0 if session.report() else JOB_FAILED


def _where_to_run(cluster: str | None, checked: runner.Checked, run_count: int) -> str | int | None:
    """A scheduler, how many at once on a local cluster, or None for one after another in this process."""
    if cluster not in (None, "none") and any(engine.uses_real_machines for engine in checked.entries_by_engine()):
        raise InputError(
            "runs on real machines must take turns, and so start from this one", place=f"--cluster {cluster}"
        )
    if cluster not in (None, "local"):
        return None if cluster == "none" else cluster
    # Judging a run takes as much memory again.
    fitting = int(available_memory_bytes() / (2 * max(each.memory_bytes for each in checked.needs)))
    at_once = max(1, min(len(os.sched_getaffinity(0)), run_count, fitting))
    work_s = sum(each.simulating_s for each in checked.needs) / len(checked.needs) * run_count
    repays = (
        at_once > 1
        and work_s > _WORTH_A_CLUSTER_S
        and all(engine.shares_machine for engine in checked.entries_by_engine())
    )
    return at_once if repays or cluster == "local" else None


class _Session:
    def __init__(self, request: Request, study: Study, results: Path) -> None:
        self._request, self._study, self._results = request, study, results
        self._judged: dict[str, JudgedRun] = {}
        # The report's libraries load while the first hosts start, and are out of the way before any time is taken.
        self._loading = threading.Thread(target=importlib.import_module, args=("testbed.cli.report",))
        self._loading.start()

    def run_in_turn(self, runs: Sequence[Run], checked: runner.Checked) -> None:
        def on_ready() -> None:
            self._loading.join()
            gc.freeze()  # Or a full collection would hold the broker up in mid-run.

        # The experiment file itself is read only once.
        files = progress.FilesAsBegun(checked.files - {self._study.path.absolute()} if len(runs) > 1 else ())
        for number, run in enumerate(runs, len(self._study.runs) - len(runs) + 1):
            files.require_unchanged()
            gc.unfreeze()
            gc.collect()  # Or the last run's broker would be frozen again with this one's.
            experiment = self._study.experiment(run)
            with following(f"run {run.name} ({number} of {len(self._study.runs)})", experiment) as on_events:
                runner.execute(self._study, run, experiment, self._results, on_ready, on_events)

    def run_side_by_side(self, runs: Sequence[Run], where: str | int, checked: runner.Checked) -> None:
        def on_waiting() -> None:
            print("The cluster has no workers yet; waiting for one.", file=sys.stderr)

        self._loading.join()
        from testbed.studies.bundle import StudyBundle
        from testbed.studies.cluster import run_on_cluster

        self._study.forget()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        bundle = StudyBundle.of(
            self._study, checked.files, with_data=any(engine.reads_datasets for engine in checked.entries_by_engine())
        )
        title = f"on {where}" if isinstance(where, str) else f"on {counted(where, 'core')}"
        with (
            showing(title, len(runs), "runs") as show,
            closing(run_on_cluster(where, self._study, bundle, runs, self._results, on_waiting)) as ending,
        ):
            for judged in ending:
                self._judged[judged.name] = judged
                show(len(self._judged), "", len(self._judged) == len(runs))

    def report(self) -> bool:
        self._loading.join()
        from testbed.cli.report import announce
        from testbed.results.comparison.comparison import Comparison
        from testbed.results.comparison.expectations import outcomes
        from testbed.results.judging import judge_all
        from testbed.results.publish import publish

        self._study.forget()  # A large experiment would otherwise be held beside its records.
        gc.unfreeze()
        gc.collect()
        runs = judge_all(self._results, with_tables=True, judged=self._judged)
        choice = ReportOptions(self._request.metric, self._request.baseline).or_saved_in(self._results)
        try:
            comparison = Comparison(
                runs, choice.metric, choice.baseline if len(runs) == len(self._study.runs) else None
            )
        except InputError as error:  # A policy's metrics are known only now, and a slip must not cost the report.
            announce(comparison := Comparison(runs), publish(comparison, self._results))
            error.problem += f" (`testbed report {shlex.quote(str(self._results))} --metric NAME` runs nothing again)"
            raise
        announce(comparison, publish(comparison, self._results))
        missed = any(outcome.status == "missed" for outcome in outcomes(comparison.runs))
        return all(run.succeeded for run in comparison.runs) and not missed
