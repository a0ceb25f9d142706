"""A data centre, a campus near it and a partner across the Atlantic. Run this file for a prompt."""

import testbed

topology = testbed.Topology()
topology.add_site("bologna", workers=2, storage="10 GB")
topology.add_site("geneva", workers=3, speed=1.5, worker_cache="32 MB")
topology.add_site("madison", workers=3, worker_cache="32 MB")
topology.add_link("bologna", "geneva", rate="200 Mbit/s", rtt="10 ms")
topology.add_link("geneva", "madison", rate="50 Mbit/s", rtt="90 ms", back={"rate": "20 Mbit/s"})

if __name__ == "__main__":
    testbed.up(topology)
