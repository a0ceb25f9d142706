"""Any sequence of calls has the same results on the mount as in a local directory."""

import errno
import itertools
import os
import stat

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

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
        content = os.readlink(path) if path.is_symlink() else path.is_file() and (status.st_size, path.read_bytes())
        found[path.relative_to(root)] = (status.st_mode, stat.S_ISDIR(status.st_mode) or status.st_nlink, content)
    return found


class Twins(RuleBasedStateMachine):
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
        self.close_if_aliased(path)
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

    @rule(path=paths, length=offsets)
    def truncate(self, path, length):
        self.close_if_aliased(path)
        self.both(lambda root: os.truncate(root / path, length))

    @rule(path=paths, call=st.sampled_from([os.mkdir, os.rmdir, os.unlink]))
    def change_name(self, path, call):
        self.both(lambda root: call(root / path))

    @rule(old=paths, new=paths)
    def rename(self, old, new):
        self.close_if_aliased(old)
        self.both(lambda root: os.rename(root / old, root / new))

    @rule(old=files, new=files)
    def link(self, old, new):
        self.close_all()
        self.both(lambda root: os.link(root / old, root / new, follow_symlinks=False))

    @rule(path=paths, leads_to=st.sampled_from(["a", "b", "no where", "e/c"]))
    def symlink(self, path, leads_to):
        self.both(lambda root: os.symlink(leads_to, root / path))

    @rule(path=paths, mode=st.sampled_from([0o700, 0o755]), time=st.integers(0, 2 * 10**9))
    def set_attributes(self, path, mode, time):
        self.both(
            lambda root: (
                os.chmod(root / path, mode),
                os.utime(root / path, (time, time)),
                (root / path).stat().st_mtime,
            )
        )

    @rule()
    def compare_contents(self):
        assert tree(self.roots[1]) == tree(self.roots[0])

    @invariant()
    def names_agree(self):
        self.both(lambda root: sorted(os.listdir(root)))

    def close_if_aliased(self, path):
        """Two names of one file are consistent only from close to open, as two clients are."""
        if (self.roots[0] / path).is_file() and (self.roots[0] / path).stat().st_nlink > 1:
            self.close_all()

    def close_all(self):
        while self.open:
            for fd in self.open.pop():
                os.close(fd)

    def teardown(self):
        self.close_all()
        assert tree(self.stored) == tree(self.roots[1]) == tree(self.roots[0])


def test_the_mount_behaves_as_a_local_directory(lab):
    served = lab.serve()
    remote, serial = lab.mount() / served.host, itertools.count()

    def twins():
        name = str(next(serial))
        return Twins(lab.folder / "local" / name, remote / name, served.folder / name)

    run_state_machine_as_test(
        twins, settings=settings(max_examples=int(os.environ.get("TESTBED_EXAMPLES", 100)), stateful_step_count=40)
    )
