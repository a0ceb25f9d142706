"""Tests of quantities that are drawn at random."""

import itertools
import math
import statistics
from collections import Counter

import pytest

from testbed.model.errors import InputError
from testbed.model.file.experiment import ExperimentEntry
from testbed.model.file.schema import validate

GRID = "topology: {sites: {a: {workers: 400, storage: 1 PB}}}\ndatasets: {d: {at: a, files: 12, size: 1 B}}\n"


@pytest.mark.parametrize(
    ("law", "mean", "deviation"),
    [
        ("{uniform: [2 s, 4 s]}", 3, 2 / math.sqrt(12)),
        ("{log_uniform: [8.69 s, 71052 s]}", 7886, 14_760),
        ("{poisson: 1 min}", 60, 60),
        ("{weibull: {scale: 10 s, shape: 2}}", 8.862, 4.633),
        ("{log_normal: {median: 5997 s, sigma: 0.01826}}", 5998, 109.5),
        ("{hyper_exponential: [{share: 3.46 %, mean: 4902 s}, {share: 96.54 %, mean: 263.2 s}]}", 423.7, 1272),
    ],
)
@pytest.mark.slow
def test_draws_have_the_laws_mean_and_spread(load, law, mean, deviation):
    experiment = load(f"{GRID}jobs: [{{count: 20000, compute: {law}, every: {law}}}]")
    gaps = [later.job.submit_s - spec.job.submit_s for spec, later in itertools.pairwise(experiment.specs)]
    for values in (gaps, [spec.compute_s for spec in experiment.specs]):
        assert statistics.fmean(values) == pytest.approx(mean, abs=4 * deviation / math.sqrt(20000))
        assert statistics.pstdev(values) == pytest.approx(deviation, rel=0.2)
    saved = experiment.entry.model_dump(mode="json", by_alias=True, exclude_none=True)
    assert validate(ExperimentEntry, saved) == experiment.entry


def test_sizes_speeds_counts_and_sets_are_drawn_by_the_seed(load):
    text = GRID + "jobs: [{count: 3000, reads: {dataset: d, sets: 3, zipf: 1, per_job: [1, 4]}}]"
    drawn = ("datasets.d.size={uniform: [1 kB, 1 MB]}", "topology.sites.a.speed={uniform: [1, 3]}")
    one, same, other = load(text, *drawn), load(text, *drawn), load(text, *drawn, "seed=2")
    assert one.datasets == same.datasets != other.datasets
    assert statistics.fmean(one.network.sites["a"].speeds) == pytest.approx(2, abs=0.1)
    reads = [[int(read.file[2:]) for read in spec.job.inputs] for spec in one.specs]
    assert {len(files) for files in reads} == {1, 2, 3, 4}
    assert all(files == list(range(files[0], files[0] + len(files))) for files in reads)
    assert Counter(files[0] for files in reads) == pytest.approx({0: 1636, 4: 818, 8: 545}, rel=0.1)


@pytest.mark.parametrize(
    ("law", "message"),
    [
        ("{unifrom: [1 s, 2 s]}", 'did you mean "uniform"'),
        ("{uniform: [2 s, 1 s]}", "give the least first"),
        ("{uniform: [1, 2]}", "has no unit"),
        ("{log_uniform: [0 s, 1 s]}", "above 0"),
        ("{weibull: {scale: 1 s}}", "give {scale: ..., shape: ...}"),
        ("{hyper_exponential: [{share: 5 %, mean: 1 s}]}", "add up to 100 %"),
    ],
)
def test_a_bad_distribution_is_refused(load, law, message):
    with pytest.raises(InputError) as raised:
        load(f"{GRID}jobs: [{{compute: {law}}}]")
    assert ":3: jobs[0].compute: " in str(raised.value)
    assert message in str(raised.value)
