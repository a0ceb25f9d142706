"""A quantity that is far too large or too small gives a result or an InputError, wherever it stands."""

import json
import random
import re
from contextlib import suppress

import pytest

from testbed.model.errors import PolicyError
from tests.combinations import combination
from tests.fuzzing import ROUNDS, places_in, result_or_input_error
from tests.simulation.test_combinations import Case

# By the unit that a value has: the values on both sides of each limit, and some far beyond.
EXTREMES = {
    r"Mbit/s": ["1e-300 bit/s", "1 bit/s", "1e18 bit/s", "1e300 bit/s", "unlimited"],
    r"[kMG]B": ["0 B", "1e-300 B", "1 B", "1e18 B", "1e300 B"],
    r"m?s": ["0 s", "1e-300 s", "1e-12 s", "1e10 s", "1e18 s"],
    r"%": ["1e-300 %", "99.9999999999 %", "1e18 %"],
}
NUMBERS = [0, 1e-300, 1e-9, 10**9, 10**30, 1e300, 10**400]
# The values that are allowed, and can make a run last for centuries.
LONG = ["1 bit/s", "1e18 B", "1e10 s", "99.9999999999 %", 1e-9]


def has_endless_activity(draft):
    """Return whether something happens every few seconds, so that a long run rightly takes long to simulate."""
    return draft.policy == "zonal" or re.search("comes_and_goes|ClockHour", json.dumps(draft.file))


def extremes_of(value):
    if isinstance(value, str):
        return next((values for unit, values in EXTREMES.items() if re.fullmatch(rf"[\d.]+ {unit}", value)), [])
    return NUMBERS if type(value) in (int, float) else []


def absurd(seed):
    """Return a random combination in which one quantity is extreme, and say which."""
    draft, rng = combination(seed), random.Random(f"absurd/{seed}")
    places = [(container, key) for container, key in places_in(draft.file) if extremes_of(container[key])]
    # By key, so that rare keys are tried as often as common ones.
    chosen = rng.choice(sorted({str(key) for _, key in places}))
    container, key = rng.choice([place for place in places if str(place[1]) == chosen])
    container[key] = rng.choice(extremes_of(container[key]))
    if container[key] in LONG and has_endless_activity(draft):
        return absurd(seed + 1_000_000)
    return draft, f"{key}: {json.dumps(container[key]):.30}"


@pytest.mark.parametrize("seed", range(ROUNDS or 22))
def test_an_extreme_quantity_is_simulated_or_refused(tmp_path, seed):
    draft, change = absurd(seed)
    print(change)
    # `reservations` refuses a schedule that is too long only when it comes to need one.
    with result_or_input_error(), suppress(PolicyError if draft.policy == "reservations" else ()):
        assert Case(draft, tmp_path).summary["outcome"] == "complete"
