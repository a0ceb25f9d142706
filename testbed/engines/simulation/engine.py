"""The simulate engine: the real broker and policies, with modelled hosts and links, on SimPy's clock."""

from testbed.broker.broker import Broker
from testbed.engines.journal import Journal
from testbed.engines.simulation.simulation import Simulation
from testbed.model.errors import InputError
from testbed.model.resolved.experiment import Experiment


def check_simulable(experiment: Experiment) -> None:
    if experiment.entry.fabric.chooses_routes:
        raise InputError("the simulator cannot run a controller, and knows only routes of least delay", "fabric")
    commanding = {id(spec.entry) for spec in experiment.specs if spec.command}
    for position, entry in enumerate(experiment.entry.jobs):
        declared = entry.compute is not None and (entry.each is not None or "reads" in entry.model_fields_set)
        if id(entry) in commanding and not declared:
            raise InputError(
                "the simulator cannot run a program; declare its reads: (even []) and compute:, or run it once on "
                "the emulator and replay that with jobs: [{from: RESULTS_DIR}]",
                *("jobs", position, "from" if entry.job_file else "command"),
            )


def simulate(experiment: Experiment, broker: Broker, journal: Journal) -> None:
    """Run to the end. Whatever stops a run early is logged, then raised: an Error, or KeyboardInterrupt."""
    journal.begin({"model": "max-min fair flows"})
    Simulation(experiment, broker, journal).run()
