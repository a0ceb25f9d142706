import asyncio
import importlib

import numpy as np
import pytest

import testbed
from tests.support import rows

EXPERIMENT = "topology: {sites: {a: {workers: 1}}}\njobs: [{name: '=j', count: 4, compute: 10 s, writes: 1 B}]\n"


def test_an_experiment_runs_from_a_notebook_and_its_tables_load_again(write, tmp_path, monkeypatch):
    async def cell():  # A notebook's cells run inside an event loop.
        return testbed.run(write(EXPERIMENT), {"engine": "simulate", "vary.topology.sites.a.workers": np.array([1, 2])})

    monkeypatch.chdir(tmp_path)
    results = testbed.Results(asyncio.run(cell()).folder)
    assert [row["makespan_s"] for row in results.summary()] == pytest.approx([40, 20])
    assert list(results.summary()[0]) == list(rows(results.folder / "summary.csv")[0])
    assert [(row["run"], row["job"]) for row in results.jobs("2-2")] == [("2-2", f"=j-{n}") for n in range(4)]
    assert len(results.transfers()) == 8
    assert [row["difference"] for row in results.comparison()] == [None, pytest.approx(-20)]
    assert results.report.exists() and "The lowest makespan was 20 s" in repr(results)


def test_an_imported_class_stands_for_its_file(write, tmp_path, monkeypatch):
    write(
        "import testbed\nclass First(testbed.Allocator):\n    place = lambda _, job, grid: grid.workers[0]", "firsts.py"
    )
    monkeypatch.syspath_prepend(tmp_path)
    settings = {
        "engine": "simulate",
        "allocator": importlib.import_module("firsts").First,
        "topology.sites.a.workers": 4,
    }
    assert {row["worker"] for row in testbed.run(write(EXPERIMENT), settings, out=tmp_path / "out").jobs()} == {"a-w0"}


def test_a_mistake_is_raised_with_its_place(write, tmp_path):
    with pytest.raises(testbed.Error, match=r"^--set jobs.0.cpus=0: jobs\[0\].cpus: expected"):
        testbed.run(write(EXPERIMENT), {"jobs.0.cpus": 0}, out=tmp_path / "out")
