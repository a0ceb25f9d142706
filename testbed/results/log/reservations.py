"""A planner's bookings, rejections and samples of its schedule, gathered from a run's log."""

from collections import Counter
from dataclasses import dataclass, field

from testbed.model import events

_MOST_BOOKINGS_DRAWN = 1500


@dataclass
class Reservations:
    """A tally of a planner's answers in one run.

    `booked` counts the groups that were booked, and `causes` the rejected groups by cause. `bookings` holds the first
    bookings, each with its group's number. Each of `samples` is a time, the utilization, the fragmentation, and 1 if
    the request was then rejected.
    """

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
