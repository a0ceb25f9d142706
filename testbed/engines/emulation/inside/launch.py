"""Starts appliances, mounts and workers on their hosts."""

import codecs
import gc
import socket
from collections.abc import Callable
from functools import partial

from agents.appliance import acl
from agents.appliance.appliance import Appliance
from agents.appliance.store import Store
from agents.chirp import wire
from agents.control import Channel
from agents.gridftp import client as gridftp
from agents.keeper.agent import Keeper
from agents.pfs.agent import serve_mount
from agents.processes import fork
from agents.worker.agent import work
from agents.worker.messages import receive_for_ever
from testbed.engines.emulation.inside.hosts import GridHost
from testbed.engines.emulation.inside.network import EmulatedNetwork
from testbed.engines.emulation.plan import PATIENCE_S, AppliancePlan, StartAgents
from testbed.model.errors import MachineError

_START_LIMIT_S = 120.0


def start_agents(network: EmulatedNetwork, agents: StartAgents) -> dict[int, str]:
    """Returns, once they all serve, the processes that no run can do without, and what each is."""
    codecs.lookup("idna")  # Or each agent would import it for itself, at its first connection.
    gc.freeze()  # A collection in a child would otherwise touch, and so copy, every shared page.
    vital = {}
    starting = {}
    for appliance in agents.appliances:
        pid, starting[f"the appliance at {appliance.host}"] = _start(
            network.host(appliance.host), partial(_serve, appliance)
        )
        vital[pid] = f"the appliance at {appliance.host}"
    mounts = {}
    for plan in agents.workers:
        _, mounts[plan.host] = _start(network.host(plan.host), partial(serve_mount, plan.mount))
        if plan.takes_messages:
            _, starting[f"the receiver on {plan.host}"] = _start(network.host(plan.host), receive_for_ever)
    for name, line in (starting | {f"/chirp on {host}": line for host, line in mounts.items()}).items():
        try:
            line.socket.settimeout(_START_LIMIT_S)
            line.receive()
            line.socket.settimeout(None)
        except OSError:
            raise MachineError(f"{name} did not start") from None
    for plan in agents.workers:
        if plan.worker:
            _fork_on(network.host(plan.host), partial(work, plan.worker), mounts[plan.host].socket)
    for line in (starting | mounts).values():
        line.socket.close()
    return vital


def _start(host: GridHost, agent: Callable[[Channel], None]) -> tuple[int, Channel]:
    ours, theirs = socket.socketpair()
    with theirs:
        return _fork_on(host, agent, theirs), Channel(ours)


def _fork_on(host: GridHost, agent: Callable[[Channel], None], line: socket.socket) -> int:
    def body() -> None:
        host.move_in()
        agent(Channel(line))

    return fork(body, keep=[line.fileno()])


def _serve(plan: AppliancePlan, starter: Channel) -> None:
    # Only the run's own hosts can reach it.
    store = Store(plan.root, {"*": acl.ALL}, quota_bytes=plan.free_bytes, attached=plan.attached)
    appliance = Appliance(store, "", wire.PORT, gridftp.PORT, PATIENCE_S)
    Keeper(plan.keeper, store.tree).start()
    starter.send({"kind": "listening"})
    appliance.serve_forever()
