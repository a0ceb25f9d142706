import errno
import ipaddress
import os
import shutil
import socket
import subprocess

import pytest

from agents.chirp.client import Connection

CREATE = os.O_RDWR | os.O_CREAT


def refusal(action):
    with pytest.raises(OSError) as raised:
        action()
    return raised.value.errno


def test_the_bytes_on_the_wire_are_chirps(server):
    with socket.create_connection(server.server_address, 10) as raw, raw.makefile("rb") as replies:
        raw.sendall(b"unix\naddress\nopen /data/he%6Clo r 0\npread 0 3 1\n\nnonsense\nstat\nclose 7\ngetfile /x\n")
        raw.shutdown(socket.SHUT_WR)
        lines = replies.read().split(b"\n")
    assert lines[:7] == [b"no", b"yes", b"yes", b"yes", b"address", b"127.0.0.1", b"0"]
    assert (len(lines[7].split()), lines[7].split()[7]) == (13, b"5")
    assert lines[8:] == [b"3", b"ell-8", b"-8", b"-12", b"-3", b""]


def test_the_real_chirp_client_puts_lists_and_gets(server, tmp_path):
    if not shutil.which("chirp"):
        pytest.skip("the chirp client is not installed (Debian's coop-computing-tools)")
    (tmp_path / "sent").write_bytes(os.urandom(300_000))

    def chirp(*words):
        command = ["chirp", "-t", "5", "-a", "address", "{}:{}".format(*server.server_address), *words]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"CATALOG_HOST": "127.0.0.1"}, text=True)

    chirp("put", "sent", "/kept")
    assert {"kept", "data"} <= set(chirp("ls", "/").split())
    chirp("get", "/kept", "back")
    assert (tmp_path / "back").read_bytes() == (tmp_path / "sent").read_bytes()


def test_odd_names_come_through_whole(connection):
    names = ["two words", "100%41", "é", os.fsdecode(b"\xff"), "tab\there"]
    for name in names:
        connection.open(f"/{name}", CREATE, 0o644)
    assert set(connection.getlongdir("/")) == {".", "..", "data", *names}
    assert refusal(lambda: connection.open("/line\nbreak", CREATE, 0o644)) == errno.EINVAL


def test_a_users_folder_cannot_be_changed(connection, tmp_path):
    connection.call("symlink", str(tmp_path / "data/hello"), "/door")
    attempts = [
        lambda: connection.open("/data/hello", os.O_RDONLY | os.O_TRUNC, 0),
        lambda: connection.open("/data/new", CREATE, 0o644),
        lambda: connection.open("/door", os.O_WRONLY, 0),
        lambda: connection.call("unlink", "/data/hello"),
        lambda: connection.call("rename", "/data/hello", "/mine"),
        lambda: connection.call("rename", "/data", "/mine"),
        lambda: connection.call("link", "/data/hello", "/mine"),
        lambda: connection.call("chmod", "/data/hello", 0),
    ]
    assert {refusal(attempt) for attempt in attempts} == {errno.EACCES}
    assert (tmp_path / "data/hello").read_text() == "hello"


def test_no_path_leaves_the_store_and_hidden_files_are_absent(connection, tmp_path):
    (tmp_path / "secret").write_text("x")
    connection.call("symlink", "..", "/up")
    assert refusal(lambda: connection.lstat("/../secret")) == errno.ENOENT
    assert refusal(lambda: connection.lstat("/up/secret")) == errno.EACCES
    assert refusal(lambda: connection.lstat("/data/elsewhere")) == errno.ENOENT
    assert set(connection.getlongdir("/data")) == {".", "..", "hello"}


def test_space_runs_out_and_comes_back(connection):
    first, second = (connection.open(name, CREATE, 0o644)[0] for name in ("/a", "/b"))
    assert connection.pwrite(first, bytes(600_000), 0).result() == 600_000
    assert refusal(connection.pwrite(second, bytes(600_000), 0).result) == errno.ENOSPC
    connection.call("unlink", "/a")
    assert connection.pwrite(second, bytes(600_000), 0).result() == 600_000


def test_a_client_from_another_network_is_not_admitted(server):
    server.admitted = ipaddress.ip_network("127.9.9.9/32")
    assert refusal(lambda: Connection(server.server_address, 10).lstat("/")) == errno.EIO


def test_a_silent_server_gives_an_io_error():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert refusal(lambda: Connection(mute.getsockname(), 0.2).lstat("/")) == errno.EIO
