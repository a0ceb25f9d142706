"""Three regions, each of two LANs of three sites. `r0-l0-s0` has the master copies. Run this file for a prompt."""

import itertools

import testbed

topology = testbed.Topology()
for region in ("r0", "r1", "r2"):
    topology.add_site(region)
    for lan in ("l0", "l1"):
        switch = topology.add_site(f"{region}-{lan}")
        topology.add_link(region, switch, rate="100 Mbit/s")
        for name in (f"{switch}-s{number}" for number in range(3)):
            topology.add_site(
                name,
                workers=1,
                speed={"uniform": [0.5, 2]},  # Thousands of MIPS.
                lan="unlimited",
                storage="200 GB" if name == "r0-l0-s0" else "40 GB",
                storage_slots=1,
                cluster=lan,
                region=region,
            )
            topology.add_link(switch, name, rate="1 Gbit/s")
for one, other in itertools.combinations(("r0", "r1", "r2"), 2):
    topology.add_link(one, other, rate="10 Mbit/s")

if __name__ == "__main__":
    testbed.up(topology)
