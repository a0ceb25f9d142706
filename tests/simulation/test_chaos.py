import pytest

from tests.chaos import ROUNDS, assert_nothing_was_lost, chaotic

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(ROUNDS or 60))
def test_random_faults_lose_no_job_and_count_none_twice(simulate, seed):
    text, mild = chaotic(seed, commands=False)
    saved = simulate(text).saved  # Which audits jobs, bytes, CPUs and storage.
    assert_nothing_was_lost(saved, mild)
    assert all(loss.asked for loss in saved.losses)
