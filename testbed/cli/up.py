"""`testbed up`, from the command line or from a topology script."""

import sys
from pathlib import Path
from typing import NoReturn

from testbed.cli.output import JOB_FAILED, exit_statuses
from testbed.engines.emulation.engine import give_prompt
from testbed.model.file.experiment import ExperimentEntry
from testbed.model.file.schema import validate
from testbed.model.file.topology import Topology
from testbed.model.resolved.experiment import Experiment


def up(topology: Topology) -> NoReturn:
    """Bring the topology up, give Mininet's prompt, and exit as `testbed up` does."""
    with exit_statuses():
        entry = validate(ExperimentEntry, {"topology": topology.to_dict()})
        sys.exit(bring_up(Experiment.of(entry, Path.cwd(), {}, {}, {}, [])))


def bring_up(experiment: Experiment) -> int:
    return 0 if give_prompt(experiment) else JOB_FAILED
