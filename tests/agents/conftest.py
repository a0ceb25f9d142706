import threading

import pytest

from agents.appliance.chirp_front import ChirpServer
from agents.appliance.store import Folder, Store
from agents.chirp.client import Connection


@pytest.fixture
def server(tmp_path):
    """An appliance on loopback with 1 MB free, and a read-only folder at /data."""
    for name in ("root", "data"):
        (tmp_path / name).mkdir()
    (tmp_path / "data/hello").write_text("hello")
    (tmp_path / "data/elsewhere").write_text("at another site")
    store = Store(
        str(tmp_path / "root"), 10**6, {"data": Folder(str(tmp_path / "data"), hidden=frozenset({"elsewhere"}))}
    )
    with ChirpServer(("127.0.0.1", 0), store, "127.0.0.0/8") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def connection(server):
    return Connection(server.server_address, 10)
