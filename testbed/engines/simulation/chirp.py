"""The model of a Chirp session: the round trips of its requests, and how the requests wait behind each other."""

import math

from agents.datapath import read_ahead, round_trips
from testbed.engines.simulation.network import SimulatedNetwork
from testbed.engines.simulation.tcp import Connection, Sending, Steps, Unreachable
from testbed.model.resolved.network import Site

# A request that waits behind data looks again at most this often in a round trip.
_LOOKS_PER_ROUND_TRIP = 4


class ChirpSession:
    """One connection from a client to an appliance. The client is a `worker` of its site, or else the site's cache.

    The server answers in order. So on a worker of several CPUs, whose jobs share the session, a job's request waits
    for what the other jobs have already asked for.
    """

    __slots__ = ("_client", "_is_connected", "_network", "_server", "_worker", "download", "upload")

    def __init__(self, network: SimulatedNetwork, server: Site, client: Site, worker: str = "") -> None:
        self._network, self._server, self._client, self._worker = network, server, client, worker
        self.download = Connection(network, network.path(server, client, to_worker=worker), is_shared=self._is_shared)
        # Made at the first write, since most sessions only read.
        self.upload: Connection | None = None
        self._is_connected = False

    @property
    def _is_shared(self) -> bool:
        return bool(self._worker) and self._client.cpus > 1

    def request(self, count: int) -> Steps:
        """Make small requests one after another, connecting first if need be."""
        download, upload = self.download, self.upload
        if not self._is_connected:
            count += round_trips.CHIRP_CONNECT
        try:
            while count and download.path.round_trip_s and (download.sendings or (upload and upload.sendings)):
                yield from self._request_behind_data()
                count -= 1
            yield from download.round_trips(count)
        except Unreachable:
            self._is_connected = False
            raise
        self._is_connected = True

    def read(self, sending: Sending) -> Steps:
        """Open a file and fetch a range of it."""
        if self.download.path.round_trip_s:
            yield from self.request(round_trips.CHIRP_OPEN)
        try:
            yield from self.download.send(sending, math.inf if self._network.ideal else read_ahead.FIRST_BLOCK_BYTES)
        except Unreachable:
            self._is_connected = False
            raise

    def write(self, sending: Sending) -> Steps:
        """Create a file, send its bytes and close it."""
        if self.upload is None:
            path = self._network.path(self._client, self._server, from_worker=self._worker)
            self.upload = Connection(self._network, path, is_shared=self._is_shared)
            self.upload.reverse, self.download.reverse = self.download, self.upload
        yield from self.request(round_trips.CHIRP_CREATE)
        try:
            yield from self.upload.send(sending)
        except Unreachable:
            self._is_connected = False
            raise
        yield from self.request(round_trips.CHIRP_CLOSE_WRITTEN)

    def _request_behind_data(self) -> Steps:
        """Make one request. Its answer comes once each file on the connection has moved its read-ahead window."""
        round_trip_s = self.download.path.round_trip_s
        ahead = [
            (direction, sending, sending.sent_bytes + read_ahead.window_bytes(direction.bytes_per_s, round_trip_s))
            for direction in (self.download, self.upload)
            if direction
            for sending in direction.sendings
        ]
        yield from self.download.round_trips(1)
        for direction, sending, goal_bytes in ahead:
            while sending in direction.sendings and direction.path.round_trip_s:
                if direction.path.obstacle:
                    yield from direction.await_path()
                left_bytes = min(goal_bytes, sending.size_bytes) - sending.sent_bytes
                if left_bytes < 1:
                    break
                wait_s = len(direction.sendings) * left_bytes / direction.bytes_per_s
                # The rate may rise meanwhile, so a long wait is taken in steps.
                yield self._network.env.timeout(
                    max(min(wait_s, round_trip_s + wait_s / 2), round_trip_s / _LOOKS_PER_ROUND_TRIP)
                )
