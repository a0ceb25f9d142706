"""The titles of metrics, and their values as text with units."""

from collections.abc import Callable

from testbed.model.units import (
    format_duration,
    format_number,
    format_rate,
    format_size,
)
from testbed.results.comparison.statistics import Estimate

_TITLES = {
    "makespan_s": "makespan",
    "p95_completion_s": "time to 95% done",
    "mean_response_s": "mean response",
    "mean_overhead_s": "mean overhead",
    "wan_bytes": "WAN traffic",
    "worker_hit_ratio": "worker cache hits",
    "site_hit_ratio": "found at own site",
    "allocated_cpu_s": "CPU time held per job",
    "copied_bytes": "staged or replicated",
    "traffic_per_worker_bps": "traffic per worker",
    "directory_busy_s": "directories busy",
}


def title_of(metric: str) -> str:
    return _TITLES.get(metric, metric.replace("_", " "))


def format_metric(metric: str, value: float | None) -> str:
    formats: dict[str, Callable[[float], str]] = {"s": format_duration, "bytes": format_size, "bps": format_rate}
    formats |= dict.fromkeys(("ratio", "utilization"), "{:.1%}".format)
    if value is None:
        return "\N{EN DASH}"
    return ("\N{MINUS SIGN}" if value < 0 else "") + formats.get(metric.rpartition("_")[2], format_number)(abs(value))


def format_estimate(metric: str, estimate: Estimate | None) -> str:
    if estimate is None:
        return format_metric(metric, None)
    text = format_metric(metric, estimate.mean)
    if estimate.margin is not None:
        text += f" \N{PLUS-MINUS SIGN} {format_metric(metric, estimate.margin)}"
    return text


def format_p(p: float | None) -> str:
    if p is None:
        return ""
    return "< 0.001" if p < 0.001 else f"= {p:.2g}"


def in_points(shown: str) -> str:
    """Return a difference of two shares in points, since a percentage would be taken for a relative change."""
    return f"{shown.replace('%', '')} points" if "%" in shown else shown
