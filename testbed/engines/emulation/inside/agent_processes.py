"""Starts appliances, mounts and workers on their hosts, and kills, freezes and restarts them."""

import codecs
import gc
import importlib
import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from agents import launch
from agents.launch import AppliancePlan, WorkerPlan
from agents.system.channel import Channel
from agents.system.processes import fork
from agents.worker.agent import WorkerSettings, work
from agents.worker.messages import receive_forever
from testbed.engines.emulation.inside.network.hosts import GridHost
from testbed.engines.emulation.inside.network.namespaces import processes_on
from testbed.engines.emulation.inside.network.network import EmulatedNetwork
from testbed.engines.emulation.messages import StartAgents, SwitchHosts


class AgentProcesses:
    """They all serve once this is made."""

    def __init__(self, network: EmulatedNetwork, plan: StartAgents) -> None:
        # Or each agent would import these for itself.
        codecs.lookup("idna")
        importlib.import_module("agents.mount.agent")
        gc.freeze()  # A collection in a child would otherwise touch, and so copy, every shared page.
        self._network, self._plan = network, plan
        self._appliance_pids: dict[str, int] = {}
        self._start(plan.appliances, plan.workers)

    @property
    def vital(self) -> dict[int, str]:
        """The processes that must not end unasked, and what each is."""
        return {pid: f"the appliance at {host}" for host, pid in self._appliance_pids.items()}

    def switch(self, order: SwitchHosts) -> None:
        if order.action == "start":
            plans = self._plan.appliances, self._plan.workers
            self._start(
                [each for each in plans[0] if each.host in order.hosts],
                [each for each in plans[1] if each.host in order.hosts],
            )
            return
        holders = [self._network.host(host).pid for host in order.hosts]
        # All are stopped before any is killed, so that none lives to report another's death.
        pids = _signal_all(holders, signal.SIGCONT if order.action == "thaw" else signal.SIGSTOP)
        if order.action == "kill":
            for pid in pids | _signal_all(holders, signal.SIGKILL):
                with suppress(ChildProcessError):
                    os.waitpid(pid, 0)
            for host in order.hosts:
                self._appliance_pids.pop(host, None)

    def _start(self, appliances: Iterable[AppliancePlan], workers: list[WorkerPlan]) -> None:
        host, starting, mounts = self._network.host, {}, {}
        for each in appliances:
            pid, line = launch.start(partial(launch.serve_appliance, each), host(each.host).move_in)
            self._appliance_pids[each.host], starting[f"the appliance at {each.host}"] = pid, line
        for plan in workers:
            _, mounts[plan.host] = launch.start(partial(launch.mount_afresh, plan.mount), host(plan.host).move_in)
            if plan.receiver:
                receiver = partial(receive_forever, plan.receiver)
                _, starting[f"the receiver on {plan.host}"] = launch.start(receiver, host(plan.host).move_in)
        for name, line in (starting | {f"/chirp on {name}": line for name, line in mounts.items()}).items():
            launch.await_start(name, line)
        for plan in workers:
            if plan.worker:
                fork(
                    partial(_work, host(plan.host), plan.worker, mounts[plan.host]),
                    keep=[mounts[plan.host].socket.fileno()],
                )
        for line in (starting | mounts).values():
            line.socket.close()


def _signal_all(holders: list[int], number: int) -> set[int]:
    """Until no new one is found, since one may fork meanwhile."""
    signalled: set[int] = set()
    while found := processes_on(holders) - signalled:
        for pid in sorted(found):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        signalled |= found
    return signalled


def _work(host: GridHost, settings: WorkerSettings, mount: Channel) -> None:
    host.move_in()
    work(settings, mount)
