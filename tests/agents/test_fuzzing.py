"""Whatever a client sends, the server answers or hangs up, and its books stay right."""

import contextlib
import io
import os
import socket
import stat
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.appliance import acl
from agents.appliance.chirp_condor import CondorVerbs
from agents.appliance.chirp_verbs import Verbs
from agents.appliance.store import Store, Visit

# These two would call whatever host a request names.
CALLING = ("thirdput", "whoareyou")
VERBS = [name[3:] for name in dir(CondorVerbs) if name.startswith("do_") and name[3:] not in CALLING]
WORDS = [
    *(
        "/",
        "/a",
        "/a/b",
        "/d",
        "/d/e",
        "/d/../..",
        "../outside",
        "..",
        "/l",
        "/l/outside",
        "/.__acl",
        "%00",
        "%0a",
        "%ff",
    ),
    *("0", "1", "2", "7", "493", "-1", "4096", "99999999999999999999", "x", "r", "rwc", "wcta", "md5", "user.a", "*"),
]
PRELUDE = b"mkalloc /d 2000 493\nopen /a rwc 420\nopen /d/e rwc 420\npwrite 0 3 0\nabcsymlink .. /l\n"


def converse(data, dialect=Verbs):
    """Feeds a session, and checks what must hold afterwards. Returns the replies."""
    with tempfile.TemporaryDirectory() as folder:
        root, outside = Path(folder, "root"), Path(folder, "outside")
        root.mkdir()
        outside.write_text("secret")
        open_before = len(os.listdir("/proc/self/fd"))
        store = Store(str(root), {"*": acl.ALL}, quota_bytes=5000)
        requests = io.BytesIO(PRELUDE + data)
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with ours, theirs:
            with dialect(Visit(store, "unix:x"), requests, ours) as verbs, contextlib.suppress(OSError):
                for name in CALLING:
                    setattr(verbs, f"do_{name}", None)
                while line := requests.readline():
                    verbs.answer(line)
            replies = theirs.recv(1 << 20)
        assert len(os.listdir("/proc/self/fd")) == open_before
        assert (sorted(os.listdir(folder)), outside.read_text()) == (["outside", "root"], "secret")
        assert b"secret" not in replies or b"secret" in data
        assert stat.S_ISDIR(root.lstat().st_mode)
        recounted = Store(str(root), {}, quota_bytes=5000)
        assert vars(store.space._root) == vars(recounted.space._root)
        return replies


requests = st.builds(
    lambda verb, words, body: " ".join([verb, *words]).encode() + b"\n" + body,
    st.sampled_from(VERBS),
    st.lists(st.sampled_from(WORDS), max_size=5),
    st.sampled_from([b"", b"", b"x", b"1234567"]),
)


@pytest.mark.parametrize("dialect", [Verbs, CondorVerbs])
@settings(max_examples=300)
@given(st.lists(requests | st.binary(max_size=30), max_size=25))
def test_no_request_breaks_the_server(dialect, lines):
    assert converse(b"".join(lines), dialect).startswith(b"0\n")
