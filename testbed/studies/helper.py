"""The process in which a Dask worker's thread carries out one study's runs. It ends when its lifeline does."""

import fcntl
import gc
import io
import os
import pickle
import shutil
import signal
import sys
import tarfile
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

import cloudpickle

from agents.system.threads import in_background
from testbed.engines.registry import engine_named
from testbed.formats.experiment.study import Study
from testbed.formats.saved_runs.run_files import RUNS
from testbed.model.errors import Error
from testbed.results.judging import judge_saved
from testbed.studies import runner
from testbed.studies.outcome import Outcome
from testbed.studies.room import require_room

# Its study's client may have gone without a word.
_IDLE_LIMIT_S = 120.0
# Not under TMPDIR, which batch systems give each job for itself.
_LOCK = "/tmp/grid-testbed.lock"


def main(line: Connection, lifeline: Connection) -> None:
    def await_the_end() -> None:
        wait([lifeline])
        os.kill(os.getpid(), signal.SIGINT)

    gc.set_threshold(20_000)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    in_background(await_the_end)
    with suppress(KeyboardInterrupt, EOFError, ConnectionError), tempfile.TemporaryDirectory(prefix="testbed-") as own:
        bundle, root, study = pickle.loads(line.recv_bytes()), Path(own, "root"), None
        while line.poll(_IDLE_LIMIT_S):
            number, results = line.recv(), Path(own, "results")
            (results / RUNS).mkdir(parents=True)
            outcome = Outcome()
            try:
                study = study or bundle.open(root)
                _carry_out(study, number, results, outcome)
            except Error as error:
                outcome.problem = str(error).replace(str(root), "")
            except Exception:
                outcome.problem = traceback.format_exc()
            outcome.archive = _packed(results)
            line.send_bytes(cloudpickle.dumps(outcome))
            shutil.rmtree(results)


def _carry_out(study: Study, number: int, results: Path, outcome: Outcome) -> None:
    run = study.runs[number]
    experiment = study.experiment(run)
    engine = engine_named(experiment.entry.engine)
    with _sharing_the_machine(alone=not engine.shares_machine):
        engine.require_machine([experiment.entry])
        if not engine.shares_machine:  # Beside other runs, what is free at this moment says little.
            require_room([engine.needs(experiment)], results, here=True)
        runner.execute(study, run, experiment, results)
        outcome.judged = judge_saved(results / RUNS / run.name, number, with_tables=True)


@contextmanager
def _sharing_the_machine(*, alone: bool) -> Iterator[None]:
    """An emulation has it to itself, among all the workers and users on it."""
    with suppress(OSError):  # Somebody has made it.
        os.close(os.open(_LOCK, os.O_CREAT | os.O_EXCL))
        os.chmod(_LOCK, 0o444)
    with open(_LOCK) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


def _packed(results: Path) -> bytes:
    def unowned(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for folder in (results / RUNS).iterdir():
            archive.add(folder, folder.name, filter=unowned)
    return packed.getvalue()


main(Connection(int(sys.argv[1])), Connection(int(sys.argv[2])))
