"""What a planner's bookings, rejections and samples of its schedule add up to."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from testbed.model import events

BIN = 0.05
# The band of utilization at which Gehr and Schneider give their figures.
_HALF_LOAD = (0.45, 0.50)
_FEWEST_SAMPLES = 100
_MOST_BOOKINGS_DRAWN = 1500


@dataclass
class Reservations:
    """Each of `samples` is a time, the utilization, the fragmentation, and 1 if the request was then rejected."""

    booked: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    bookings: list[tuple[int, events.Booked]] = field(default_factory=list)
    samples: list[tuple[float, float, float, int]] = field(default_factory=list)
    _unanswered: dict[str, events.ScheduleSampled] = field(default_factory=dict)

    def note(self, event: events.ScheduleSampled | events.GroupBooked | events.GroupRejected) -> None:
        if isinstance(event, events.ScheduleSampled):
            self._unanswered[event.group] = event
            return
        if isinstance(event, events.GroupRejected):
            self.causes[event.cause or "unknown"] += 1
        else:
            self.booked += 1
            if len(self.bookings) < _MOST_BOOKINGS_DRAWN:
                self.bookings += ((self.booked, booking) for booking in event.bookings if booking.end_s is not None)
        if sample := self._unanswered.pop(event.group, None):
            self.samples.append(
                (sample.t, sample.utilization, sample.fragmentation, isinstance(event, events.GroupRejected))
            )

    @property
    def requests(self) -> int:
        return self.booked + self.causes.total()

    def metrics(self) -> dict[str, float]:
        if not self.requests:
            return {}
        figures: dict[str, float] = {"workflows": self.requests, "rejection_ratio": self.causes.total() / self.requests}
        figures |= {f"{cause}_rejections": count for cause, count in sorted(self.causes.items())}
        if self.samples:
            _, utilization, fragmentation, rejected = np.array(self.samples).T
            figures |= {"booked_utilization": utilization.mean(), "mean_fragmentation": fragmentation.mean()}
            figures |= _against_utilization(utilization, rejected) | _at_half_load(utilization, fragmentation, rejected)
        return {name: value if isinstance(value, int) else float(value) for name, value in figures.items()}


def _against_utilization(utilization: np.ndarray, rejected: np.ndarray) -> dict[str, float]:
    tenths = [rejected[(utilization * 10).astype(int) == tenth] for tenth in range(10)]
    rates = [tenth.mean() for tenth in tenths if len(tenth) >= _FEWEST_SAMPLES]
    return {"least_rejection_step": np.diff(rates).min()} if len(rates) > 1 else {}


def _at_half_load(utilization: np.ndarray, fragmentation: np.ndarray, rejected: np.ndarray) -> dict[str, float]:
    band = (utilization >= _HALF_LOAD[0]) & (utilization < _HALF_LOAD[1])
    if band.sum() < _FEWEST_SAMPLES:
        return {}
    # Utilization still varies within the band, so it is a term of the fit too.
    terms = np.column_stack([fragmentation[band], utilization[band], np.ones(band.sum())])
    return {
        "half_load_fragmentation_p1": np.percentile(fragmentation[band], 1),
        "half_load_fragmentation_p99": np.percentile(fragmentation[band], 99),
        "half_load_rejection_ratio": rejected[band].mean(),
        "half_load_rejection_slope": np.linalg.lstsq(terms, rejected[band], rcond=None)[0][0],
    }
