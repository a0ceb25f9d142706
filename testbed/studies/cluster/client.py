"""The client's side of a cluster: it submits a study's runs to Dask, and saves each run as it comes back."""

import logging
import pickle
import secrets
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, as_completed

from testbed.formats.experiment.runs import Run
from testbed.formats.experiment.study import Study
from testbed.model.errors import Error, MachineError
from testbed.results.judged_run import JudgedRun
from testbed.studies.cluster import tasks
from testbed.studies.cluster.bundle import StudyBundle
from testbed.studies.cluster.choice import Cluster
from testbed.studies.cluster.outcome import RunOutcome

_CONNECT_TIMEOUT_S = 15
_RETRIES = 2
# A task's thread only waits for a process, so there is nothing to profile, and no memory to watch.
_LOCAL_CONFIG = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}


def run_on_cluster(
    cluster: Cluster,
    study: Study,
    bundle: StudyBundle,
    runs: Sequence[Run],
    results: Path,
    on_cluster_empty: Callable[[], None],
) -> Generator[JudgedRun]:
    """Carry out the runs on the cluster. As each run ends, save it under `results` and yield it."""
    study_id = secrets.token_hex(8)
    numbers = {run.name: number for number, run in enumerate(study.runs)}
    with _connect(cluster) as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        if not client.nthreads():
            on_cluster_empty()
        bundle_future = client.submit(tasks.hold, pickle.dumps(bundle), key=f"files-{study_id}")
        pending = as_completed(loop=client.loop)
        for run in runs:
            # Runs are taken in order, so that an interrupted study has whole repeats.
            options = {"key": f"run-{study_id}-{run.name}", "priority": -numbers[run.name], "retries": _RETRIES}
            pending.add(client.submit(tasks.carry_out, numbers[run.name], study_id, bundle_future, **options))
        try:
            for future in pending:
                yield _save_run(future, future.key.removeprefix(f"run-{study_id}-"), results)
        finally:
            with suppress(Exception):  # The cluster may be gone.
                client.cancel(list(pending.futures))
                client.run(tasks.finish, study_id, on_error="ignore")


def _save_run(future: Future[bytes], name: str, results: Path) -> JudgedRun:
    """Save and return the run that a finished task holds, or raise an Error that says why the run failed."""
    try:
        outcome: RunOutcome = pickle.loads(future.result())
    except KilledWorker:
        raise MachineError(f"run {name} was on several workers as they died, and may be what kills them") from None
    except ChildProcessError as error:
        raise MachineError(f"run {name} was tried {_RETRIES + 1} times: {error}") from None
    except (CancelledError, OSError):
        raise MachineError("the Dask scheduler was lost") from None
    except Exception as error:
        advice = "the scheduler and the workers need the same Python and Grid Testbed as this machine"
        raise MachineError(
            f"the cluster could not start run {name} ({type(error).__name__}: {error}); {advice}"
        ) from None
    future.release()
    outcome.save(results)
    if outcome.judged is None:
        raise Error(f"run {name}: {outcome.problem}")
    return outcome.judged


@contextmanager
def _connect(cluster: Cluster) -> Iterator[Client]:
    with ExitStack() as undo:
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        if cluster.scheduler is None:
            undo.enter_context(dask.config.set(_LOCAL_CONFIG))
            # The local cluster lives in this process, where no other user can send it work.
            local = LocalCluster(
                n_workers=1,
                threads_per_worker=cluster.cores,
                processes=False,
                memory_limit=None,
                dashboard_address=None,
                silence_logs=logging.CRITICAL,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            )
            yield undo.enter_context(Client(undo.enter_context(local), set_as_default=False))
            return
        scheduler = cluster.scheduler
        target = {"scheduler_file": scheduler} if Path(scheduler).is_file() else {"address": scheduler}
        try:
            client = Client(**target, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise MachineError(f"--cluster {scheduler}: no Dask scheduler answers there: {error}") from None
        yield undo.enter_context(client)
