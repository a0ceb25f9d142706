"""Emulations that take the whole machine, and so are kept away from those that time links."""

import pytest

from tests.emulation.test_jobs import GRID
from tests.support import run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("emulator")]


def test_asking_more_than_the_machine_can_carry_is_degraded(write):
    fast = GRID.replace("40 Mbit/s", "100 Gbit/s").replace("workers: 1", "workers: 1, lan: 100 Gbit/s")
    results = run(
        write(fast.replace("100 MB", "1 GB") + "datasets: {d: {at: home, size: 1 GB}}\njobs: [{site: home, reads: d}]")
    )
    assert results.summary["fidelity"] == "degraded"


def test_a_public_trace_runs_on_a_public_network(write, corpus):
    path = write(f"""
        topology:
          from: {corpus}/topology-zoo/Garr201201.graphml
          assume: {{rate: 1 Gbit/s}}
          each_site: {{workers: 2}}
          sites: {{bo: {{storage: 1 TB}}}}
        datasets: {{events: {{at: bo, files: 50, size: 200 MB}}}}
        jobs: [{{from: {corpus}/swf/LCG-2005.swf, first: 500, reads: {{dataset: events, per_job: 2, zipf: 0.7}}}}]
        scale: {{time: 5000, data: 5000}}
    """)
    results = run(path)
    assert (results.summary["jobs_done"], results.summary["fidelity"]) == ("500", "degraded")
    assert float(results.summary["makespan_s"]) > 48_862
    assert sum(int(row["bytes"]) for row in results.transfers) == 500 * 2 * 200_000_000
    assert "the shortest delay in use became" in results.report
