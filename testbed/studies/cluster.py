"""Runs a study's runs side by side on Dask distributed."""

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
from testbed.studies import tasks
from testbed.studies.bundle import StudyBundle
from testbed.studies.outcome import Outcome

_CONNECT_LIMIT_S = 15
_RETRIES = 2
# A task's thread only waits for a process, so there is nothing to profile, and no memory to watch.
_QUIET = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}


def run_on_cluster(
    where: str | int,
    study: Study,
    bundle: StudyBundle,
    runs: Sequence[Run],
    results: Path,
    on_waiting: Callable[[], None],
) -> Generator[JudgedRun]:
    """`where` is a scheduler's address or file, or how many to run at once here. Each is saved as it ends."""
    token, numbers = secrets.token_hex(8), {run.name: number for number, run in enumerate(study.runs)}
    with _client(where) as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        if not client.nthreads():
            on_waiting()
        held = client.submit(tasks.hold, pickle.dumps(bundle), key=f"files-{token}")
        pending = as_completed(loop=client.loop)
        for run in runs:
            # In order, so that an interrupted study has whole repeats.
            options = {"key": f"run-{token}-{run.name}", "priority": -numbers[run.name], "retries": _RETRIES}
            pending.add(client.submit(tasks.carry_out, numbers[run.name], token, held, **options))
        try:
            for future in pending:
                yield _saved(future, future.key.split("-", 2)[2], results)
        finally:
            with suppress(Exception):  # The cluster may be gone.
                client.cancel(list(pending.futures))
                client.run(tasks.finish, token, on_error="ignore")


def _saved(future: Future[bytes], name: str, results: Path) -> JudgedRun:
    try:
        outcome: Outcome = pickle.loads(future.result())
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
def _client(where: str | int) -> Iterator[Client]:
    with ExitStack() as undo:
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        if isinstance(where, int):
            undo.enter_context(dask.config.set(_QUIET))
            # In this process, where no other user can send it work.
            local = LocalCluster(
                n_workers=1,
                threads_per_worker=where,
                processes=False,
                memory_limit=None,
                dashboard_address=None,
                silence_logs=logging.CRITICAL,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            )
            yield undo.enter_context(Client(undo.enter_context(local), set_as_default=False))
            return
        target = {"scheduler_file": where} if Path(where).is_file() else {"address": where}
        try:
            client = Client(**target, timeout=_CONNECT_LIMIT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise MachineError(f"--cluster {where}: no Dask scheduler answers there: {error}") from None
        yield undo.enter_context(client)
