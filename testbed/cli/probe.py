"""`testbed probe`."""

import math
from collections.abc import Sequence
from pathlib import Path

from rich.progress import track

from testbed.cli.output import JOB_FAILED, console, print_table
from testbed.engines.emulation import machine
from testbed.engines.emulation.probe import Measurement, probe
from testbed.formats.study import Study
from testbed.model.units import format_rate


def probe_links(path: Path, settings: Sequence[str]) -> int:
    study = Study(path, settings)
    experiment = study.experiment(study.runs[0])
    machine.require(experiment.entry)
    errors = console(stderr=True)
    with study.locating():
        total = len(experiment.network.links)
        measured = list(
            track(
                probe(experiment),
                "probing",
                total,
                console=errors,
                transient=True,
                disable=not errors.is_terminal,
            )
        )
    columns = ("link", "rate asked", "measured", "round trip asked", "measured", "result")
    print_table(columns, map(_row, measured), text_columns=(0, 5))
    return JOB_FAILED if any(each.faults for each in measured) else 0


def _row(measured: Measurement) -> Sequence[str]:
    result = f"{' and '.join(measured.faults)} not as asked" if measured.faults else "ok"
    return (
        f"{measured.link.source} > {measured.link.target}",
        format_rate(measured.link.rate_bps),
        format_rate(measured.rate_bps),
        f"{measured.asked_round_trip_s * 1e3:.1f} ms",
        "no reply" if math.isnan(measured.round_trip_s) else f"{measured.round_trip_s * 1e3:.1f} ms",
        f"{result} ({measured.remark})" if measured.remark else result,
    )
