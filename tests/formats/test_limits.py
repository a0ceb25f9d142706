"""Tests that input which would take minutes, or all the memory, is refused first."""

import gzip

import pytest

from testbed.engines.emulation.planner import NetworkPlanner
from testbed.model.errors import InputError

ONE = "topology: {sites: {a: {workers: 1, storage: 1 PB}}}\n"
LAUGHS = "x0: &x0 [a, a, a, a, a, a, a, a, a, a]\n" + "".join(
    f"x{n}: &x{n} [{f'*x{n - 1}, ' * 10}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ONE + "#" * (5 << 20), "limit of 4 MiB"),
        (LAUGHS, "aliases expanded"),
        (f"jobs: {'[' * 60}{']' * 60}", "nested too deeply"),
        (f"jobs: {'[' * 100_000}", "nested too deeply"),
        ("topology: {sites: {a: {copies: 10000}, b: {}}}", "10,001 sites"),
        ("topology: {sites: {a: {copies: 10000, workers: 10000}}}", "100,000,000 workers"),
        (ONE + "jobs: [{count: 3000000}, {count: 3000000}]", "at most 5,000,000 jobs"),
        (
            ONE + "datasets: {d: {at: a, files: 3000000, size: 1 B}, e: {at: a, files: 3000000, size: 1 B}}",
            "5,000,000 files",
        ),
        (ONE + "jobs: [{name: a, count: 20000}, {count: 20000, after: a}]", "past the limit of 100,000,000"),
        (ONE + "vary: {seed: [1, 2]}\nrepeats: 99999999999", "the limit is 100,000"),
    ],
    ids=lambda value: value[:30],
)
def test_input_past_a_limit_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("name", ["jobs.csv.gz", "jobs.swf.gz"])
def test_too_long_a_file_of_jobs_is_refused_unread(load, tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(b"1\n" * 6_000_000, 1))
    with pytest.raises(InputError, match="more than the limit of 5,000,000"):
        load(f"{ONE}jobs: [{{from: {name}}}]")


def test_the_emulator_refuses_more_hosts_than_it_can_make(load, tmp_path):
    with pytest.raises(InputError, match="4,000 workers; use --engine simulate"):
        NetworkPlanner(load("topology: {sites: {a: {workers: 4001}}}"), tmp_path)
