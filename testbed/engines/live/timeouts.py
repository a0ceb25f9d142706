"""How long, in real seconds, live agents and their broker wait for each other."""

from agents.control import protocol
from testbed.model.constants import HEARTBEATS_IN_A_TIMEOUT
from testbed.model.resolved.experiment import Experiment

# Where nothing is meant to fail. Long, because a congested link may go through several TCP timeouts.
_USUAL_TIMEOUT_S = 300.0


def timeout_s(experiment: Experiment) -> float:
    """For an appliance."""
    return experiment.scale.real_s(experiment.entry.recovery.timeout) if experiment.has_faults else _USUAL_TIMEOUT_S


def silence_limit_s(experiment: Experiment) -> float:
    """On a control connection."""
    return timeout_s(experiment) if experiment.has_faults else protocol.SILENCE_LIMIT_S


def contact_for(experiment: Experiment, address: tuple[str, int], secret: str) -> protocol.Contact:
    if not experiment.has_faults:
        return protocol.Contact(address, secret)
    limit_s = silence_limit_s(experiment)
    return protocol.Contact(address, secret, min(limit_s / HEARTBEATS_IN_A_TIMEOUT, protocol.HEARTBEAT_S), limit_s / 4)
