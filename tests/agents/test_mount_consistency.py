"""The mount keeps what it acknowledges: own writes, renames, removed files and times, on one worker and on two."""

import errno
import fcntl
import mmap
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@contextmanager
def repeated_meanwhile(*actions):
    """Repeat each action in a thread of its own until the block ends. A failure of one is raised then."""
    running = True

    def repeat(action):
        while running:
            action()

    with ThreadPoolExecutor(len(actions)) as pool:
        threads = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            running = False
    for thread in threads:
        thread.result()


def shell(script, folder):
    return subprocess.run(["bash", "-ec", script], cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_a_process_reads_its_own_writes_while_others_open_and_stat_the_file(workers):
    path = workers.one / "f"
    with open(path, "w+b", buffering=0) as file, repeated_meanwhile(lambda: path.open().close(), path.stat):
        for number in range(250):
            record = bytes([number]) * 70
            file.write(record)
            assert os.fstat(file.fileno()).st_size == path.stat().st_size == file.tell()
            assert os.pread(file.fileno(), 70, 70 * number) == record
    assert path.stat().st_size == (workers.stored / "f").stat().st_size == 250 * 70


def test_readers_on_any_worker_find_a_whole_file_while_it_is_replaced(workers):
    def publish(number):
        (workers.one / "draft").write_bytes(bytes([number]) * (1000 + 900 * number))
        (workers.one / "draft").replace(workers.one / "state")

    def read(folder):
        (folder / "state").stat()
        with open(folder / "state", "rb") as file:
            data = file.read()
            assert data == data[:1] * (1000 + 900 * data[0])
            assert os.fstat(file.fileno()).st_size == len(data)

    publish(0)
    with repeated_meanwhile(*[lambda: read(workers.one), lambda: read(workers.two)] * 2):
        for number in range(1, 100):
            publish(number)
    assert (workers.two / "state").read_bytes()[0] == 99
    assert os.listdir(workers.stored) == ["state"]


def test_an_open_that_may_create_succeeds_while_others_keep_removing_the_file(workers):
    def create_and_remove(folder):
        (folder / "marker").open("a").close()
        with suppress(FileNotFoundError):
            (folder / "marker").unlink()

    with repeated_meanwhile(*[lambda: create_and_remove(workers.one), lambda: create_and_remove(workers.two)] * 2):
        for _ in range(50):
            create_and_remove(workers.one)
    assert os.listdir(workers.stored) == []


def test_a_rename_that_fails_leaves_its_open_target(workers, lab):
    elsewhere = workers.one.parent.parent / lab.serve().host
    (elsewhere / "other").write_text("other")
    (workers.one / "kept").write_text("result")
    (workers.one / "gone").touch()
    (workers.stored / "gone").unlink()
    with open(workers.one / "kept"):
        for source, code in ((elsewhere / "other", errno.EXDEV), (workers.one / "gone", errno.ENOENT)):
            with pytest.raises(OSError) as refusal:
                source.replace(workers.one / "kept")
            assert refusal.value.errno == code
            assert (workers.one / "kept").read_text() == (workers.stored / "kept").read_text() == "result"


@pytest.mark.parametrize("fate", ["unlinked", "replaced"])
@pytest.mark.parametrize("by", ["one", "two"])
def test_calls_on_an_open_file_that_has_lost_its_name_reach_that_file(workers, by, fate):
    (workers.one / "d").mkdir()
    folder = getattr(workers, by) / "d"
    with open(workers.one / "d/f", "wb", buffering=0) as file:
        fd, by_descriptor = file.fileno(), Path(f"/dev/fd/{file.fileno()}")
        file.write(b"old")
        if fate == "replaced":
            (folder / "new").write_text("successor")
            (folder / "new").replace(folder / "f")
            successor = (workers.stored / "d/f").stat()
        else:
            (folder / "f").unlink()
            folder.rmdir()
        os.fchmod(fd, 0o640)
        os.utime(fd, ns=(1, 2))
        found = os.fstat(fd)
        assert (found.st_mode & 0o777, found.st_mtime_ns, found.st_size, found.st_nlink) == (0o640, 2, 3, 0)
        assert os.fstatvfs(fd).f_blocks
        assert by_descriptor.read_text() == "old"
        by_descriptor.write_text("ne")
        os.ftruncate(fd, 1)
        fcntl.flock(fd, fcntl.LOCK_EX)
        assert by_descriptor.read_text() == "n"
        if fate == "replaced":
            assert (workers.stored / "d/f").stat() == successor
            assert (workers.one / "d/f").read_text() == "successor"


def test_a_long_here_string_passes_through_a_removed_file(workers):
    assert shell('TMPDIR=$PWD; wc -l /dev/stdin <<< "$(seq 30000)"', workers.one).split()[0] == "30000"


def test_times_keep_their_nanoseconds_and_a_write_has_one_time_everywhere(workers):
    (workers.one / "set").touch()
    os.utime(workers.one / "set", ns=(-1_500_000_000, 1_700_000_000_123_456_789))
    found = (workers.two / "set").stat()
    assert (found.st_atime_ns, found.st_mtime_ns) == (-1_500_000_000, 1_700_000_000_123_456_789)
    times = []
    for name in "abc":
        (workers.one / name).write_text(name)
        [mtime_ns] = {(folder / name).stat().st_mtime_ns for folder in workers}
        times.append(mtime_ns)
        time.sleep(0.02)
    assert times[0] < times[1] < times[2]


def test_make_rebuilds_after_each_quick_edit_and_only_then(workers, lab):
    lab.run("make", "--version")
    (workers.one / "Makefile").write_text("built: source\n\t@cp source built; cat built\n")
    printed = shell("for n in 1 2 3 4; do echo $n > source; make -s; make -s; sleep 0.02; done", workers.one)
    assert printed.split() == ["1", "2", "3", "4"]


def test_an_appender_reads_its_own_record_after_another_workers(workers):
    with open(workers.one / "log", "a+b", buffering=0) as ours, open(workers.two / "log", "ab", buffering=0) as theirs:
        theirs.write(b"theirs ")
        os.fsync(theirs.fileno())
        ours.write(b"ours")
        assert os.pread(ours.fileno(), 100, 0) == b"theirs ours"


def test_a_write_obeys_the_append_flag_of_the_moment_and_a_mapping_ignores_it(workers):
    with open(workers.one / "f", "a+b", buffering=0) as file:
        file.write(b"abcd")
        fcntl.fcntl(file, fcntl.F_SETFL, 0)
        os.pwrite(file.fileno(), b"B", 1)
    with open(workers.one / "f", "r+b", buffering=0) as file, mmap.mmap(file.fileno(), 0) as mapped:
        fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
        mapped[:1] = b"A"
        mapped.flush()
        os.pwrite(file.fileno(), b"e", 0)
    assert (workers.stored / "f").read_bytes() == b"ABcde"


def test_a_folder_whose_number_is_reused_does_not_become_the_new_folder(workers):
    (workers.one / "old").mkdir()
    inside = os.open(workers.one / "old", os.O_RDONLY)
    (workers.two / "old").rmdir()
    (workers.two / "new").mkdir()
    (workers.one / "new").stat()
    with pytest.raises(FileNotFoundError):
        os.mkdir("stray", dir_fd=inside)
    os.close(inside)


def test_a_long_listing_has_every_name_whatever_its_bytes(workers):
    names = {os.fsdecode(b"\xff%d" % number) + "n" * (number % 200) for number in range(1500)}
    for name in names:
        (workers.stored / name).touch()
    assert sorted(os.listdir(workers.one)) == sorted(names)
