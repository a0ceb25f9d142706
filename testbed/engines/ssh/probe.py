"""Measures the paths between the user's sites, and describes them as a topology."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from testbed.engines.ssh.checks import inventory_of
from testbed.engines.ssh.fleet import Fleet
from testbed.model.constants import FRAME_BYTES, SEGMENT_BYTES
from testbed.model.resolved.experiment import Experiment
from testbed.model.resolved.machines import machines_by_site
from testbed.model.resolved.network.routing import Ends, Routing, cost_of

# A route through other sites accounts for a path if it is this close in round trip, and in rate.
_SAME_DELAY, _SAME_DELAY_S, _SAME_RATE = 0.1, 0.002, 0.2


@dataclass(frozen=True)
class Measured:
    """The measured round trip and rate of a path. `rate_bps` is that of one TCP stream, with its headers."""

    round_trip_s: float
    rate_bps: float


def site_pairs(experiment: Experiment) -> dict[Ends, tuple[str, str]]:
    """Choose the two machines that stand for each pair of sites.

    The path from a site to itself is its LAN, which can be measured only if the site has two machines.
    """
    sites = machines_by_site(inventory_of(experiment), experiment.network)
    pairs = {(one, other): (sites[one].head, sites[other].head) for one, other in itertools.permutations(sites, 2)}
    for name, site in sites.items():
        if other := next((machine for machine in site.workers if machine != site.head), None):
            pairs[name, name] = site.head, other
    return pairs


def measure_sites(experiment: Experiment, pairs: Mapping[Ends, tuple[str, str]]) -> Iterator[tuple[Ends, Measured]]:
    with Fleet(inventory_of(experiment), itertools.chain(*pairs.values()), experiment.entry.recovery.timeout) as fleet:
        for ends, machines in pairs.items():
            path = fleet.measure(*machines, with_rate=True)
            yield ends, Measured(path["round_trip_s"], path["bytes_per_s"] * 8 * FRAME_BYTES / SEGMENT_BYTES)


def topology_of(experiment: Experiment, paths: Mapping[Ends, Measured]) -> tuple[dict[str, Any], list[str]]:
    """Return the topology with the fewest links that account for the paths, and a list of warnings.

    There is a warning for each path that no set of links can give.
    """
    names = list(machines_by_site(inventory_of(experiment), experiment.network))
    kept: dict[Ends, Measured] = {}
    warnings = []
    for pair in sorted(itertools.combinations(names, 2), key=lambda pair: paths[pair].round_trip_s):
        directions = pair, (pair[1], pair[0])
        round_trip_s, detours = paths[pair].round_trip_s, [_route(kept, names, ends) for ends in directions]
        if not all(
            detour and _accounts_for(detour, paths[ends]) for detour, ends in zip(detours, directions, strict=True)
        ):
            kept |= {ends: Measured(round_trip_s, paths[ends].rate_bps) for ends in directions}
            if detours[0] and detours[0].round_trip_s < round_trip_s:
                warnings.append(
                    f"A way through other sites is quicker than {' to '.join(pair)}, and routes will take it."
                )
    sites = {}
    for name in names:
        site = experiment.network.sites[name]
        sites[site.label] = site.entry.model_dump(mode="json", exclude_defaults=True)
        if lan := paths.get((site.name, site.name)):
            sites[site.label]["lan"] = _rate(lan)
    links = [
        {
            "between": [experiment.network.sites[name].label for name in (one, other)],
            "rate": _rate(kept[one, other]),
            "rtt": f"{kept[one, other].round_trip_s * 1e3:.2f} ms",
            "back": {"rate": _rate(kept[other, one])},
        }
        for one, other in list(kept)[::2]  # The two directions of a link are neighbours.
    ]
    return {"sites": sites, "links": links}, warnings


def _rate(path: Measured) -> str:
    """Format a path's rate to three significant digits."""
    return f"{float(f'{path.rate_bps / 1e6:.3g}'):g} Mbit/s"


def _route(links: Mapping[Ends, Measured], sites: list[str], ends: Ends) -> Measured | None:
    """Return the round trip and rate of the route between two sites over `links`, or None if there is no route."""
    costs = {pair: cost_of(link.round_trip_s, link.rate_bps) for pair, link in links.items()}
    next_hops, site, hops = Routing(sites, costs).next_hops(ends[1]), ends[0], []
    while site in next_hops:
        hops.append(links[site, next_hops[site]])
        site = next_hops[site]
    return Measured(sum(hop.round_trip_s for hop in hops), min(hop.rate_bps for hop in hops)) if hops else None


def _accounts_for(route: Measured, path: Measured) -> bool:
    same_delay = abs(route.round_trip_s - path.round_trip_s) <= max(_SAME_DELAY * path.round_trip_s, _SAME_DELAY_S)
    return same_delay and abs(route.rate_bps - path.rate_bps) <= _SAME_RATE * path.rate_bps
