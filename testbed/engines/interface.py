"""The `Engine` interface: all that a study needs to know of the emulator, the simulator or the ssh engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from testbed.broker.broker import Broker
from testbed.engines.journal import Journal
from testbed.engines.needs import Needs
from testbed.model.file.experiment import ExperimentEntry
from testbed.model.resolved.experiment import Experiment
from testbed.plugins.placement import Policy


class Engine(ABC):
    """A way to carry out the runs of an experiment. An engine keeps no state from one run to the next."""

    # Whether runs may go side by side on one machine, because no other load can change their results.
    shares_machine: bool
    # Whether a run reads the content of the datasets' files, and not only their sizes.
    reads_datasets: bool
    # Whether the hosts are the user's own machines. Runs then take turns, and cannot be sent to a cluster.
    uses_real_machines: bool

    @abstractmethod
    def check(self, experiment: Experiment, policy: Policy) -> None:
        """Raise InputError if the experiment asks for something that this engine cannot do on any machine."""

    @abstractmethod
    def require_machine(self, entries: Sequence[ExperimentEntry]) -> None:
        """Raise MachineError if this machine lacks something that the engine needs for these experiments."""

    @abstractmethod
    def needs(self, experiment: Experiment) -> Needs:
        """Estimate the memory, disk and time that one run takes on the machine that carries it out."""

    @abstractmethod
    def run(self, experiment: Experiment, broker: Broker, journal: Journal, run_folder: Path) -> None:
        """Carry out one run to its end, leaving the jobs' logs and outputs in `run_folder`.

        Whatever stops the run early is recorded in the journal and then raised, as an Error or KeyboardInterrupt.
        """
