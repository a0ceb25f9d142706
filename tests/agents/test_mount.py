"""`testbed mount` over `testbed serve`: real programs, two clients, and servers that fail."""

import errno
import mmap
import os
import random
import shlex
import signal
import subprocess
import tempfile
import time

import pytest

from tests.nobody import AS_NOBODY, in_open_view
from tests.support import COMMAND, REPOSITORY, cli, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def served(lab):
    return lab.serve()


@pytest.fixture
def remote(lab, served):
    return lab.mount() / served.host


def test_git_tar_rsync_sqlite_and_a_compiler_work(lab, served, remote):
    (lab.folder / "tree").mkdir()
    script = f"""
        cp -r {REPOSITORY}/agents tree/ && cd tree && ln -s agents/launch.py link && ln agents/__init__.py hard
        echo 'int main(void) {{ return 42; }}' > 'é 100%.c' && chmod 444 agents/launch.py
        git init -q . && git add . && git -c user.name=t -c user.email=t@localhost commit -qm test && cd ..
        git clone -q tree {remote}/clone && (cd {remote}/clone && git fsck && git gc -q && test -z "$(git status -s)")
        tar cf tree.tar tree && tar xf tree.tar -C {remote} && diff -r --no-dereference tree {served.folder}/tree
        rsync -aH tree/ {remote}/synced/ && test -z "$(rsync -aHi --modify-window=-1 tree/ {remote}/synced/)"
        cd {remote} && gcc -o program tree/*.c && {{ ./program || test $? = 42; }}
        for mode in delete wal; do
          sqlite3 $mode.db "pragma journal_mode=$mode" \\
            "create table t as select value n from generate_series(1, 20000)"
          sqlite3 $mode.db 'delete from t where n > 100; vacuum'
          test "$(sqlite3 $mode.db 'pragma integrity_check; select sum(n) from t' | xargs)" = 'ok 5050'
        done
        rm -r {remote}/*
    """
    for program in ("rsync", "sqlite3", "gcc"):
        lab.run(program, "--version")
    lab.run("bash", "-ex", "-c", script.replace(" && ", "; "))
    assert os.listdir(served.folder) == []


def test_mappings_times_and_removed_open_files(served, remote):
    with open(remote / "f", "w+b") as file:
        file.truncate(10_000)
        with mmap.mmap(file.fileno(), 0) as mapped:
            mapped[5000:5005] = b"hello"
            mapped.flush()
    assert (served.folder / "f").read_bytes()[5000:5005] == b"hello"
    os.utime(remote / "f", (100, 200))
    subprocess.run(["touch", "-m", "-d", "@300", remote / "f"], check=True)
    assert (remote / "f").stat()[7:9] == (100, 300)
    (remote / "d").mkdir()
    with tempfile.TemporaryFile(dir=remote / "d", buffering=0) as scratch:
        scratch.write(b"still here")
        assert (os.fstat(scratch.fileno()).st_size, os.listdir(served.folder / "d")) == (10, [])
        (remote / "d").rmdir()
        scratch.write(b"!")
        assert os.pread(scratch.fileno(), 11, 0) == b"still here!"


def test_what_one_client_closed_another_sees_at_its_next_open(lab, served, remote):
    other = lab.mount(name="other") / served.host
    for text in ("first", "a longer one", "FIRST", ""):
        (remote / "f").write_text(text)
        assert (other / "f").read_text() == text
    (remote / "f").unlink()
    (other / "f").write_text("made anew")
    assert (remote / "f").read_text() == "made anew"


def test_a_write_over_quota_fails_at_fsync_and_close_and_so_does_cp(lab):
    remote = lab.mount() / lab.serve("--quota", "100 kB").host
    fd = os.open(remote / "f", os.O_WRONLY | os.O_CREAT)
    os.write(fd, bytes(110_000))
    for finish in (os.fsync, os.close):
        with pytest.raises(OSError, match="No space"):
            finish(fd)
    (lab.folder / "big").write_bytes(b"x" * 3_000_000)
    assert "No space" in lab.run("cp", "big", remote / "g", succeeds=False)


def test_reads_and_writes_go_on_across_a_restart_and_fsync_survives_sigkill(served, remote):
    content = random.Random(4).randbytes(60_000_000)
    (served.folder / "big").write_bytes(content)
    served.restart_when_killed()
    with open(remote / "big", "rb", buffering=0) as reading, open(remote / "log", "wb", buffering=0) as writing:
        start = reading.read(100_000)
        writing.write(b"synced")
        os.fsync(writing.fileno())
        (remote / "log").rename(remote / "moved")
        served.freeze()
        writing.write(b", then in flight")
        served.kill()
        assert (served.folder / "moved").read_bytes() == b"synced"
        assert start + reading.read() == content
    assert (served.folder / "moved").read_bytes() == b"synced, then in flight"


def test_a_file_replaced_during_a_restart_is_stale_and_never_spliced(served, remote):
    (served.folder / "f").write_bytes(bytes(60_000_000))
    with open(remote / "f", "rb", buffering=0) as file:
        file.read(10)
        served.kill()
        (served.folder / "new").write_bytes(b"x" * 60_000_000)
        (served.folder / "new").rename(served.folder / "f")
        served.start()
        with pytest.raises(OSError) as raised:
            file.read()
    assert raised.value.errno in (errno.ESTALE, errno.EIO)


@pytest.mark.parametrize("fate", ["kill", "freeze"])
def test_a_dead_server_gives_an_io_error_in_time_and_stalls_no_other(lab, served, fate):
    alive, point = lab.serve(name="alive"), lab.mount("--timeout", "3 s")
    for server in (served, alive):
        (point / server.host / "f").write_text("here")
    lab.callback(served.kill)
    getattr(served, fate)()
    began = time.monotonic()
    reader = subprocess.Popen(["cat", point / served.host / "f"], stderr=subprocess.PIPE, text=True)
    time.sleep(0.5)
    assert (point / alive.host / "f").read_text() == "here"
    assert reader.poll() is None
    assert "Input/output error" in reader.communicate(timeout=30)[1]
    assert time.monotonic() - began < 5.9


@pytest.mark.parametrize("way", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda way: way.name)
def test_unmounting_works_with_a_call_stuck_on_a_frozen_server(lab, served, way):
    point = lab.mount("--timeout", "200 s")
    (point / served.host / "f").write_text("here")
    lab.callback(served.kill)
    served.freeze()
    stuck = subprocess.Popen(["cat", point / served.host / "f"], stderr=subprocess.DEVNULL)
    time.sleep(0.5)
    lab.agent.send_signal(way)
    assert lab.agent.wait(30) in (0, -signal.SIGKILL)
    assert stuck.wait(30) == 1
    wait_until(lambda: str(point) not in open("/proc/mounts").read())  # noqa: SIM115


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")
def test_an_ordinary_user_mounts_with_the_help_of_fusermount(lab):
    served, home = lab.serve("--allow", "address:127.0.0.1=write"), lab.folder / "home"
    home.mkdir()
    home.chmod(0o777)
    use = f"read -r _; echo hello > mnt/{served.host}/f; fusermount -u mnt"
    script = f"mkdir mnt; {shlex.join(COMMAND)} mount mnt --auth address | ({use})"
    lab.run(*in_open_view([*AS_NOBODY, "sh", "-ec", script], home))
    assert (served.folder / "f").read_text() == "hello\n"


def test_fusermount_ends_the_agent_and_no_server_is_an_error_at_once(lab):
    point = lab.mount("--timeout", "200 s")
    assert "Input/output error" in lab.run("ls", point / "127.0.0.1:1", succeeds=False)
    assert not (point / "no:such:host").exists()
    lab.run("fusermount", "-u", point)
    assert lab.agent.wait(30) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "absent"], "not a folder"),
        (["serve", ".", "--quota", "100"], '--quota 100: "100" has no unit'),
        (["serve", ".", "--allow", "bob=rl"], "expected SUBJECT=RIGHTS"),
        (["serve", ".", "--allow", "unix:bob=readonly"], "rights are letters"),
        (["serve", ".", "--listen", "127.0.0.1:http"], "is not HOST or HOST:PORT"),
        (["mount", "absent"], "not an empty folder"),
        (["mount", ".", "--auth", "kerberos"], "choose from"),
    ],
)
def test_bad_flags_are_refused(tmp_path, arguments, message):
    assert message in cli(*arguments, cwd=tmp_path, status=2).stderr
