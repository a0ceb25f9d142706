"""What a user's own allocator can count on, even if it was written without care."""

import pytest

import testbed
from testbed.formats.files.scripts import forget_scripts
from testbed.model.errors import PolicyError
from tests.support import cli, rows

EXPERIMENT = """
    engine: simulate
    topology: {sites: {a: {workers: 3, speed: [1, 2, 5], storage: 1 GB, worker_cache: 1 GB}}}
    datasets: {d: {at: a, files: 3, size: 1 kB}}
    jobs: [{count: 20, compute: 1 s, every: {poisson: 10 s}, reads: {dataset: d, per_job: 1}}]
    allocator: mine.py:Mine
"""


@pytest.fixture
def with_allocator(write):
    def with_allocator(*lines, imports=""):
        body = "".join(f"\n        {line}" for line in lines)
        write(
            f"import testbed\n{imports}\nclass Mine(testbed.Allocator):\n    def place(self, job, grid):{body}",
            "mine.py",
        )
        return write(EXPERIMENT)

    return with_allocator


@pytest.mark.slow
def test_a_run_owes_nothing_to_those_before_it_or_to_unseeded_chance(with_allocator, write, tmp_path):
    write("import itertools\nturns = itertools.count()", "helper.py")
    choice = "next(helper.turns) + random.randrange(2) + numpy.random.randint(2)"
    path = with_allocator(f"return grid.workers[({choice}) % 3]", imports="import helper, numpy, random")
    cli("run", path, "--set", "repeats=2", "--out", tmp_path / "both")
    cli("run", path, "--set", "seed=2", "--out", tmp_path / "second")
    assert rows(tmp_path / "both/runs/2-r2/jobs.csv") == rows(tmp_path / "second/runs/1/jobs.csv")


@pytest.mark.slow
def test_two_versions_of_an_allocator_each_get_their_own_modules(with_allocator, write, tmp_path):
    path = with_allocator("return grid.workers[helper.NUMBER]", imports="import helper")
    for number in (0, 1):
        write((tmp_path / "mine.py").read_text(), f"v{number}/mine.py")
        write(f"NUMBER = {number}", f"v{number}/helper.py")
    results = testbed.run(path, {"vary.allocator": ["v0/mine.py:Mine", "v1/mine.py:Mine"]}, out=tmp_path / "out")
    assert [row["worker"] for row in results.jobs()] == ["a-w0"] * 20 + ["a-w1"] * 20


@pytest.mark.slow
def test_a_study_stops_when_its_allocator_is_edited(with_allocator, tmp_path):
    path = with_allocator(
        "pathlib.Path(__file__).open('a').write('#')", "return grid.workers[0]", imports="import pathlib"
    )
    said = cli("run", path, "--set", "repeats=3", "--out", tmp_path / "out", status=2).stderr
    assert "mine.py: it has changed since the study began" in said
    assert len(rows(tmp_path / "out/summary.csv")) == 1


def test_a_timer_never_looks_early(with_allocator, simulate):
    path = with_allocator(
        "if job.name not in vars(self):",
        "    vars(self)[job.name] = grid.now",
        "    self.set_timer(0.3)",
        "return grid.workers[0] if grid.now - vars(self)[job.name] >= 0.3 else None",
    )
    run = simulate(path, "jobs.0.compute=0 s")
    assert [job.started_s - job.submitted_s for job in run.jobs.values()] == pytest.approx([0.3] * 20, abs=1e-3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("grid.holders(job.inputs)", "is neither one of job.inputs nor the name of a file"),
        ("grid.replicas('d')", "'d' is neither"),
        ("return grid.workers[0].name", "'a-w0', which is not a Worker"),
        ("deep.divide()", r"division by zero at \S+deep.py:2, called from \S+mine.py:5"),
    ],
)
def test_a_slip_is_named(with_allocator, simulate, write, line, message):
    forget_scripts()
    write("def divide():\n    return 1 / 0", "deep.py")
    with pytest.raises(PolicyError, match=message):
        simulate(with_allocator(line, imports="import deep" if "deep" in line else ""))


@pytest.mark.slow
def test_the_chosen_metric_stays_chosen_and_a_misspelt_one_costs_no_results(write, tmp_path):
    path, out = write(EXPERIMENT), tmp_path / "out"
    varied = "vary.allocator=[random, data-partitioning-all-items]"
    flags = ["--set", varied, "--set", "repeats=2", "--metric", "worker_hits", "--out", out]
    said = cli("run", path, *flags, status=2, draw_report=True)
    assert "worker_hit_ratio" in said.stderr and (out / "report.html").exists()
    cli("report", out, "--metric", "worker_hit_ratio")
    assert {row["metric"] for row in testbed.Results(out).comparison()} == {"worker_hit_ratio"}
