"""Least-cost routing by destination, which the engines, the broker and the OpenFlow application all use."""

from collections.abc import Collection, Iterable, Mapping

import networkx as nx

# A link's source and target.
Ends = tuple[str, str]


def cost_of(delay_s: float, rate_bps: float) -> int:
    """Return a link's cost, which prefers least delay, then fewest hops, then fastest links.

    The cost is a whole number, so that ties are exact.
    """
    return round(delay_s * 1e9) * 10**24 + 10**20 + min(round(1e15 / rate_bps), 10**15)


class Routing:
    """The least-cost next hop from every site towards every other site, over the links that are not `down`."""

    def __init__(self, sites: Iterable[str], costs: Mapping[Ends, int], down: Collection[Ends] = ()) -> None:
        self.costs, self.down = costs, frozenset(down)
        self._graph: nx.DiGraph[str] = nx.DiGraph()
        self._graph.add_nodes_from(sites)
        self._graph.add_weighted_edges_from((*ends, cost) for ends, cost in costs.items() if ends not in self.down)
        self._next_hops: dict[str, dict[str, str]] = {}

    def avoiding(self, down: Collection[Ends]) -> "Routing":
        return self if self.down == set(down) else Routing(self._graph, self.costs, down)

    def next_hops(self, target: str) -> dict[str, str]:
        """Return the next hop from each other site that can reach `target`, with the nearest sites first."""
        if target not in self._next_hops:
            paths = nx.single_source_dijkstra_path(self._graph.reverse(copy=False), target)
            self._next_hops[target] = {path[-1]: path[-2] for path in sorted(paths.values(), key=len)[1:]}
        return self._next_hops[target]

    @property
    def pieces(self) -> list[list[str]]:
        """Return the groups of sites that can reach each other, largest first."""
        return sorted((sorted(piece) for piece in nx.weakly_connected_components(self._graph)), key=len, reverse=True)
