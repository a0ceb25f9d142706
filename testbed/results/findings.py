"""What a reader should take from the results, in a few sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from testbed.model.errors import counted
from testbed.results.comparison import Combination, Comparison, format_metric, title_of
from testbed.results.expectations import Outcome, outcomes
from testbed.results.judged import JudgedRun

_MOST_LISTED = 4


def findings(comparison: Comparison) -> list[str]:
    runs = comparison.runs
    headline = _single(runs[0]) if len(runs) == 1 else _compared(comparison)
    figures = [*headline, *_bottlenecks(comparison), *_listed(_shortfalls(runs)), *_expected(outcomes(runs))]
    if simulated := sum(run.saved.simulated for run in runs):
        whose = "These times" if simulated == len(runs) else f"The times of {counted(simulated, 'run')}"
        figures.append(f"{whose} are simulated, not measured.")
    if all(run.verdict.status == "ok" for run in runs):
        return figures + ["Fidelity is ok: the machine kept up with what was asked of it."] * (simulated < len(runs))
    return [*_listed(_warnings(runs)), *figures]  # Nobody should read a doubtful figure before its warning.


def _single(run: JudgedRun) -> Iterator[str]:
    shown = {name: format_metric(name, value) for name, value in run.metrics.items()}
    if run.metrics["mean_response_s"] is not None:
        yield (
            f"{counted(run.done_count, 'job')} finished in {shown['makespan_s']}, with a mean response of "
            f"{shown['mean_response_s']}, of which {shown['mean_overhead_s']} was waiting and I/O. "
            f"{shown['wan_bytes']} crossed the WAN."
        )
    yield from run.remarks[:_MOST_LISTED]


def _expected(results: Sequence[Outcome]) -> list[str]:
    statuses = Counter(outcome.status for outcome in results)
    if not results:
        return []
    skipped = f"; {statuses['not run']:,} more had no runs to check" * bool(statuses["not run"])
    misses = (
        f"Missed: {outcome.subject} was {outcome.found}, and expected {outcome.expected}."
        for outcome in results
        if outcome.status == "missed"
    )
    checked = counted(statuses["met"] + statuses["missed"], "expectation")
    return [f"{statuses['met']:,} of {checked} met{skipped}.", *_listed(misses, "expectation")]


def _ranked(comparison: Comparison) -> list[tuple[float, Combination]]:
    # Leaving jobs undone would otherwise look like speed.
    eligible = [each for each in comparison.combinations if not any(run.metrics["jobs_failed"] for run in each.runs)]
    means = [(mean, each) for each in eligible if (mean := each.mean(comparison.metric)) is not None]
    return sorted(means, key=lambda pair: pair[0])


def _compared(comparison: Comparison) -> Iterator[str]:
    metric, ranked = comparison.metric, _ranked(comparison)
    if not ranked:
        return
    (least, low), (most, high) = ranked[0], ranked[-1]
    lows, highs = low.values(metric), high.values(metric)
    if low is high:
        spread = (
            f" (from {format_metric(metric, min(lows))} to {format_metric(metric, max(lows))})" if len(lows) > 1 else ""
        )
        mean = format_metric(metric, least)
        yield f"For {low.label}, {title_of(metric)} was {mean} over {counted(len(lows), 'run')}{spread}."
        return
    if min(len(lows), len(highs)) == 1:
        caution = "Each ran once, so chance may explain a difference: set repeats to see its spread."
    else:
        caution = (
            f"These are means over repeats, whose ranges {'overlap' if max(lows) >= min(highs) else 'do not overlap'}."
        )
    gap = f", {1 - least / most:.0%} less than" if most > 0 else ", against"
    yield (
        f"The lowest {title_of(metric)} was {format_metric(metric, least)}, with {low.label}{gap} the highest, "
        f"{format_metric(metric, most)} with {high.label}."
    )
    yield caution
    changes = [f"{each.label} {change:+.0%}" for _, each in ranked if (change := comparison.change(each)) is not None]
    if changes:
        yield f"Against {comparison.baseline}, {title_of(metric)}: {'; '.join(changes)}."


def _bottlenecks(comparison: Comparison) -> Iterator[str]:
    ranked = [each for _, each in _ranked(comparison)] or comparison.combinations
    for each in ranked[:1] + ranked[1:][-1:]:
        if (run := each.runs[0]).bottleneck:
            yield f"{f'In run {run.name} the' if len(comparison.runs) > 1 else 'The'} bottleneck was {run.bottleneck}."


def _shortfalls(runs: Sequence[JudgedRun]) -> Iterator[str]:
    for run in runs:
        total, name = counted(run.saved.manifest.job_count, "job"), f"run {run.name}" if len(runs) > 1 else "the run"
        if run.saved.outcome != "complete":
            yield f"No times are given for {name}: it was {run.saved.outcome}, {run.done_count:,} of {total} done."
        elif failures := run.failures:
            reason = Counter(job.reason for job in failures).most_common(1)[0][0]
            example = next(job.name for job in failures if job.reason == reason)
            yield f"In {name}, {len(failures):,} of {total} did not succeed, such as {example}: {reason}."
        if failed := [ending for ending in run.saved.copy_endings.values() if ending.reason]:
            first = run.saved.copies[failed[0].copy]
            yield (
                f"In {name}, {len(failed):,} of {counted(len(run.saved.copies), 'transfer')} between appliances "
                f"failed, such as {first.name} to {first.site}: {failed[0].reason}."
            )


def _warnings(runs: Sequence[JudgedRun]) -> Iterator[str]:
    return (
        f"Fidelity is degraded{f' in run {run.name}' if len(runs) > 1 else ''}, so its times may be wrong: "
        f"{'; '.join(item.finding for item in run.verdict.concerns)}. {run.verdict.advice}".rstrip()
        for run in runs
        if run.verdict.status == "degraded"
    )


def _listed(sentences: Iterator[str], noun: str = "run") -> list[str]:
    every = list(sentences)
    more = (
        [f"The like holds for {counted(len(every) - _MOST_LISTED, f'more {noun}')}."]
        if len(every) > _MOST_LISTED
        else []
    )
    return every[:_MOST_LISTED] + more
