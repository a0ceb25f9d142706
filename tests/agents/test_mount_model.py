"""The same calls, one after another or from many threads at once, give the same results on the mount and locally."""

import errno
import fcntl
import itertools
import os
import random
import stat
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

pytestmark = pytest.mark.slow

FILES = ["a", "é %41", "d/b", "d/e/c"]
files = st.sampled_from(FILES)
paths = st.sampled_from([*FILES, "d", "d/e", "f"])
offsets = st.sampled_from([0, 1, 4095, 4096, 70_000, 300_000])
sizes = st.sampled_from([1, 100, 4096, 140_000])
access = st.sampled_from([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR])
options = st.sampled_from([0, os.O_CREAT, os.O_CREAT, os.O_CREAT | os.O_TRUNC, os.O_CREAT | os.O_EXCL, os.O_APPEND])


def outcome(action, *arguments):
    try:
        return action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def tree(root):
    found = {}
    for path in root.rglob("*"):
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            content = None
        elif stat.S_ISLNK(status.st_mode):
            content = status.st_nlink, os.readlink(path)
        else:
            content = status.st_nlink, status.st_size, path.read_bytes()
        found[path.relative_to(root)] = (status.st_mode, content)
    return found


class Twins(RuleBasedStateMachine):
    """A local folder and a mounted one, to which every call is made in turn."""

    def __init__(self, local, mounted, stored):
        super().__init__()
        self.roots, self.stored, self.open = (local, mounted), stored, []
        self.bytes = itertools.cycle(range(1, 250))
        for root in self.roots:
            (root / "d").mkdir(parents=True)
            (root / "a").write_bytes(b"first")

    def both(self, action):
        expected, actual = (outcome(action, root) for root in self.roots)
        assert actual == expected

    def on_open(self, choice, action):
        expected, actual = (outcome(action, fd) for fd in self.open[choice % len(self.open)])
        assert actual == expected

    @rule(path=files, access=access, options=options, mode=st.sampled_from([0o644, 0o700]))
    def open_file(self, path, access, options, mode):
        if (self.roots[0] / path).is_dir():
            return
        fds = [outcome(os.open, root / path, access | options, mode) for root in self.roots]
        if all(isinstance(fd, int) for fd in fds):
            self.open.append(fds)
        else:
            assert fds[0] == fds[1]

    @precondition(lambda self: self.open)
    @rule(choice=st.integers(0, 9), offset=offsets, size=sizes)
    def write(self, choice, offset, size):
        data = bytes([next(self.bytes)]) * size
        self.on_open(choice, lambda fd: os.pwrite(fd, data, offset))

    @precondition(lambda self: self.open)
    @rule(choice=st.integers(0, 9), offset=offsets, size=sizes)
    def read(self, choice, offset, size):
        self.on_open(choice, lambda fd: os.pread(fd, size, offset))

    @precondition(lambda self: self.open)
    @rule(choice=st.integers(0, 9), length=offsets)
    def ftruncate(self, choice, length):
        self.on_open(choice, lambda fd: (os.ftruncate(fd, length), os.lseek(fd, 0, os.SEEK_END)))

    @precondition(lambda self: self.open)
    @rule(choice=st.integers(0, 9))
    def sync_and_close(self, choice):
        self.on_open(choice, lambda fd: (os.fsync(fd), os.close(fd)))
        del self.open[choice % len(self.open)]

    @precondition(lambda self: self.open)
    @rule(choice=st.integers(0, 9), mode=st.sampled_from([0o600, 0o755]), time_ns=st.integers(0, 2 * 10**18))
    def set_attributes_of_open_file(self, choice, mode, time_ns):
        def change_and_look(fd):
            os.fchmod(fd, mode)
            os.utime(fd, ns=(time_ns, time_ns))
            found = os.fstat(fd)
            return found.st_mode, found.st_mtime_ns, found.st_size, found.st_nlink

        self.on_open(choice, change_and_look)

    @precondition(lambda self: self.open)
    @rule(choice=st.integers(0, 9), access=access, options=st.sampled_from([0, os.O_APPEND, os.O_TRUNC]))
    def open_again_by_descriptor(self, choice, access, options):
        self.open.append([os.open(f"/dev/fd/{fd}", access | options) for fd in self.open[choice % len(self.open)]])

    @rule(path=paths, length=offsets)
    def truncate(self, path, length):
        self.both(lambda root: os.truncate(root / path, length))

    @rule(path=paths, call=st.sampled_from([os.mkdir, os.rmdir, os.unlink]))
    def change_name(self, path, call):
        self.both(lambda root: call(root / path))

    @rule(old=paths, new=paths)
    def rename(self, old, new):
        self.both(lambda root: os.rename(root / old, root / new))

    @rule(old=files, new=files)
    def link(self, old, new):
        self.both(lambda root: os.link(root / old, root / new, follow_symlinks=False))

    @rule(path=paths, leads_to=st.sampled_from(["a", "b", "no where", "e/c"]))
    def symlink(self, path, leads_to):
        self.both(lambda root: os.symlink(leads_to, root / path))

    @rule(path=paths, mode=st.sampled_from([0o700, 0o755]), time_ns=st.integers(0, 2 * 10**18))
    def set_attributes(self, path, mode, time_ns):
        self.both(
            lambda root: (
                os.chmod(root / path, mode),
                os.utime(root / path, ns=(time_ns, time_ns)),
                (root / path).stat().st_mtime_ns,
            )
        )

    @rule()
    def compare_contents(self):
        assert tree(self.roots[1]) == tree(self.roots[0])

    @invariant()
    def names_agree(self):
        self.both(lambda root: sorted(os.listdir(root)))

    def close_all(self):
        while self.open:
            for fd in self.open.pop():
                os.close(fd)

    def teardown(self):
        self.close_all()
        assert tree(self.stored) == tree(self.roots[1]) == tree(self.roots[0])


def test_the_mount_behaves_as_a_local_directory(workers, tmp_path):
    serial = itertools.count()

    def twins():
        name = str(next(serial))
        return Twins(tmp_path / name, workers.one / name, workers.stored / name)

    run_state_machine_as_test(
        twins, settings=settings(max_examples=int(os.environ.get("TESTBED_EXAMPLES", 100)), stateful_step_count=40)
    )


ACTORS, STEPS, STRIPE_BYTES, COUNTERS = 4, 120, 5000, 3


class Actor:
    """A thread's seeded calls on files that every actor uses at the same time.

    An actor looks only at what no order of the others' calls can change, such as its own stripes of a file, or
    whether a file that is being replaced is whole. So what it sees depends on its seed alone.
    """

    def __init__(self, root, number, seed, moves_folder):
        self.root, self.number, self.random = root, number, random.Random(f"{seed}/{number}")
        self.moves_folder = moves_folder
        self.folder = os.open(root / "folder", os.O_RDONLY)
        self.striped = os.open(root / "striped", os.O_RDWR)
        self.counters = os.open(root / "counters", os.O_RDWR)
        self.log = os.open(root / "log", os.O_WRONLY | os.O_APPEND)
        self.own = os.open(f"{number}-0", os.O_RDWR | os.O_CREAT, dir_fd=self.folder)
        self.written_to = 0

    def run(self):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        try:
            return [(step.__name__, outcome(step)) for step in self.random.choices(steps, k=STEPS)]
        finally:
            for fd in (self.folder, self.striped, self.counters, self.log, self.own):
                os.close(fd)

    def own_name(self):
        return f"{self.number}-{self.random.randrange(3)}"

    def own_stripe(self):
        return (self.random.randrange(30) * ACTORS + self.number) * STRIPE_BYTES

    def step_write_stripe(self):
        offset, data = self.own_stripe(), self.random.randbytes(self.random.randint(1, STRIPE_BYTES))
        os.pwrite(self.striped, data, offset)
        self.written_to = max(self.written_to, offset + len(data))
        return os.fstat(self.striped).st_size >= self.written_to, os.pread(self.striped, len(data), offset) == data

    def step_read_stripe_through_another_name(self):
        with open(self.root / self.random.choice(["striped", "striped-link"]), "rb", buffering=0) as file:
            return os.pread(file.fileno(), STRIPE_BYTES, self.own_stripe()).rstrip(b"\0")

    def step_append(self):
        return os.write(self.log, b"%d %s\n" % (self.number, b"x" * self.random.choice([10, 3000, 70_000])))

    def step_publish(self):
        size = self.random.randint(1, 200)
        (self.root / f"draft{self.number}").write_bytes(bytes([size]) * size * 500)
        (self.root / f"draft{self.number}").replace(self.root / "published")

    def step_read_published(self):
        (self.root / "published").stat()
        data = (self.root / "published").read_bytes()
        return data == data[:1] * data[0] * 500

    def step_count_under_range_lock(self):
        offset = 8 * self.random.randrange(COUNTERS)
        fcntl.fcntl(self.counters, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, offset, 8, 0))
        count = int.from_bytes(os.pread(self.counters, 8, offset))
        os.pwrite(self.counters, (count + 1).to_bytes(8), offset)
        fcntl.fcntl(self.counters, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_UNLCK, 0, offset, 8, 0))

    def step_grow_under_lock_file(self):
        with open(self.root / "lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            size = (self.root / "tally").stat().st_size
            (self.root / "tally").write_bytes(b"+" * (size + 1))

    def step_open_own(self):
        flags = os.O_RDWR | self.random.choice([0, os.O_CREAT, os.O_CREAT | os.O_TRUNC, os.O_CREAT | os.O_EXCL])
        before, self.own = self.own, os.open(self.own_name(), flags, 0o644, dir_fd=self.folder)
        os.close(before)

    def step_change_own(self):
        os.ftruncate(self.own, self.random.randrange(9000))
        os.pwrite(self.own, self.random.randbytes(100), self.random.randrange(9000))
        found = os.fstat(self.own)
        with open(f"/dev/fd/{self.own}", "rb") as again:
            return found.st_size, found.st_nlink, again.read()

    def step_rename_or_link_own(self):
        call = self.random.choice([os.rename, os.link])
        call(self.own_name(), self.own_name(), src_dir_fd=self.folder, dst_dir_fd=self.folder)

    def step_unlink_own(self):
        os.unlink(self.own_name(), dir_fd=self.folder)

    def step_list_own(self):
        names = sorted(name for name in os.listdir(self.folder) if name.startswith(f"{self.number}-"))
        return [(name, os.stat(name, dir_fd=self.folder).st_size) for name in names]

    def step_move_the_folder_and_back(self):
        if self.moves_folder:
            (self.root / "folder").rename(self.root / "moved")
            (self.root / "moved").rename(self.root / "folder")


def act_together(roots, stored, seed):
    """Return what each actor saw, and the files that they left in `stored`."""
    (roots[0] / "folder").mkdir(parents=True)
    for name in ("striped", "log", "tally"):
        (roots[0] / name).touch()
    (roots[0] / "striped-link").hardlink_to(roots[0] / "striped")
    (roots[0] / "counters").write_bytes(bytes(8 * COUNTERS))
    (roots[0] / "published").write_bytes(bytes([1]) * 500)
    # A worker cannot follow a folder that another worker moves.
    actors = [
        Actor(roots[number % len(roots)], number, seed, moves_folder=number == 0 and len(roots) == 1)
        for number in range(ACTORS)
    ]
    with ThreadPoolExecutor(ACTORS) as pool:
        seen = list(pool.map(Actor.run, actors))
    records = sorted((stored / "log").read_bytes().splitlines(), key=lambda record: record[:1])
    for name in ("log", "published"):  # These depend on the order of the actors.
        (stored / name).unlink()
    return seen, records, tree(stored)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TESTBED_SEEDS", 3))))
@pytest.mark.parametrize("count", [1, 2], ids=["one worker", "two workers"])
def test_concurrent_calls_give_what_they_give_in_a_local_directory(workers, tmp_path, count, seed):
    expected_seen, *expected_files = act_together([tmp_path] * count, tmp_path, seed)
    seen, *files = act_together([workers.one, workers.two][:count], workers.stored, seed)
    for actual, expected in zip(itertools.chain(*seen), itertools.chain(*expected_seen), strict=True):
        assert actual == expected
    assert files == expected_files
