"""Carries out one run in this process, by giving it a broker, an engine and a recorder."""

from collections.abc import Callable, Sequence
from pathlib import Path

from testbed.broker.broker import Broker
from testbed.engines.registry import engine_named
from testbed.formats.experiment.runs import Run
from testbed.formats.experiment.study import Study
from testbed.formats.files.scripts import forget_scripts
from testbed.formats.saved_runs.run_files import RUNS, Manifest
from testbed.model.events import Event
from testbed.model.resolved.experiment import Experiment
from testbed.plugins.loader import load_policy, load_replication
from testbed.results.log.recording import Recorder
from testbed.studies.replay_sources import judge_replay_sources


def execute_run(
    study: Study,
    run: Run,
    experiment: Experiment,
    results: Path,
    on_ready: Callable[[], None] = lambda: None,
    on_events: Callable[[Sequence[Event]], None] = lambda _happened: None,
) -> None:
    """Carry out the run, and record it under `results`. `on_ready` is called once the grid is up, before time 0."""
    folder = results / RUNS / run.name
    forget_scripts()
    broker = Broker(experiment, load_policy(experiment), load_replication(experiment))
    manifest = Manifest.of(experiment, study.name, run.name, run.varied, run.values, judge_replay_sources(experiment))
    with Recorder(folder, manifest, on_events, on_ready) as recorder:
        engine_named(experiment.entry.engine).run(experiment, broker, recorder, folder)
