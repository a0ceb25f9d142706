"""The record of what a job asked of /chirp."""

from agents.remotes.trace import MOST_RUNS, Asked, Trace


def reading(trace, path, *ranges):
    trace.note_request(Asked.OPEN, "a", path)
    read = trace.first_read("a", path, 10**9, ranges[0][0], is_declared=False)
    for offset, size_bytes in ranges:
        trace.note_read(read, offset, size_bytes)


def test_sequential_reads_make_one_run_even_if_two_arrive_swapped():
    reading(trace := Trace(), "d/0", (0, 10), (10, 10), (30, 10), (20, 10), (40, 10), (500, 5), (100, 5))
    [read], _ = trace.summary([])
    assert [run[:3] for run in read["runs"]] == [(0, 50, 5), (500, 5, 1), (100, 5, 1)]


def test_the_record_is_bounded_and_still_counts_every_byte():
    reading(trace := Trace(), "d/0", *((number * 100, 10) for number in range(2 * MOST_RUNS)))
    [read], _ = trace.summary([])
    assert len(read["runs"]) == MOST_RUNS + 1 and read["size_bytes"] == 20 * MOST_RUNS


def test_only_requests_that_the_reads_would_not_repeat_are_counted():
    trace = Trace()
    for path in ("", "d", "d/0", "e", "e", "e/1"):
        trace.note_request(Asked.LOOKUP, "a", path)
    trace.note_request(Asked.LISTING, "a", "d")
    trace.note_request(Asked.LOOKUP, "a", "d/listed")
    trace.note_request(Asked.MISSING, "a", "e/none")
    trace.note_request(Asked.MISSING, "a", "e/none")
    trace.note_request(Asked.OTHER, "b", "outputs/j/x")
    reading(trace, "d/0", (0, 10))
    [read], elsewhere = trace.summary([])
    assert (read["listed"], read["requests"], elsewhere) == (True, 4, 1)
