import pytest

from agents.system.scheduling import ThreadTimes
from agents.worker.waits import delay_s


@pytest.mark.parametrize(
    ("ran_s", "waited_s", "cpus", "delayed_s"),
    [
        pytest.param(0.25, 0.75, 1, 0.75, id="one thread among rivals"),
        pytest.param(0.1, 0.2, 4, 0.2, id="one thread that also sleeps"),
        pytest.param(2, 2, 1, 0, id="four threads that got more than their one CPU"),
        pytest.param(2, 2, 4, 0.5, id="four threads that got two of their four CPUs"),
        pytest.param(0, 0, 1, 0, id="asleep"),
    ],
)
def test_only_waits_that_the_jobs_own_cpus_would_spare_it_are_a_delay(ran_s, waited_s, cpus, delayed_s):
    assert delay_s(ThreadTimes(ran_s, waited_s), 1.0, cpus) == pytest.approx(delayed_s)
