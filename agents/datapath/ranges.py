"""Sets of byte ranges."""


def merged(ranges: list[tuple[int, int]], start: int, end: int) -> list[tuple[int, int]]:
    """`ranges` with one more, joined to those that it touches."""
    apart = []
    for low, high in ranges:
        if high < start or end < low:
            apart.append((low, high))
        else:
            start, end = min(start, low), max(end, high)
    return [*apart, (start, end)]
