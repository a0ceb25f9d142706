"""Tests of reading WfFormat workflows."""

import json

import pytest

from testbed.formats.jobs.wfformat import read_wfformat
from testbed.model.errors import InputError


def file(link, name, size=1_000_000):
    return {"link": link, "name": name, "size": size}


def instance(**changes):
    tasks = {
        "split": {
            "runtime": 2,
            "files": [file("input", "/raw/in [1]"), file("output", "a/x"), file("output", "a_x", 5)],
        },
        "left": {
            "runtime": 3,
            "cores": 2,
            "parents": ["split"],
            "files": [file("input", "a/x"), file("output", "out")],
        },
        "right": {"runtime": 1, "files": [file("input", "a_x", 5)]},
    }
    jobs = [{"name": name, **task, **changes.get(name, {})} for name, task in tasks.items()]
    return json.dumps({"schemaVersion": changes.get("version", "1.0"), "workflow": {"jobs": jobs}})


def test_files_flow_from_task_to_task_and_copies_are_planned_apart(write, simulate):
    write(instance(), "flow.json")
    text = "topology: {sites: {a: {workers: 2, cpus: 2}}}\njobs: [{name: w, from: flow.json, count: 2, every: 1 min}]"
    run = simulate(text, "allocator=reservations")
    assert [(each.file, each.size_bytes) for each in run.jobs["w-1-right"].final_attempt.transfers] == [
        ("outputs/w-1-split/a_x~2", 5)
    ]
    assert [(event.group, event.t) for event in run.logged("group_booked")] == [("w-0", 0), ("w-1", 60)]
    assert [job.cpus for job in run.jobs.values() if job.name.endswith("left")] == [2, 2]
    assert "1 task made to wait for the writer of an input too" in " ".join(run.experiment.notes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"left": {"parents": ["splot"]}}, 'left has the parent "splot", which is no task; did you mean "split"'),
        ({"split": {"parents": ["left"]}}, "these tasks wait for each other: split -> left -> split"),
        ({"left": {"runtime": -1}}, r"Expected `float` >= 0.0 - at `\$.workflow.jobs\[1\].runtime`"),
        ({"left": {"runtime": None}}, "left has no run time"),
        ({"left": {"name": "split"}}, 'two tasks are called "split"'),
        ({"left": {"files": [file("output", "a_x", 5)]}}, "which both split and left write"),
        ({"version": "2.0"}, "WfFormat 2.0 is not known"),
    ],
)
def test_a_broken_workflow_is_refused_by_name(write, changes, message):
    with pytest.raises(InputError, match=rf"flow\.json: .*{message}"):
        read_wfformat(write(instance(**changes), "flow.json"))


@pytest.mark.parametrize(
    ("name", "tasks", "dependencies", "run_s", "input_bytes"),
    [
        ("montage", 58, 114, 221.726, 17_862_229),
        ("epigenomics", 41, 48, 539.307, 203_610_320),
        ("1000genome", 52, 76, 2771.295, 2_577_769_347),
        ("blast", 43, 120, 382.913, 5_112_433_528),
        ("bacass", 11, 14, 3961.87, 227_097_279),
        ("seismology", 101, 100, 71.893, 922_530),
    ],
)
def test_public_instances_of_every_version(corpus, simulate, name, tasks, dependencies, run_s, input_bytes):
    paths = sorted(corpus.glob(f"wfformat/{name}-*.json"))
    for trace in map(read_wfformat, paths):
        assert (len(trace.jobs), sum(len(job.after) for job in trace.jobs)) == (tasks, dependencies)
        assert sum(job.run_s for job in trace.jobs) == pytest.approx(run_s, abs=0.001)
        assert [sum(dataset.sizes.values()) for dataset in trace.datasets.values()] == [input_bytes]
    run = simulate(f"topology: {{sites: {{a: {{workers: 4, cpus: 8}}}}}}\njobs: [{{from: {paths[0]}}}]")
    assert run.metrics["jobs_done"] == tasks
