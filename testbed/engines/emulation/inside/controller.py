"""Carries out the requests that come from outside the seal."""

import os
import socket
import subprocess
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle

from agents.control import MOUNT_POINT
from agents.pfs.hosts import GRIDFTP
from testbed.engines.emulation import plan
from testbed.engines.emulation.inside.launch import start_agents
from testbed.engines.emulation.inside.monitor import Monitor
from testbed.engines.emulation.inside.namespaces import make_private_root, network_of
from testbed.engines.emulation.inside.network import EmulatedNetwork, name_files
from testbed.model.errors import MachineError

_IDLE_CHECK_S = 0.5


def serve(channel_fd: int, scratch: str) -> None:
    os.set_inheritable(channel_fd, False)
    channel = Connection(channel_fd)
    with suppress(EOFError, ConnectionError):
        try:
            _serve(channel, scratch)
        except (MachineError, OSError, subprocess.SubprocessError) as error:
            channel.send(plan.Failed(str(error)))


def _serve(channel: Connection, scratch: str) -> None:
    network_plan: plan.NetworkPlan = channel.recv()
    make_private_root(scratch, MOUNT_POINT, {"/gridftp": f"{MOUNT_POINT}/{GRIDFTP}"}, name_files(network_plan))
    network = EmulatedNetwork(network_plan)
    channel.send(network.build())
    vital = {network.delay_line_pid: "the delay line"} if network.delay_line_pid else {}
    monitor = holding_services = None
    while True:
        requested = channel.poll(monitor.next_tick_in_s if monitor else _IDLE_CHECK_S)
        for pid, name in vital.items():
            if os.waitpid(pid, os.WNOHANG)[0]:
                raise MachineError(f"{name} has died")
        match channel.recv() if requested else None:
            case plan.OpenSocket(host, kind):
                with network_of(network.host(host).pid), socket.socket(type=kind) as opened:
                    channel.send(None)
                    send_handle(channel, opened.fileno(), 0)
            case plan.StartAgents() as agents:
                vital |= start_agents(network, agents)
                channel.send(None)
            case plan.StartServices() as services:
                from testbed.engines.emulation.inside.services import start_services

                processes, holding_services = start_services(network, services)
                vital |= processes
                channel.send(None)
            case plan.StartSampling():
                if holding_services is not None:
                    os.close(holding_services)
                monitor = Monitor(network)
                channel.send(None)
            case plan.StopSampling() if monitor:
                channel.send(monitor.tick(last=True))
                monitor = None
            case plan.Prompt():
                from testbed.engines.emulation.inside.prompt import run_prompt

                channel.send(run_prompt(network))
            case None if monitor and (sample := monitor.tick()):
                channel.send(sample)
