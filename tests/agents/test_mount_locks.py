"""Locks under the mount hold across workers, end with their holder, and are never believed once they are lost."""

import errno
import fcntl
import mmap
import os
import random
import signal
import sqlite3
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.support import wait_until

pytestmark = pytest.mark.slow

FLOCK_STRUCT = struct.Struct("hhqqi4x")


def range_lock(file, command, kind, start=0, length=0):
    return FLOCK_STRUCT.unpack(fcntl.fcntl(file, command, FLOCK_STRUCT.pack(kind, os.SEEK_SET, start, length, 0)))


TAKE = {
    "flock": lambda file: fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB),
    "fcntl": lambda file: range_lock(file, fcntl.F_SETLK, fcntl.F_WRLCK),
    "ofd": lambda file: range_lock(file, fcntl.F_OFD_SETLK, fcntl.F_WRLCK),
}


def succeeds(action, *arguments):
    try:
        action(*arguments)
    except BlockingIOError:
        return False
    return True


def holder(lab, path, call="flock"):
    """Start a process that holds a lock on the file until it is killed."""
    program = (
        f"import fcntl, time; f = open({str(path)!r}, 'a'); fcntl.{call}(f, fcntl.LOCK_EX); print(); time.sleep(99)"
    )
    process = lab.spawn(sys.executable, "-uc", program)
    process.stdout.readline()
    return process


@pytest.mark.parametrize("kind", TAKE)
def test_a_lock_keeps_another_worker_out_until_its_file_is_closed(workers, kind):
    with open(workers.one / "f", "w") as ours, open(workers.two / "f", "w") as theirs:
        TAKE[kind](ours)
        assert not succeeds(TAKE[kind], theirs)
        ours.close()
        wait_until(lambda: succeeds(TAKE[kind], theirs), 10)


@pytest.mark.parametrize("kind", ["flock", "ofd"])
def test_a_lock_is_free_on_its_own_worker_as_soon_as_close_returns(workers, kind):
    for _ in range(200):
        with open(workers.one / "f", "w") as file:
            TAKE[kind](file)


@pytest.mark.parametrize("seed", range(3))
def test_any_locks_from_two_workers_are_given_and_refused_as_on_a_local_disk(workers, tmp_path, seed):
    def outcomes(folders):
        draw, seen = random.Random(seed), []
        with ExitStack() as stack:
            files = [stack.enter_context(open(folder / "f", "a+")) for folder in folders * 2]
            for _ in range(400):
                file, start, length = draw.choice(files), draw.randrange(30), draw.randrange(8)
                kind = draw.choice([fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK, fcntl.F_UNLCK])
                whole = draw.choice([fcntl.LOCK_SH, fcntl.LOCK_EX, fcntl.LOCK_UN, fcntl.LOCK_UN])
                seen.append(range_lock(file, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, length)[0] == fcntl.F_UNLCK)
                seen.append(succeeds(range_lock, file, fcntl.F_OFD_SETLK, kind, start, length))
                seen.append(succeeds(fcntl.flock, file, whole | fcntl.LOCK_NB))
        return seen

    assert outcomes([workers.one, workers.two]) == outcomes([tmp_path, tmp_path])


@pytest.mark.parametrize("call", ["flock", "lockf"])
def test_a_waiter_holds_nobody_up_heeds_signals_and_gets_the_lock_when_the_holder_dies(workers, lab, call):
    process = holder(lab, workers.one / "f", call)
    with open(workers.two / "f", "a") as file, ThreadPoolExecutor() as pool:
        lab.run("flock", "--timeout", "0.1", workers.two / "f", "true", succeeds=call != "flock")
        waiting = pool.submit(getattr(fcntl, call), file, fcntl.LOCK_EX)
        (workers.two / "other").write_text("not held up")
        time.sleep(0.1)
        assert not waiting.done()
        process.kill()
        waiting.result(10)


def test_of_two_processes_that_wait_for_each_other_one_is_told_of_the_deadlock(workers):
    def wait_then_close(file, start):
        with file:
            fcntl.lockf(file, fcntl.LOCK_EX, 1, start)

    with open(workers.one / "f", "a") as ours, open(workers.two / "f", "a") as theirs, ThreadPoolExecutor() as pool:
        fcntl.lockf(ours, fcntl.LOCK_EX, 1, 0)
        fcntl.lockf(theirs, fcntl.LOCK_EX, 1, 1)
        waits = [pool.submit(wait_then_close, ours, 1), pool.submit(wait_then_close, theirs, 0)]
        assert [error.errno for wait in waits if (error := wait.exception(10))] == [errno.EDEADLK]


def test_open_and_mapped_files_are_fresh_after_a_lock_and_written_out_before_its_release(workers):
    (workers.one / "mapped").write_bytes(bytes(10))
    with ExitStack() as stack:
        sides = []
        for folder in (workers.one, workers.two):
            lock, grown, mapped = (
                stack.enter_context(open(folder / name, mode, buffering=0))
                for name, mode in (("lock", "wb"), ("grown", "w+b"), ("mapped", "r+b"))
            )
            sides.append((lock, grown.fileno(), stack.enter_context(mmap.mmap(mapped.fileno(), 0))))
        for turn in range(20):
            lock, grown, mapping = sides[turn % 2]
            fcntl.flock(lock, fcntl.LOCK_EX)
            assert (os.fstat(grown).st_size, os.pread(grown, 99, 0), mapping[0]) == (turn, bytes([turn]) * turn, turn)
            os.pwrite(grown, bytes([turn + 1]) * (turn + 1), 0)
            mapping[0] = turn + 1
            fcntl.flock(lock, fcntl.LOCK_UN)


def test_a_lost_workers_lock_passes_on_and_the_old_holder_can_no_longer_write(lab):
    served = lab.serve("--timeout", "1 s")
    theirs = lab.mount(name="other") / served.host
    ours = lab.mount() / served.host
    lab.callback(lab.agent.send_signal, signal.SIGCONT)
    (ours / "data").write_text("before")
    with open(ours / "lock", "w") as lock, open(theirs / "lock", "w") as rival:
        TAKE["flock"](lock)
        time.sleep(1.5)
        assert not succeeds(TAKE["flock"], rival)  # A holder that is only idle keeps its lock.
        lab.agent.send_signal(signal.SIGSTOP)
        wait_until(lambda: succeeds(TAKE["flock"], rival), 10)
        lab.agent.send_signal(signal.SIGCONT)
        for unguarded in (lambda: (ours / "data").write_text("after"), (ours / "data").unlink):
            with pytest.raises(OSError, match="Input/output"):
                unguarded()
        assert (served.folder / "data").read_text() == "before"
        fcntl.flock(lock, fcntl.LOCK_UN)
        (ours / "data").write_text("with no lock believed in")


def test_a_restart_ends_a_lock_and_writes_made_under_it_are_not_sent_again(lab):
    served = lab.serve()
    remote = lab.mount() / served.host
    served.restart_when_killed()
    fd = os.open(remote / "f", os.O_RDWR | os.O_CREAT)
    fcntl.lockf(fd, fcntl.LOCK_EX)
    served.freeze()
    os.write(fd, b"in flight")
    served.kill()
    for call in (os.fsync, lambda fd: fcntl.lockf(fd, fcntl.LOCK_EX), os.close):
        with pytest.raises(OSError, match="Input/output"):
            call(fd)
    with open(remote / "f", "r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert file.read() == ""


INSERTER = """
import sqlite3, sys
path, who, reconnects = sys.argv[1], sys.argv[2], sys.argv[3] == "True"
database = None
for number in range(8):
    database = database or sqlite3.connect(path, timeout=60, isolation_level=None)
    database.execute("insert into rows values (?, ?, zeroblob(3000))", (who, number))
    if reconnects:
        database = database.close()
"""


@pytest.mark.parametrize("reconnects", [False, True], ids=["one connection", "a connection a row"])
@pytest.mark.parametrize("count", [1, 2], ids=["one worker", "two workers"])
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_keeps_every_row_of_several_processes(workers, journal, count, reconnects):
    with closing(sqlite3.connect(workers.one / "db", isolation_level=None)) as database:
        database.executescript(f"pragma journal_mode={journal}; create table rows (who, number, padding)")
    inserters = [
        subprocess.Popen([sys.executable, "-c", INSERTER, workers[who % count] / "db", str(who), str(reconnects)])
        for who in range(4)
    ]
    assert [inserter.wait() for inserter in inserters] == [0] * 4
    with closing(sqlite3.connect(workers.stored / "db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select count(*) from rows").fetchall() == [(32,)]
