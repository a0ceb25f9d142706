"""A planner's figures: how often it rejected a workflow, and how that varied with load and fragmentation."""

import numpy as np

from testbed.results.log.reservations import Reservations

# The band of utilization at which Gehr and Schneider give their figures.
_HALF_LOAD = (0.45, 0.50)
_FEWEST_SAMPLES = 100


def reservation_metrics(reservations: Reservations) -> dict[str, float]:
    """Return the columns that a planner adds to summary.csv, which are none if it had no requests."""
    if not reservations.requests:
        return {}
    figures: dict[str, float] = {
        "workflows": reservations.requests,
        "rejection_ratio": reservations.causes.total() / reservations.requests,
    }
    figures |= {f"{cause}_rejections": count for cause, count in sorted(reservations.causes.items())}
    if reservations.samples:
        _, utilization, fragmentation, rejected = np.array(reservations.samples).T
        figures |= {"booked_utilization": utilization.mean(), "mean_fragmentation": fragmentation.mean()}
        figures |= _against_utilization(utilization, rejected) | _at_half_load(utilization, fragmentation, rejected)
    return {name: value if isinstance(value, int) else float(value) for name, value in figures.items()}


def _against_utilization(utilization: np.ndarray, rejected: np.ndarray) -> dict[str, float]:
    """Return the least rise in the rejection ratio from one tenth of utilization to the next."""
    tenths = [rejected[(utilization * 10).astype(int) == tenth] for tenth in range(10)]
    rates = [tenth.mean() for tenth in tenths if len(tenth) >= _FEWEST_SAMPLES]
    return {"least_rejection_step": np.diff(rates).min()} if len(rates) > 1 else {}


def _at_half_load(utilization: np.ndarray, fragmentation: np.ndarray, rejected: np.ndarray) -> dict[str, float]:
    """Return the figures for the requests that found the schedule about half booked."""
    band = (utilization >= _HALF_LOAD[0]) & (utilization < _HALF_LOAD[1])
    if band.sum() < _FEWEST_SAMPLES:
        return {}
    # Utilization still varies within the band, so it is a term of the fit too.
    terms = np.column_stack([fragmentation[band], utilization[band], np.ones(band.sum())])
    return {
        "half_load_fragmentation_p1": np.percentile(fragmentation[band], 1),
        "half_load_fragmentation_p99": np.percentile(fragmentation[band], 99),
        "half_load_rejection_ratio": rejected[band].mean(),
        "half_load_rejection_slope": np.linalg.lstsq(terms, rejected[band], rcond=None)[0][0],
    }
