import threading
from pathlib import Path
from typing import NamedTuple

import pytest

from agents.appliance.chirp.front import ChirpServer
from agents.appliance.store import acl
from agents.appliance.store.store import Store
from agents.appliance.store.tree import Folder
from agents.protocols.chirp.client import Connection
from tests.lab import Lab


@pytest.fixture
def server(tmp_path):
    """An appliance in this process, with 1 MB free and a read-only folder at /data."""
    for name in ("root", "data"):
        (tmp_path / name).mkdir()
    (tmp_path / "data/hello").write_text("hello")
    (tmp_path / "data/elsewhere").write_text("at another site")
    attached = {"data": Folder(str(tmp_path / "data"), hidden=frozenset({"elsewhere"}))}
    store = Store(str(tmp_path / "root"), {"address:127.*": acl.ALL}, quota_bytes=10**6, attached=attached)
    with ChirpServer(("127.0.0.1", 0), store, 60) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def connection(server):
    return Connection(server.server_address, 10)


class Workers(NamedTuple):
    """One folder of an appliance as two mounts show it, and as it is on the appliance's disk."""

    one: Path
    two: Path
    stored: Path


@pytest.fixture(scope="session")
def _two_mounts(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("workers")) as lab:
        served = lab.serve()
        yield Workers(lab.mount(name="one") / served.host, lab.mount(name="two") / served.host, served.folder)


@pytest.fixture
def workers(_two_mounts, tmp_path):
    """An empty folder under two mounts that the tests share, since starting them takes seconds."""
    (_two_mounts.stored / tmp_path.name).mkdir()
    return Workers(*(top / tmp_path.name for top in _two_mounts))
