"""Checks that this machine can run the emulator, and gives the command that supplies whatever it lacks."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import psutil

from testbed.model.errors import MachineError

if TYPE_CHECKING:
    from testbed.model.file.experiment import ExperimentEntry

_PACKAGE_OF = {"unshare": "util-linux", "ip": "iproute2", "tc": "iproute2", "nft": "nftables", "mnexec": "mininet"}


@dataclass(frozen=True)
class Requirement:
    """One thing that the emulator needs, whether this machine has it, and the command that supplies it."""

    name: str
    met: bool
    remedy: str


def search_path() -> str:
    """Return PATH with the folders that hold ip and tc, which an ordinary user's PATH often lacks."""
    return os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])


def program(name: str) -> str:
    """Return a program's full path, or its bare name if it is not installed."""
    return shutil.which(name, path=search_path()) or name


def unshare_command() -> list[str]:
    """Return the start of a command that runs a program in new namespaces, as the seal does."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return [
        program("unshare"),
        *as_root,
        "--net",
        "--mount",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
    ]


def works_when_sealed(*command: str) -> bool:
    try:
        return not subprocess.run([*unshare_command(), *command], capture_output=True, timeout=60).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False


def has_queueing_discipline(*words: str) -> bool:
    return works_when_sealed(program("tc"), "qdisc", "add", "dev", "lo", "root", *words)


def _device(path: str, module: str) -> Requirement:
    remedy = f"sudo chmod 666 {path}" if os.path.exists(path) else f"sudo modprobe {module}"
    return Requirement(f"access to {path}", os.access(path, os.R_OK | os.W_OK), remedy)


def _programs(package_of: Mapping[str, str]) -> list[Requirement]:
    return [
        Requirement(f"the program {name}", os.path.isabs(program(name)), f"sudo apt-get install {package}")
        for name, package in package_of.items()
    ]


def fuse_requirements() -> list[Requirement]:
    return [_device("/dev/fuse", "fuse")]


def requirements() -> list[Requirement]:
    if sys.platform != "linux":
        return [Requirement("Linux", False, "vagrant up, in a clone of Grid Testbed")]
    found = _programs(_PACKAGE_OF)
    found += [*fuse_requirements(), _device("/dev/net/tun", "tun")]
    if os.path.exists("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"):
        remedy = "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
    else:
        remedy = "sudo sysctl user.max_user_namespaces=10000 kernel.unprivileged_userns_clone=1"
    found.append(
        Requirement(
            "private namespaces",
            works_when_sealed("true"),
            remedy if os.geteuid() else "start the container with --privileged",
        )
    )
    if all(requirement.met for requirement in found):
        tbf = has_queueing_discipline("tbf", "rate", "1mbit", "burst", "3000", "limit", "3000")
        found.append(Requirement("rate limits (TBF)", tbf, "sudo modprobe sch_tbf"))
    return found


def congestion_controls() -> list[str]:
    with open("/proc/sys/net/ipv4/tcp_available_congestion_control") as available:
        return available.read().split()


def openflow_requirements() -> list[Requirement]:
    return _programs({"ovs-vswitchd": "openvswitch-switch", "ethtool": "ethtool"})


def require(*entries: "ExperimentEntry") -> None:
    """Raise MachineError unless this machine can emulate these experiments."""
    insist_on(requirements())
    if any(entry.fabric.name == "openflow" for entry in entries):
        insist_on(openflow_requirements())
    have, congestions = congestion_controls(), [entry.tcp.congestion for entry in entries]
    insist_on(
        Requirement(f"TCP {name} (it has {', '.join(have)})", name in have, f"sudo modprobe tcp_{name}")
        for name in dict.fromkeys(congestions)
    )


def insist_on(needs: Iterable[Requirement]) -> None:
    """Raise MachineError, naming every requirement that is not met."""
    if lacking := [f"this machine lacks {need.name}; to mend it: {need.remedy}" for need in needs if not need.met]:
        raise MachineError("\n".join(lacking))


def foreign_cpu_s() -> float:
    """Return the CPU time so far of every visible process, except this process and its descendants."""
    own = {os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))}
    total_s = 0.0
    for pid in set(psutil.pids()) - own:
        with suppress(psutil.Error):
            cpu = psutil.Process(pid).cpu_times()
            total_s += cpu.user + cpu.system + cpu.children_user + cpu.children_system
    return total_s
