"""Measures what each emulated link really does: its round trip by UDP echo, and its rate by one TCP stream."""

import math
import select
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from agents.system.sockets import reset_at_close
from testbed.engines.emulation.planner import NetworkPlanner
from testbed.engines.emulation.seal import Seal
from testbed.model.constants import FRAME_BYTES, SEGMENT_BYTES
from testbed.model.resolved.experiment import Experiment
from testbed.model.resolved.network.host_names import worker_name
from testbed.model.resolved.network.network import Link, Network

_ECHOES = 9
_RATE_TOLERANCE = 0.1
# Long enough to hold many packets on a slow link, where they arrive one by one.
_MEASURED_PACKETS = 100
_LONGEST_PHASE_S = 15.0


@dataclass(frozen=True)
class Measurement:
    """The measurement of one direction of a link, in the experiment's units.

    `rate_bps` counts headers, as the link's own rate does. `faults` names the figures that are out of tolerance.
    """

    link: Link
    asked_round_trip_s: float
    round_trip_s: float
    rate_bps: float
    faults: tuple[str, ...]
    remark: str


def probe(experiment: Experiment) -> Iterator[Measurement]:
    network = experiment.network

    def is_routed(link: Link) -> bool:
        return network.route(link.source, link.target).links == (link,)

    routed = [pair for pair in network.pairs if all(map(is_routed, pair))]
    yield from _probe_pairs(experiment, network, routed, "")
    for pair in network.pairs:
        if pair not in routed:  # A quicker route would be measured instead, so this link is built alone.
            alone = Network([network.sites[link.source] for link in pair], pair)
            yield from _probe_pairs(experiment, alone, [pair], "routes avoid it")


def _probe_pairs(
    experiment: Experiment, network: Network, pairs: list[tuple[Link, Link]], remark: str
) -> Iterator[Measurement]:
    sites = [replace(site, workers=1, lan_bps=math.inf, storage_bytes=0) for site in network.sites.values()]
    bare = replace(
        experiment,
        network=Network(sites, network.links.values()),
        broker=sites[0].name,
        datasets=(),
        events=(),
        entry=experiment.entry.model_copy(update={"capture": ()}),
    )
    scale = experiment.scale
    scratch = Path(tempfile.mkdtemp(prefix="testbed-"))
    with Seal(NetworkPlanner(bare, scratch).plan, scratch) as seal:
        for pair in pairs:
            asked_s = scale.real_s(sum(link.delay_s for link in pair))
            jitter_s = scale.real_s(sum(link.jitter_s for link in pair))
            round_trip_s = _round_trip_s(seal, pair[0], asked_s + jitter_s)
            for link in pair:
                asked_bps = scale.real_bps(link.rate_bps)
                rate_bps = _rate_bps(seal, link, asked_bps, asked_s)
                window = seal.plan.window_bytes
                window_limited = window and window * 8 < 1.1 * asked_bps * asked_s
                impaired = any(each.loss or each.jitter_s or each.queue_bytes for each in pair)
                excuse = ""
                if impaired:
                    excuse = "loss, jitter or the queue may slow TCP"
                elif window_limited:
                    excuse = "the TCP window limits it"
                too_slow = rate_bps < (1 - _RATE_TOLERANCE) * asked_bps < math.inf and not excuse
                faults = {
                    "rate": too_slow or rate_bps > (1 + _RATE_TOLERANCE) * asked_bps,
                    "round trip": not abs(round_trip_s - asked_s) <= max(0.001, 0.02 * asked_s) + jitter_s,
                }
                yield Measurement(
                    link,
                    asked_s * scale.time,
                    round_trip_s * scale.time,
                    rate_bps / scale.real_bps(1),
                    tuple(name for name, faulty in faults.items() if faulty),
                    "; ".join(filter(None, (remark, excuse))),
                )


def _round_trip_s(seal: Seal, link: Link, longest_s: float) -> float:
    """Return the median round trip of several echoes, or NaN if all were lost."""
    near_host, far_host = worker_name(link.source, 0), worker_name(link.target, 0)
    samples = []
    with (
        seal.socket_on(near_host, socket.SOCK_DGRAM) as near,
        seal.socket_on(far_host, socket.SOCK_DGRAM) as far,
    ):
        far.bind((seal.address_of(far_host), 0))
        for end in (near, far):
            end.settimeout(longest_s + 1)
        for _ in range(_ECHOES):
            sent_at = time.monotonic()
            near.sendto(b"?", far.getsockname())
            with suppress(TimeoutError):  # Lost, as the link may ask.
                far.sendto(*far.recvfrom(1))
                near.recv(1)
                samples.append(time.monotonic() - sent_at)
    return statistics.median(samples) if samples else math.nan


def _rate_bps(seal: Seal, link: Link, asked_bps: float, round_trip_s: float) -> float:
    """Measure the rate once TCP has had time to reach it.

    The result is the median of several slices of time, so that one recovery from a loss does not count.
    """
    settle_s = min(0.3 + 40 * round_trip_s, _LONGEST_PHASE_S)
    slice_s = min(max(0.15, round_trip_s, _MEASURED_PACKETS * FRAME_BYTES * 8 / asked_bps / 2), _LONGEST_PHASE_S / 5)
    receiving_host = worker_name(link.target, 0)
    with seal.socket_on(receiving_host) as listener, seal.socket_on(worker_name(link.source, 0)) as sender:
        listener.bind((seal.address_of(receiving_host), 0))
        listener.listen()
        listener.settimeout(_LONGEST_PHASE_S)
        sender.setblocking(False)
        sender.connect_ex(listener.getsockname())
        reset_at_close(sender)
        with suppress(TimeoutError), listener.accept()[0] as receiver:
            _pump(sender, receiver, settle_s)
            rates = [_pump(sender, receiver, slice_s) for _ in range(5)]
            sender.close()
            time.sleep(max(3 * round_trip_s, min(30 * FRAME_BYTES * 8 / asked_bps, _LONGEST_PHASE_S)))
            return (statistics.median(rates) or statistics.fmean(rates)) * 8 * FRAME_BYTES / SEGMENT_BYTES
    return 0.0


def _pump(sender: socket.socket, receiver: socket.socket, duration_s: float) -> float:
    """Keep the stream full for a while, and return the bytes a second that arrived."""
    buffer = bytearray(1 << 18)
    received, began = 0, time.monotonic()
    while (left_s := began + duration_s - time.monotonic()) > 0:
        readable, writable, _ = select.select([receiver], [sender], [], left_s)
        if writable:
            sender.send(buffer)
        if readable:
            received += receiver.recv_into(buffer)
    return received / (time.monotonic() - began)
