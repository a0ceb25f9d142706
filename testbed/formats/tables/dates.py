"""A column of dates, as spreadsheets write them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from testbed.model.errors import InputError

DATE = re.compile(r"(\d{1,4})([-/.])(\d{1,2})\2(\d{1,4})(?:[ T,]+(.+))?")


@dataclass(frozen=True, slots=True)
class Date:
    """A date as it was written, kept so until the whole column has shown whether days or months come first."""

    numbers: tuple[int, int, int]
    time: str
    place: str = field(compare=False)


def timestamps(dates: list[Date]) -> list[float]:
    """Return the dates as seconds since 1970, or refuse a column whose order of day and month is in doubt."""
    orders: dict[str, Callable[[int, int, int], tuple[int, int, int]]] = {"year": lambda *ymd: ymd}
    if dates[0].numbers[0] < 100:
        orders = {"day": lambda d, m, y: (y, m, d), "month": lambda m, d, y: (y, m, d)}
    readings, failures = [], []
    for order in orders.values():
        try:
            readings.append([_timestamp(date, order(*date.numbers)) for date in dates])
        except InputError as error:
            failures.append(error)
    if not readings:
        raise failures[0]
    if len(set(map(_since_earliest, readings))) > 1:  # Only the gaps matter, so either reading will do if they agree.
        problem = "in these dates either the day or the month could be first; save them as 2026-03-01 08:00:00"
        raise InputError(problem, "submit", place=dates[0].place)
    return readings[0]


def _since_earliest(times_s: list[float]) -> tuple[float, ...]:
    earliest_s = min(times_s)
    return tuple(round(each - earliest_s, 3) for each in times_s)


def _timestamp(date: Date, year_month_day: tuple[int, int, int]) -> float:
    year, month, day = year_month_day
    time = re.sub(r"^(?=\d:)", "0", re.sub(r"\s*UTC$", "Z", date.time))
    if half_day := re.fullmatch(r"(0[1-9]|1[0-2])(:\S+)\s*([AaPp])[Mm]", time):
        hour = int(half_day[1]) % 12
        if half_day[3] in "Pp":
            hour += 12
        time = f"{hour:02}{half_day[2]}"
    if year < 100:
        year += 2000
    try:
        moment = datetime.fromisoformat(f"{year:04}-{month:02}-{day:02} {time}")
    except ValueError:
        raise InputError(
            "this is no date and time; write it as 2026-03-01 08:00:00", "submit", place=date.place
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
