"""Starts a policy's services on their sites' routers, and their courier on the broker's host."""

import asyncio
import os
import signal
import socket
from functools import partial

from agents.control.protocol import connect_to_broker
from agents.system.processes import fork
from testbed.engines.emulation.inside.network.hosts import GridHost
from testbed.engines.emulation.inside.network.namespaces import network_of
from testbed.engines.emulation.inside.network.network import EmulatedNetwork
from testbed.engines.emulation.messages import StartServices
from testbed.engines.live.http_services import forward_requests, serve
from testbed.plugins.service import PORT, Service


def start_services(network: EmulatedNetwork, plan: StartServices) -> tuple[dict[int, str], int]:
    """Returns their processes, and a descriptor whose closing is their time 0. They listen already."""
    held, holding = os.pipe()
    vital = {fork(partial(_carry, network.host(plan.forwarder_host), plan)): "the services' courier"}
    for site, service in plan.services.items():
        router = network.host(network.plan.sites[site].router)
        with network_of(router.pid), socket.create_server(("", PORT), backlog=socket.SOMAXCONN) as listener:
            pid = fork(
                partial(_serve, router, service, listener, held, plan.time_scale), keep=[listener.fileno(), held]
            )
        vital[pid] = f"the service at {site}"
    os.close(held)
    return vital, holding


def _serve(router: GridHost, service: Service, listener: socket.socket, held: int, time_scale: float) -> None:
    router.move_in()
    os.read(held, 1)
    asyncio.run(serve(service, listener, time_scale))


def _carry(host: GridHost, plan: StartServices) -> None:
    host.move_in()
    with connect_to_broker(plan.broker, host.name) as channel:
        asyncio.run(forward_requests(channel, plan.broker.heartbeat_s, plan.timeout_s))
    signal.pause()  # The run is over; ending by itself would pass for a failure.
