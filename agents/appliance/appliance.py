"""An appliance: one store behind its Chirp and GridFTP fronts."""

import logging
import socket
from functools import partial

from agents.appliance.chirp.front import ChirpServer
from agents.appliance.gridftp.front import GridFtpServer
from agents.appliance.store.store import Store
from agents.control.peers import Peer
from agents.system.sockets import allow_many_sockets, family_of
from agents.system.threads import in_background


class Appliance:
    """A storage server, which listens from the moment that it is made.

    A port of 0 means any free port. In a run, `run` gives the appliance's secret and its data ports.
    """

    def __init__(
        self,
        store: Store,
        host: str,
        chirp_port: int,
        gridftp_port: int | None,
        stall_s: float,
        cookie: str | None = None,
        run: Peer | None = None,
    ) -> None:
        allow_many_sockets()
        self._chirp = ChirpServer((host, chirp_port), store, stall_s, cookie, run.secret if run else "")
        self.host, self.chirp_port = self._chirp.socket.getsockname()[:2]
        self._gridftp = self.gridftp_port = None
        if gridftp_port is not None:
            # With a handler of its own, pyftpdlib leaves logging alone, and only its errors are shown.
            logging.getLogger("pyftpdlib").addHandler(logging.StreamHandler())
            logging.getLogger("pyftpdlib").setLevel(logging.ERROR)
            listener = socket.create_server((host, gridftp_port), family=family_of(host))
            self._gridftp, self.gridftp_port = GridFtpServer(listener, store, stall_s, run), listener.getsockname()[1]

    def serve_forever(self) -> None:
        if self._gridftp:
            in_background(partial(self._gridftp.serve_forever, handle_exit=False))
        self._chirp.serve_forever(poll_interval=3600)
