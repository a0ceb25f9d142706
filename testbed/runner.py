"""Runs a study: checks all of it first, then gives each run its broker, its engine and its record."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from testbed.broker.broker import Broker
from testbed.engines.emulation import machine
from testbed.engines.emulation.engine import emulate
from testbed.engines.emulation.planning import NetworkPlanner
from testbed.engines.plugins import load_policy, load_replication
from testbed.engines.simulation.engine import check_simulable, simulate
from testbed.formats.run_files import RUNS, Manifest
from testbed.formats.study import Run, Study
from testbed.model.events import Event
from testbed.model.experiment import Experiment
from testbed.results.recording import Recorder


def check_study(study: Study) -> None:
    """Raise for any mistake in any combination, or anything that this machine lacks, before a run starts."""
    emulated = []
    for run in study.runs:
        if run.repeat == 0:
            experiment = study.experiment(run)
            with study.locating():
                experiment.check_runnable()
                load_policy(experiment)
                load_replication(experiment)
                if experiment.entry.engine == "emulate":
                    NetworkPlanner(experiment, Path())
                    emulated.append(experiment.entry)
                else:
                    check_simulable(experiment)
    if emulated:
        machine.require(*emulated)


def execute(
    study: Study,
    run: Run,
    experiment: Experiment,
    results: Path,
    on_ready: Callable[[], None],
    on_events: Callable[[Sequence[Event]], None],
) -> None:
    """`on_ready` is called once the grid is up, and time 0 waits for it."""
    folder = results / RUNS / run.name
    broker = Broker(experiment, load_policy(experiment), load_replication(experiment))
    manifest = Manifest.of(experiment, study.name, run.name, run.varied)
    with closing(Recorder(folder, manifest, on_events, on_ready)) as recorder:
        if experiment.entry.engine == "emulate":
            emulate(experiment, broker, recorder, folder)
        else:
            simulate(experiment, broker, recorder)
