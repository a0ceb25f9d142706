"""Starts appliances, mounts and workers on their hosts, and kills, freezes and restarts them."""

import codecs
import gc
import os
import shutil
import signal
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from agents.appliance import acl
from agents.appliance.appliance import Appliance
from agents.appliance.store import Store
from agents.chirp import wire
from agents.control import Channel
from agents.gridftp import client as gridftp
from agents.keeper.agent import Keeper
from agents.pfs.agent import serve_mount
from agents.pfs.settings import MountSettings
from agents.processes import fork
from agents.worker.agent import work
from agents.worker.messages import receive_for_ever
from testbed.engines.emulation.inside.hosts import GridHost
from testbed.engines.emulation.inside.namespaces import detach, processes_on
from testbed.engines.emulation.inside.network import EmulatedNetwork
from testbed.engines.emulation.plan import AppliancePlan, StartAgents, SwitchHosts, WorkerPlan
from testbed.model.errors import MachineError

_START_LIMIT_S = 120.0


class Agents:
    """They all serve once this is made."""

    def __init__(self, network: EmulatedNetwork, plan: StartAgents) -> None:
        codecs.lookup("idna")  # Or each agent would import it for itself, at its first connection.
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
            pid, starting[f"the appliance at {each.host}"] = _start(host(each.host), partial(_serve, each))
            self._appliance_pids[each.host] = pid
        for plan in workers:
            _, mounts[plan.host] = _start(host(plan.host), partial(_mount_afresh, plan.mount))
            if plan.takes_messages:
                _, starting[f"the receiver on {plan.host}"] = _start(host(plan.host), receive_for_ever)
        for name, line in (starting | {f"/chirp on {name}": line for name, line in mounts.items()}).items():
            try:
                line.socket.settimeout(_START_LIMIT_S)
                line.receive()
                line.socket.settimeout(None)
            except OSError:
                raise MachineError(f"{name} did not start") from None
        for plan in workers:
            if plan.worker:
                _fork_on(host(plan.host), partial(work, plan.worker), mounts[plan.host].socket)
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


def _start(host: GridHost, agent: Callable[[Channel], None]) -> tuple[int, Channel]:
    ours, theirs = socket.socketpair()
    with theirs:
        return _fork_on(host, agent, theirs), Channel(ours)


def _fork_on(host: GridHost, agent: Callable[[Channel], None], line: socket.socket) -> int:
    def body() -> None:
        host.move_in()
        agent(Channel(line))

    return fork(body, keep=[line.fileno()])


def _mount_afresh(settings: MountSettings, worker: Channel) -> None:
    """A host that was killed has left its mount and its cache behind."""
    with suppress(OSError):
        detach(settings.mount_point)
    shutil.rmtree(settings.cache_folder, ignore_errors=True)
    serve_mount(settings, worker)


def _serve(plan: AppliancePlan, starter: Channel) -> None:
    # Only the run's own hosts can reach it.
    store = Store(plan.root, {"*": acl.ALL}, quota_bytes=plan.free_bytes, attached=plan.attached)
    appliance = Appliance(store, "", wire.PORT, gridftp.PORT, plan.keeper.patience_s)
    Keeper(plan.keeper, store.tree).start()
    starter.send({"kind": "listening"})
    appliance.serve_forever()
