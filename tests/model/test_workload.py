"""Tests of how job entries expand into single jobs, with their inputs, dependencies and commands."""

import subprocess
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed.model.errors import InputError
from testbed.model.resolved.commands import fill
from testbed.model.resolved.jobs import Input

GRID = """
topology:
  sites: {a: {workers: 1, storage: 1 TB}, b: {storage: 1 TB}}
  links: [{between: [a, b], rate: 1 Gbit/s}]
"""
EVENTS = GRID + "datasets: {events: {at: a, files: 20, size: 8 MB}}\n"


def jobs_of(experiment):
    return {spec.job.name: spec.job for spec in experiment.specs}


def test_count_and_each_number_their_jobs(load):
    jobs = jobs_of(
        load(EVENTS + "jobs: [{name: n, count: 2, submit: 1 s, every: 2 s}, {name: e, each: events/1?}, {}]")
    )
    assert list(jobs) == ["n-0", "n-1", *(f"e-{index}" for index in range(10)), "job2"]
    assert [jobs[name].submit_s for name in ("n-0", "n-1")] == [1, 3]
    assert jobs["e-3"].inputs == (Input("events/13", 8_000_000),)


def test_reads_take_names_ranges_and_the_jobs_own_number(load):
    text = EVENTS + "jobs: [{name: j, count: 2, reads: ['events/{index}', {file: events/5, offset: 7 MB}]}]"
    assert jobs_of(load(text))["j-1"].inputs == (
        Input("events/1", 8 * 10**6),
        Input("events/5", 10**6, 7 * 10**6, False),
    )


def test_patterns_match_as_a_shell_does(load, write):
    for name in ("a.fa", ".hidden.fa", "deep/b.fa", "c.txt"):
        write("x", f"data/{name}")

    def matched(pattern):
        text = GRID + f"datasets: {{g: {{at: a, from: data}}}}\njobs: [{{each: '{pattern}'}}]"
        return [spec.job.inputs[0].file for spec in load(text).specs]

    assert matched("g/*.fa") == ["g/a.fa"]
    assert matched("g/**/*.fa") == ["g/a.fa", "g/deep/b.fa"]
    assert len(matched("g")) == 4


def test_reading_an_output_waits_for_its_writer(load):
    text = """jobs:
      - {name: use, reads: [model.bin, make-1/part]}
      - {name: train, writes: {model.bin: 2 MB}}
      - {name: make, count: 2, writes: {part: 1 MB}}
      - {name: last, after: [make, use]}
    """
    jobs = jobs_of(load(GRID + text))
    assert jobs["use"].after == ("train", "make-1")
    assert jobs["use"].inputs[0] == Input("outputs/train/model.bin", 2_000_000)
    assert jobs["last"].after == ("make-0", "make-1", "use")


def test_draws_follow_zipf_and_only_the_seed_changes_them(load):
    text = EVENTS + "jobs: [{count: 4000, reads: {dataset: events, per_job: 1, zipf: 1}}]"

    def drawn(*settings):
        return [spec.job.inputs[0].file for spec in load(text, *settings).specs]

    counts = Counter(drawn())
    assert counts["events/0"] / counts["events/3"] == pytest.approx(4, rel=0.25)
    assert drawn() == drawn("allocator=random") != drawn("seed=2")


def test_a_steep_draw_of_every_file_ends_and_repeats_none(load):
    spec = load(EVENTS + "jobs: [{reads: {dataset: events, per_job: 20, zipf: 10}}]").specs[0]
    assert len(set(spec.job.inputs)) == 20


def test_spread_deals_files_out_and_at_copies_them(load):
    text = GRID + "datasets: {s: {spread: [a, b], files: 3, size: 1 MB}, c: {at: [a, b], size: 1 MB}}"
    spread, copied = load(text).datasets
    assert [file.sites for file in spread.files] == [("a",), ("b",), ("a",)]
    assert copied.files[0].sites == ("a", "b")


def test_a_link_out_of_a_dataset_is_noted_and_never_an_input(load, write, tmp_path):
    write("x", "data/real")
    (tmp_path / "data/inner").symlink_to("real")
    (tmp_path / "data/outer").symlink_to(tmp_path / "data/real")
    text = GRID + "datasets: {g: {at: a, from: data}}\n"
    assert "without crossing the network" in load(text + "jobs: [{reads: g/inner}]").notes[0]
    with pytest.raises(InputError, match="leaves the dataset"):
        load(text + "jobs: [{each: g/*}]")


@given(st.text(st.sampled_from("a '\"$()`\\;*{}\n#é"), min_size=1, max_size=12))
def test_a_filled_name_is_one_word_however_the_user_quotes_it(name):
    template = """printf '[%s]' {name} "<{name}>" '<{name}>' "$(printf '%s.' {name})" \\" {index}"""
    printed = subprocess.check_output(["sh", "-c", fill(template, {"name": name, "index": "7"})], text=True)
    assert printed == f'[{name}][<{name}>][<{name}>][{name}.]["][7]'


def test_other_braces_are_left_alone():
    template = "awk '{print $1}' ${name} {a,b} {}"
    assert fill(template, {"name": "x"}) == template
