import asyncio
import socket

import pytest

from agents.control import protocol
from agents.system.channel import encode
from testbed.engines.live.control_server import ControlServer

HELLO = {"kind": "hello", "version": protocol.VERSION, "secret": "sesame", "host": "a-w0", "congestion": "cubic"}


def answer_to(hello):
    """What the broker says to a worker that greets it so and then sends a heartbeat."""

    async def converse():
        control_server = ControlServer(["a-w0"], "sesame", print, print)
        listener = socket.create_server(("127.0.0.1", 0))
        server = await control_server.listen(listener)
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(encode(hello) + encode({"kind": "heartbeat"}))
        answer = await reader.readline()
        writer.close()
        control_server.hang_up()
        server.close()
        return answer

    return asyncio.run(converse())


def test_a_worker_of_this_run_is_admitted():
    assert answer_to(HELLO) == encode({"kind": "heartbeat", "limit_s": 120.0})


@pytest.mark.parametrize("hello", [HELLO | {"secret": "guess"}, HELLO | {"version": 0}, HELLO | {"host": "x"}, [1], {}])
def test_any_other_caller_is_hung_up_on(hello):
    assert answer_to(hello) == b""
