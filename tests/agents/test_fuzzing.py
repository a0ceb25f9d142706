"""Whatever a client sends, the server answers or hangs up, and its books stay right."""

import contextlib
import inspect
import io
import os
import re
import socket
import stat
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.appliance.chirp.condor import CondorVerbs
from agents.appliance.chirp.verbs import Verbs
from agents.appliance.store import acl
from agents.appliance.store.store import Store, Visit

pytestmark = pytest.mark.slow

# These two would call whatever host a request names.
CALLING = ("thirdput", "whoareyou")
VERBS = [name[3:] for name in dir(CondorVerbs) if name.startswith("do_") and name[3:] not in CALLING]
PATHS = [
    "/",
    "/a",
    "/b",
    "/a/b",
    "/d",
    "/d/e",
    "/d/f",
    "/d/../..",
    "../outside",
    "..",
    "/l",
    "/l/outside",
    "/.__acl",
    "%00",
]
NUMBERS = ["0", "0", "1", "1", "2", "7", "493", "1999", "4096", "-1", "99999999999999999999"]
WORDS_FOR = dict.fromkeys(["path", "old", "new", "target"], PATHS) | {
    "letters": ["r", "rt", "rwc", "wcta", "wcx", "%0a"],
    "algorithm": ["md5", "%ff"],
    "name": ["user.a", "trusted.a"],
    "subject": ["*", "%ff", "a%0ab"],
    "rights": ["rwlda", "v(", "-"],
}
WORDS = [*NUMBERS, *dict.fromkeys(word for words in WORDS_FOR.values() for word in words)]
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


@st.composite
def requests(draw):
    """Mostly words of the right kinds, since nonsense is refused before it reaches the store."""
    verb = draw(st.sampled_from(VERBS))
    parameters = inspect.signature(getattr(Verbs, f"do_{verb}", None) or getattr(CondorVerbs, f"do_{verb}")).parameters
    names = [name for name in parameters if name not in ("self", "follow")]
    fitting = st.tuples(*(st.sampled_from(WORDS_FOR.get(name, NUMBERS)) for name in names))
    words = draw(fitting if draw(st.integers(0, 9)) else st.lists(st.sampled_from(WORDS), max_size=5))
    length = dict(zip(names, words, strict=False)).get("length", "")
    body = bytes(int(length)) if re.search("write|put|setxattr", verb) and length in NUMBERS[:-2] else b""
    return " ".join([verb, *words]).encode() + b"\n" + body + b"\n"


@pytest.mark.parametrize("dialect", [Verbs, CondorVerbs])
@settings(max_examples=int(os.environ.get("TESTBED_EXAMPLES", 150)))
@given(st.lists(requests(), min_size=10, max_size=40), st.binary(max_size=30))
def test_no_request_breaks_the_server(dialect, lines, noise):
    assert converse(b"".join(lines) + noise, dialect).startswith(b"0\n")
