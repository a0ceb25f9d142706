"""The fragmentation measure of Gehr and Schneider."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed import fragmentation
from testbed.policies.reservations.schedule import Place, Schedule


def blocks(*lengths):
    return [free for length in lengths for free in (*[1] * length, 0)]


@pytest.mark.parametrize(
    ("lengths", "p", "expected"),
    [
        ((4, 4, 250), 2, 0.060573),
        ((4, 4, 242), 2, 0.062464),
        ((7,), 2, 0),
        ((7, 7), 2, 1 / 2),
        ((7, 7, 7), 2, 2 / 3),
        ((7,) * 100, 2, 0.99),
        ((4, 4, 250), 3, 0.090161),
        ((30, 10), 2, 0.375),
        ((30, 5, 3, 2), 2, 0.41375),
        ((), 2, 0),
    ],
)
def test_one_dimension(lengths, p, expected):
    assert fragmentation(blocks(*lengths), 1, p=p) == pytest.approx(expected, abs=1e-6)


def test_two_dimensions_in_each_mode():
    free = [4, 4, 1, 3, 3, 0, 2, 2]
    each = [fragmentation(free, 4, mode="weighted", weights={demand: 1}) for demand in (1, 2, 3, 4)]
    assert each == pytest.approx([20 / 49, 2 / 3, 1 / 2, 0])
    assert fragmentation(free, 4) == pytest.approx(0.524943, abs=1e-6)
    assert fragmentation(free, 4, mode="all") == pytest.approx(0.393707, abs=1e-6)
    assert fragmentation(free, 4, mode="weighted", weights={2: 3, 4: 1}) == pytest.approx(0.5)
    assert fragmentation([0, 0], 4) == fragmentation([4, 2], 4) == 0


@given(st.lists(st.integers(0, 9), max_size=30), st.sampled_from([2, 2.5, 3]))
def test_it_equals_the_definition_demand_by_demand(free, p):
    values = []
    for demand in range(1, 11):
        lengths = [len(list(slots)) for enough, slots in itertools.groupby(each >= demand for each in free) if enough]
        values.append(1 - sum(length**p for length in lengths) / sum(lengths) ** p if len(lengths) > 1 else 0)
    assert fragmentation(free, 10, p=p, mode="all") == pytest.approx(sum(values) / 10)
    assert fragmentation(free, 10, p=p) == pytest.approx(sum(values) / (sum(map(bool, values)) or 1))


@pytest.mark.parametrize(
    "options", [{"capacity": 2}, {"mode": "mean"}, {"mode": "weighted"}, {"weights": {1: 1}}, {"p": 0}]
)
def test_nonsense_is_refused(options):
    with pytest.raises(ValueError, match=r"must|cannot"):
        fragmentation([3, 0, 3], **{"capacity": 4} | options)


def test_a_schedule_weighs_its_resources_by_capacity():
    schedule = Schedule([3, 1])
    schedule.take(Place(0, 2, 3, 3))
    schedule.take(Place(1, 0, 1, 1))
    assert schedule.utilization(0, 5) == pytest.approx(4 / 20)
    assert schedule.fragmentation(0, 5) == pytest.approx(0.5 * 3 / 4)
