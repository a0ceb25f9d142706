"""How long, in real seconds, live agents and their broker wait for each other."""

from agents import control
from testbed.model.constants import HEARTBEATS_IN_A_TIMEOUT
from testbed.model.experiment import Experiment

# Where nothing is meant to fail. Long, because a congested link may go through several TCP timeouts.
_USUAL_PATIENCE_S = 300.0


def patience_s(experiment: Experiment) -> float:
    """For an appliance."""
    return experiment.scale.real_s(experiment.entry.recovery.timeout) if experiment.has_faults else _USUAL_PATIENCE_S


def silence_limit_s(experiment: Experiment) -> float:
    """On a control connection."""
    return patience_s(experiment) if experiment.has_faults else control.SILENCE_LIMIT_S


def contact_for(experiment: Experiment, address: tuple[str, int], secret: str) -> control.Contact:
    if not experiment.has_faults:
        return control.Contact(address, secret)
    limit_s = silence_limit_s(experiment)
    return control.Contact(address, secret, min(limit_s / HEARTBEATS_IN_A_TIMEOUT, control.HEARTBEAT_S), limit_s / 4)
