"""Stock Mininet's side of benchmarks.hosts: starts and stops bare shaped hosts, and prints the seconds taken."""

import os
import sys
import time

from mininet.link import TCLink
from mininet.net import Mininet
from mininet.nodelib import LinuxBridge
from mininet.topo import Topo


def main(hosts: int) -> None:
    if os.getpid() != 1:
        sys.exit("run this through benchmarks/hosts.py, which gives it namespaces of its own")
    Mininet.inited = True  # Or it would rewrite the machine's sysctls.
    began = time.monotonic()
    topology = Topo()
    switch = topology.addSwitch("s1")
    for number in range(hosts):
        topology.addLink(topology.addHost(f"h{number}"), switch, bw=1000)
    network = Mininet(topology, switch=LinuxBridge, link=TCLink, controller=None)
    network.start()
    network.stop()
    print(time.monotonic() - began)


if __name__ == "__main__":
    main(int(sys.argv[1]))
