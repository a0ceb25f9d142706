"""The charts of progress, of response and transfer times, and of link use."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import StepPatch
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from testbed.results.judged_run import JudgedRun
from testbed.results.log.saved_run import SavedRun
from testbed.results.metrics import traffic
from testbed.results.report.event_marks import mark_events
from testbed.results.report.style import line_style, new_figure, shortened, time_unit

_MOST_LINKS = 5
_LINK_BINS = 120


def progress_chart(runs: Sequence[JudgedRun]) -> Figure:
    figure = new_figure(2.7)
    completed, busy = figure.subplots(1, 2, sharex=True)
    unit, unit_s = time_unit(max(run.saved.last_s for run in runs))
    for number, run in enumerate(runs):
        for axes, (times, counts) in ((completed, run.curves.completed), (busy, run.curves.workers_busy)):
            axes.step(times / unit_s, counts, where="post", **line_style(number))
    for axes, title in ((completed, "Jobs completed"), (busy, "Workers busy")):
        axes.set(title=title, xlabel=f"Time ({unit})", xlim=(0, None), ylim=(0, None))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    _legend_of_runs(figure, completed, runs)
    if all(run.saved.entry.events == runs[0].saved.entry.events for run in runs):
        for axes in (completed, busy):
            mark_events(axes, max((run.saved for run in runs), key=lambda saved: saved.last_s), unit_s)
    return figure


def distribution_chart(runs: Sequence[JudgedRun]) -> Figure:
    figure = new_figure(2.7)
    panels = {
        ("Response time", "jobs"): [run.curves.responses for run in runs],
        ("Transfer time", "transfers"): [run.curves.transfers for run in runs],
    }
    for axes, ((title, noun), curves) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for number, curve in enumerate(curves):
            axes.step(*curve, where="post", **line_style(number))
        axes.set(title=title, xlabel="Duration (s)", ylabel=f"Share of {noun}", ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        every = [value for values, _ in curves for value in values]
        if every and 0 < 100 * np.quantile(every, 0.1) < max(every):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        else:
            axes.set_xlim(left=0)
        if not every:
            axes.text(0.5, 0.5, f"No {noun}", ha="center", transform=axes.transAxes)
    _legend_of_runs(figure, figure.axes[0], runs)
    return figure


def link_chart(run: SavedRun, until_s: float) -> Figure | None:
    """Draw the share of their rate that the busiest links used over time, or return None if no link was sampled."""
    busiest = sorted(traffic.sampled_loads(run), key=lambda load: -load.least_s)[:_MOST_LINKS]
    if not busiest:
        return None
    figure = new_figure(2.2)
    axes = figure.subplots()
    unit, unit_s = time_unit(until_s)
    longest_sample_s = max(sample.interval_s for sample in run.link_samples)
    edges = np.linspace(0, run.last_s, int(min(max(run.last_s / longest_sample_s, 1), _LINK_BINS)) + 1)
    ends = [t for sample in run.link_samples for t in (sample.t - sample.interval_s, sample.t)]
    for number, load in enumerate(load for load in busiest if load.least_s >= busiest[0].least_s / 100):
        busy_s = np.cumsum([part for each_s in load.channel.busy_s(run.link_samples) for part in (0, each_s)])
        shares = np.diff(np.interp(edges, ends, busy_s)) / np.diff(edges)
        axes.stairs(shares, edges / unit_s, linewidth=1.4, label=shortened(str(load.channel), 60), **line_style(number))
    mark_events(axes, run, unit_s)
    axes.set(xlabel=f"Time ({unit})", ylabel="Share of rate", xlim=(0, until_s / unit_s), ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(
        handles=[patch for patch in axes.patches if isinstance(patch, StepPatch)], loc="outside upper center", ncols=2
    )
    return figure


def _legend_of_runs(figure: Figure, axes: Axes, runs: Sequence[JudgedRun]) -> None:
    if len(runs) > 1:
        labels = [shortened(run.name, 36) for run in runs]
        figure.legend(axes.lines, labels, loc="outside upper center", ncols=4 if max(map(len, labels)) < 24 else 3)
