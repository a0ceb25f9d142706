"""INFN in Italy and the University of Wisconsin, as in "Gathering at the Well" (Thain and others, 2001)."""

import testbed

# INFN's machines are mixed: a job of 160 s takes between 150 and 450 s on them.
INFN_SPEEDS = [round(160 / (155 + 10 * number), 4) for number in range(30)]

topology = testbed.Topology()
topology.add_site("infn", workers=30, speed=INFN_SPEEDS, lan="100 Mbit/s", storage="10 GB")
# Room for the database, and no more: the jobs' own archive always crosses the ocean.
topology.add_site("uw", workers=100, lan="100 Mbit/s", storage="309 MB")
# 1 MB/s of payload. The queue holds the windows of 100 connections, so none loses packets and they share evenly.
topology.add_link("infn", "uw", rate="8.365 Mbit/s", rtt="150 ms", queue="4 MB")

if __name__ == "__main__":
    testbed.up(topology)
