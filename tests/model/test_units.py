"""Tests of quantities with units."""

import math

import pytest

from testbed.model.units import format_duration, format_rate, format_size, parse_duration, parse_rate, parse_size


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_size, "8 MB", 8_000_000),
        (parse_size, "1.5GiB", 1_610_612_736),
        (parse_size, "0 B", 0),
        (parse_size, "2.5\N{NO-BREAK SPACE}kB", 2500),
        (parse_rate, "100 Mbit/s", 1e8),
        (parse_rate, "100Mbps", 1e8),
        (parse_rate, "1 MB/s", 8e6),
        (parse_rate, "unlimited", math.inf),
        (parse_duration, "45 ms", 0.045),
        (parse_duration, "2h", 7200),
        (parse_duration, "1e-3 s", 0.001),
    ],
)
def test_quantities_are_read_exactly(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text", "complaint"),
    [
        (parse_rate, 100, 'has no unit; write, for example, "100 Mbit/s"'),
        (parse_rate, "100 mbps", '"100 Mbps" or "100 MBps"'),
        (parse_rate, "0 bit/s", "unlimited"),
        (parse_size, "10 Mb", '"10 MB"'),
        (parse_size, "1,5 GB", "comma"),
        (parse_size, "-1 B", "negative"),
        (parse_size, "1e999 B", "too large"),
        (parse_duration, "5 m", "not a unit of duration"),
        (parse_duration, "soon", "not a duration"),
    ],
)
def test_doubtful_quantities_are_refused_with_the_fix(parse, text, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse(text)


def test_figures_are_shown_with_three_digits_and_no_exponent():
    assert [format_size(n) for n in (0, 999, 999_999, 1_234_567)] == ["0 B", "999 B", "1 MB", "1.23 MB"]
    assert [format_duration(s) for s in (0, 0.0451, 0.9999, 12345.6)] == ["0 s", "45.1 ms", "1 s", "12,346 s"]
    assert format_rate(2.5e9) == "2.5 Gbit/s"
