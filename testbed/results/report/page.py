"""report.html: one page that needs nothing else."""

import jinja2

from testbed.model import units
from testbed.model.errors import counted
from testbed.results import traffic
from testbed.results.comparison import Comparison, format_metric, title_of
from testbed.results.findings import findings
from testbed.results.judged import JudgedRun
from testbed.results.report import charts
from testbed.results.report.style import COLOURS, house_style, svg_of
from testbed.results.report.timeline import timeline_chart
from testbed.results.report.topology_map import topology_chart

_MOST_BARS = 60


def render(comparison: Comparison) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "size": units.format_size,
        "rate": units.format_rate,
        "duration": units.format_duration,
        "counted": counted,
        "title_of": title_of,
        "svg": svg_of,
    }
    runs = comparison.runs
    # The first repeat of each combination, as many as there are colours to tell apart.
    drawn = [each.runs[0] for each in comparison.combinations] if len(runs) > len(COLOURS) else list(runs)
    drawn = [run for run in drawn if run.saved.spans][: len(COLOURS)]
    with house_style():
        return environment.get_template("template.html").render(
            comparison=comparison,
            runs=runs,
            drawn=drawn,
            until_s=max((run.saved.last_s for run in drawn), default=0),
            findings=findings(comparison),
            methods=list(dict.fromkeys(sentence for run in runs for sentence in _method(run))),
            same_topology=all(run.saved.entry.topology == runs[0].saved.entry.topology for run in runs),
            with_bars=len(runs) > 1 and len(comparison.combinations) <= _MOST_BARS,
            format_metric=format_metric,
            loads=traffic.loads,
            charts=charts,
            timeline_chart=timeline_chart,
            topology_chart=topology_chart,
        )


def _method(run: JudgedRun) -> list[str]:
    entry, manifest = run.saved.entry, run.saved.manifest
    versions = manifest.versions
    sentences = [
        f"Measured by Grid Testbed {versions['grid-testbed']} (Mininet {versions['mininet']}, "
        f"Python {versions['python']}) on {manifest.kernel} with {counted(manifest.cores, 'core')}."
    ]
    if delay_by := manifest.network.get("delay_by"):
        made_by = {"netem": "the kernel's netem", "delay line": "the testbed's delay line"}.get(delay_by)
        sentences.append(
            "Rates and queues are the kernel's TBF" + (f"; delay, jitter and loss are {made_by}." if made_by else ".")
        )
    window = (
        f"a window of at most {units.format_size(entry.tcp.window)}"
        if entry.tcp.window
        else "buffers that do not limit it"
    )
    sentences.append(f"TCP is the kernel's, with {entry.tcp.congestion} congestion control and {window}.")
    if (entry.scale.time, entry.scale.data) != (1, 1):
        sentences.append(
            f"Scaled: durations were divided by {entry.scale.time:g} and sizes by {entry.scale.data:g}. "
            "All figures are given in the experiment's own units."
        )
    for job in entry.jobs:
        if job.command is not None:
            sentences.append(
                "Jobs with a command ran the real program; their computing is the time not spent waiting for /chirp."
            )
        else:
            sentences.append(f"Jobs without a command computed by {'burning CPU' if job.burn else 'sleeping'}.")
    return sentences + manifest.notes
