"""An Open vSwitch of the run's own: its database, its daemon and a bridge for each site."""

import os
import re
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from testbed.engines.emulation.inside.network.namespaces import borrow_descriptor, widen_buffer
from testbed.engines.emulation.machine import program
from testbed.model.errors import MachineError

# In the seal's own root, since a socket's path must be short.
FOLDER = Path("/.openflow")
CONTROLLER_ADDRESS = ("127.0.0.1", 6653)
_LIMIT_S = 300


def _run(name: str, *arguments: str) -> str:
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True, timeout=_LIMIT_S)
    if done.returncode:
        raise MachineError(f"{name} refused: {' '.join(done.stderr.split())}")
    return done.stdout


class Switches:
    """The run's own Open vSwitch, which the constructor starts.

    `vital` describes its daemons, by process id. `proactive` says that the controller is sure never to be sent a
    packet.
    """

    def __init__(self, *, allow_kernel: bool, proactive: bool) -> None:
        FOLDER.mkdir()
        os.environ |= dict.fromkeys(("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR"), str(FOLDER))
        self.in_kernel = allow_kernel and self._kernel_has_datapath()
        _run("ovsdb-tool", "create")
        self.vital = {self._daemon("ovsdb-server", f"--remote=punix:{FOLDER}/db.sock"): "Open vSwitch's database"}
        # Whole frames cost a tenth as much, but in user space one that visits the controller loses its checksum.
        self._takes_whole_frames = self.in_kernel or proactive
        whole_frames = f"other_config:userspace-tso-enable={str(proactive and not self.in_kernel).lower()}"
        _run("ovs-vsctl", "--retry", "--no-wait", "init", "--", "set", "open_vswitch", ".", whole_frames)
        self._pid = self._daemon("ovs-vswitchd")
        self.vital[self._pid] = "Open vSwitch"

    @staticmethod
    def _kernel_has_datapath() -> bool:
        try:
            _run("ovs-dpctl", "add-dp", "trial")
        except MachineError:
            return False
        _run("ovs-dpctl", "del-dp", "trial")
        return True

    def _daemon(self, name: str, *arguments: str) -> int:
        command = [program(name), *arguments, "--pidfile", "--verbose=off", "--verbose=file:warn", "--log-file"]
        return os.posix_spawn(command[0], command, os.environ, setsid=True)

    def add(self, bridges: Mapping[str, tuple[int, Sequence[str]]]) -> None:
        """Add bridges. Each name maps to the bridge's datapath id and its ports, which are numbered from 1."""
        # Without this kind of QoS, the daemon would take each port's queue away.
        words = ["--", "--id=@untouched", "create", "qos", "type=linux-noop"]
        for bridge, (datapath_id, ports) in bridges.items():
            words += [
                *("--", "add-br", bridge, "--", "set", "bridge", bridge, "fail_mode=secure", f"controller=@{bridge}"),
                f"datapath_type={'system' if self.in_kernel else 'netdev'}",
                *(f"other-config:datapath-id={datapath_id:016x}", "other-config:disable-in-band=true"),
                *("--", f"--id=@{bridge}", "create", "controller", "max_backoff=1000", "inactivity_probe=0"),
                'target="tcp:{}:{}"'.format(*CONTROLLER_ADDRESS),
            ]
            for number, port in enumerate(ports, 1):
                words += ["--", "add-port", bridge, port, "qos=@untouched"]
                words += ["--", "set", "interface", port, f"ofport_request={number}"]
        _run("ovs-vsctl", *words)
        if not self.in_kernel:
            self._widen_ports()

    def prepare_sender(self, interface: str) -> None:
        """Set up an interface of the present network namespace to send frames that the switches can take."""
        if not self._takes_whole_frames:
            _run("ethtool", "--offload", interface, "tx", "off")

    def _widen_ports(self) -> None:
        """Enlarge each port's socket, which holds only three whole frames. The daemon has no setting for that."""
        for path in Path(f"/proc/{self._pid}/fd").iterdir():
            with suppress(OSError):  # Whatever is then dropped is counted.
                if os.readlink(path).startswith("socket:"):
                    with socket.socket(fileno=borrow_descriptor(self._pid, int(path.name))) as port:
                        widen_buffer(port)

    def dropped_packets(self) -> int:
        """Return the number of packets that the switches have dropped.

        In user space each port is a packet socket, which drops what comes faster than the daemon reads.
        """
        if self.in_kernel:
            return sum(map(int, re.findall(r"lost:(\d+)", _run("ovs-dpctl", "show"))))
        sockets = _run("ss", "--packet", "--all", "--memory", "--processes", "--oneline").splitlines()
        return sum(int(count) for line in sockets if "ovs-vswitchd" in line for count in re.findall(r",d(\d+)\)", line))
