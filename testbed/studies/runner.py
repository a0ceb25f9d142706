"""Checks all of a study first, then gives each run its broker, its engine and its record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from testbed.broker.broker import Broker
from testbed.engines.interface import Engine
from testbed.engines.needs import Needs
from testbed.engines.registry import engine_named
from testbed.formats.experiment.runs import Run
from testbed.formats.experiment.study import Study
from testbed.formats.files.scripts import forget_scripts
from testbed.formats.files.user_files import note_use, noting_use, walk_sent
from testbed.formats.saved_runs.run_files import RUNS, Manifest
from testbed.model.events import Event
from testbed.model.file.experiment import ExperimentEntry
from testbed.model.resolved.experiment import Experiment
from testbed.plugins.loader import load_policy, load_replication
from testbed.results.log.recording import Recorder


@dataclass
class Checked:
    """`files` are all that the study reads, where a folder stands for its contents. The rest is by combination."""

    files: set[Path]
    entries: list[ExperimentEntry] = field(default_factory=list)
    needs: list[Needs] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)

    def entries_by_engine(self) -> dict[Engine, list[ExperimentEntry]]:
        grouped: dict[Engine, list[ExperimentEntry]] = {}
        for entry in self.entries:
            grouped.setdefault(engine_named(entry.engine), []).append(entry)
        return grouped


def check_study(study: Study) -> Checked:
    """Raise for any mistake in any combination, before a run starts."""
    with noting_use() as files:
        note_use(study.path)
        checked = Checked(files)
        for run in (run for run in study.runs if run.repeat == 0):
            experiment = study.experiment(run)
            with study.locating():
                check_experiment(experiment)
            checked.entries.append(experiment.entry)
            checked.needs.append(engine_named(experiment.entry.engine).needs(experiment))
            checked.notes |= dict.fromkeys(experiment.notes)
    return checked


def check_experiment(experiment: Experiment) -> None:
    experiment.check_runnable()
    forget_scripts()
    policy = load_policy(experiment)
    load_replication(experiment)
    for path, _ in walk_sent(experiment.folder, experiment.entry.send):
        note_use(path)
    engine_named(experiment.entry.engine).check(experiment, policy)


def execute(
    study: Study,
    run: Run,
    experiment: Experiment,
    results: Path,
    on_ready: Callable[[], None] = lambda: None,
    on_events: Callable[[Sequence[Event]], None] = lambda _happened: None,
) -> None:
    """`on_ready` is called once the grid is up, and time 0 waits for it."""
    folder = results / RUNS / run.name
    forget_scripts()
    broker = Broker(experiment, load_policy(experiment), load_replication(experiment))
    manifest = Manifest.of(experiment, study.name, run.name, run.varied, run.values)
    with Recorder(folder, manifest, on_events, on_ready) as recorder:
        engine_named(experiment.entry.engine).run(experiment, broker, recorder, folder)
