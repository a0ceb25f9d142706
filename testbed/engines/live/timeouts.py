"""The timeouts, in real seconds, with which live agents and their broker wait for each other."""

from agents.control import protocol
from testbed.model.constants import HEARTBEATS_IN_A_TIMEOUT
from testbed.model.resolved.experiment import Experiment

# For experiments without faults. It is long because a congested link may go through several TCP timeouts.
_USUAL_TIMEOUT_S = 300.0


def timeout_s(experiment: Experiment) -> float:
    """Return how long a client waits for an appliance."""
    return experiment.scale.real_s(experiment.entry.recovery.timeout) if experiment.has_faults else _USUAL_TIMEOUT_S


def silence_limit_s(experiment: Experiment) -> float:
    """Return how long a control connection may be silent before its host counts as lost."""
    return timeout_s(experiment) if experiment.has_faults else protocol.SILENCE_LIMIT_S


def contact_for(experiment: Experiment, address: tuple[str, int], secret: str) -> protocol.Contact:
    """Return the agents' contact with the broker. Agents rejoin only if the experiment has faults."""
    if not experiment.has_faults:
        return protocol.Contact(address, secret)
    limit_s = silence_limit_s(experiment)
    heartbeat_s = min(limit_s / HEARTBEATS_IN_A_TIMEOUT, protocol.HEARTBEAT_S)
    return protocol.Contact(address, secret, heartbeat_s, rejoin_s=limit_s / 4)
