"""What each agent is to be, and how it begins, whatever kind of host it is on."""

import os
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from agents.appliance.appliance import Appliance
from agents.appliance.copier import Copier, CopierSettings
from agents.appliance.store import acl
from agents.appliance.store.store import Store
from agents.appliance.store.tree import Folder
from agents.mount.settings import MountSettings
from agents.system.channel import Channel
from agents.system.namespaces import detach
from agents.system.processes import fork
from agents.worker.agent import WorkerSettings
from agents.worker.messages import ReceiverAddress

_START_LIMIT_S = 120.0


@dataclass(frozen=True)
class AppliancePlan:
    host: str
    root: str
    free_bytes: int | None
    attached: dict[str, Folder]
    copier: CopierSettings


@dataclass(frozen=True)
class WorkerPlan:
    """Without `worker`, the host only gets its /chirp."""

    host: str
    mount: MountSettings
    worker: WorkerSettings | None
    receiver: ReceiverAddress | None


def start(agent: Callable[[Channel], None], enter: Callable[[], None] = lambda: None) -> tuple[int, Channel]:
    """In a process of its own, which first does `enter`. The agent says on its line when it serves."""
    ours, theirs = socket.socketpair()

    def body() -> None:
        enter()
        agent(Channel(theirs))

    with theirs:
        return fork(body, keep=[theirs.fileno()]), Channel(ours)


def await_start(name: str, line: Channel, since: float | None = None) -> None:
    """Agents that were started together share one limit, which counts from `since`."""
    waited_s = 0.0 if since is None else time.monotonic() - since
    try:
        line.socket.settimeout(max(_START_LIMIT_S - waited_s, 0.001))
        problem = line.receive().get("problem")
        line.socket.settimeout(None)
    except OSError:
        problem = f"{name} did not start"
    if problem:
        raise ChildProcessError(problem)


def serve_appliance(plan: AppliancePlan, starter: Channel) -> None:
    own = plan.copier.hosts[plan.host]
    os.makedirs(plan.root, exist_ok=True)
    # Only the run's own hosts can reach it, or know its secret.
    store = Store(plan.root, {"*": acl.ALL}, quota_bytes=plan.free_bytes, attached=plan.attached)
    appliance = Appliance(store, "", own.chirp_port, own.gridftp_port, plan.copier.timeout_s, run=own)
    Copier(plan.copier, store.tree).start()
    starter.send({"kind": "listening"})
    appliance.serve_forever()


def mount_afresh(settings: MountSettings, worker: Channel) -> None:
    """A host that was killed has left its mount and its cache behind."""
    from agents.mount.agent import serve_mount  # It needs libfuse, which a host without workers may lack.

    with suppress(OSError):
        detach(settings.mount_point)
    shutil.rmtree(settings.cache_folder, ignore_errors=True)
    serve_mount(settings, worker)
