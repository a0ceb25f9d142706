"""Tests of the claims under `expect:`."""

import pytest

from testbed.results.comparison.expectations import outcomes
from testbed.results.judging import judge_all
from tests.support import cli

pytestmark = pytest.mark.slow

STUDY = """
engine: simulate
topology: {sites: {a: {workers: 1}}}
jobs: [{compute: 10 s}]
vary:
  topology.sites.a.speed: [{label: slow, value: 1}, {label: fast, value: 2}]
  jobs.0.count: [1, 3]
expect:
  - {metric: makespan_s, of: {topology.sites.a.speed: slow, jobs.0.count: 3}, value: 33 s, within: 10 %, source: <b>}
  - {metric: makespan_s, order: [fast, slow], by: 50 %}
  - {metric: makespan_s, of: 3, over: 1, at_least: 2.9, at_most: 3.1}
  - {metric: mean_response_s, of: slow, at_most: 15 s}
  - {metric: no_such, of: {topology.sites.a.speed: fast, jobs.0.count: 1}, at_least: 0}
"""


def test_expectations_are_set_beside_the_results_and_a_miss_is_status_1(write, tmp_path):
    printed = " ".join(cli("run", write(STUDY), "--out", tmp_path / "out", status=1, draw_report=True).stdout.split())
    assert [(each.found, each.status) for each in outcomes(judge_all(tmp_path / "out"))] == [
        ("30 s (-9.1%)", "met"),
        *[("5 s, 10 s", "met"), ("15 s, 30 s", "met")],
        *[("3", "met")] * 2,
        *[("10 s", "met"), ("20 s", "missed")],
        ("no figure", "missed"),
    ]
    assert "6 of 8 expectations met" in printed
    assert "Missed: mean response of slow (3) was 20 s, and expected at most 15 s." in printed
    assert "&lt;b&gt;" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("setting", ["topology.sites.a.speed=slow", "vary.topology.sites.a.speed=[slow]"])
def test_a_label_picks_its_case_and_the_others_are_not_checked(write, tmp_path, setting):
    text = STUDY.partition("  - {metric: mean_response_s")[0]
    printed = cli("run", write(text), "--out", tmp_path / "out", "--set", setting).stdout
    assert "2 of 2 expectations met; 1 more had no runs to check" in printed
