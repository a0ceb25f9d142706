"""A zone's own nodes: what it says of them, its offers, and its reservations."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from testbed.plugins.service import Net, Refusal, Signal
from testbed.policies.zones.applications import Application, Mapper
from testbed.policies.zones.messages import element, number, text
from testbed.policies.zones.selection import Summary
from testbed.policies.zones.settings import Rules, Zone


class Resources:
    """Between one's reserving and its confirming or releasing, other requests wait, as for a lock.

    That would deadlock if schedulers came to the zones in different orders. A holder that falls silent loses all.
    """

    def __init__(self, zone: Zone, rules: Rules, net: Net) -> None:
        self._zone, self._rules, self._net = zone, rules, net
        self._mapper = Mapper(zone.nodes)
        self._reserved: dict[str, list[tuple[int, int]]] = {}
        self._holder: tuple[str, Signal] | None = None
        self.expired_holds = 0

    def summary(self, taken: Iterable[tuple[int, int]] = ()) -> Summary:
        free, nodes = self._mapper.free.tolist(), self._zone.nodes
        for node, cpus in taken:
            free[node] -= cpus
        utilizations = [min(1.0, 1 - spare / node.cpus) for spare, node in zip(free, nodes, strict=True)]
        return self._rules.factors.summary(
            [node.speed for node in nodes], [node.bandwidth for node in nodes], utilizations
        )

    def _nodes_of(self, request: str, places: Iterable[Element]) -> list[tuple[int, int]]:
        numbers = {handle: node for node, handle in enumerate(self._zone.handles(request))}
        try:
            return [(numbers[text(place, "handle")], int(number(place, "cpus"))) for place in places]
        except KeyError:
            raise Refusal(400, "no such handle") from None

    def _check_share(self, request: str, cpus: int) -> None:
        def is_outside(other: str) -> bool:
            return not other.startswith(f"{self._zone.site}/")

        held = sum(count for other, places in self._reserved.items() if is_outside(other) for _, count in places)
        if is_outside(request) and held + cpus > self._zone.outside_share * sum(node.cpus for node in self._zone.nodes):
            raise Refusal(409, "outside jobs have had their share")

    async def offer(self, request: str, message: Element) -> Element:
        """Nodes for a team, beside those that the same request has been offered for others."""
        team, taken = Application.of(message), self._nodes_of(request, message.findall("beside"))
        self._check_share(request, sum(cpus for _, cpus in taken) + sum(each.cpus for each in team.processes.values()))
        before = self._mapper.evaluations
        nodes = self._mapper.map(team, taken)
        await self._net.spend((evaluations := self._mapper.evaluations - before) * self._rules.evaluation_s)
        if nodes is None:
            raise Refusal(409, "the team does not fit")
        handles, cpus = self._zone.handles(request), {rank: each.cpus for rank, each in team.processes.items()}
        summary = self.summary([*taken, *((node, cpus[rank]) for rank, node in nodes.items())])
        places = (element("process", rank=rank, cpus=cpus[rank], handle=handles[node]) for rank, node in nodes.items())
        return element("offer", places, evaluations=evaluations, **summary._asdict())

    async def reserve(self, request: str, message: Element) -> None:
        places = self._nodes_of(request, message.findall("process"))
        while self._holder:
            await self._holder[1].wait(self._rules.timeout_s)
        if request in self._reserved:
            raise Refusal(409, "this request has a reservation already")
        self._check_share(request, sum(cpus for _, cpus in places))
        self._take(request, places)
        if (self._mapper.free < 0).any():
            self.release(request)
            raise Refusal(409, "the nodes have been taken meanwhile")
        self._holder = (request, self._net.signal())
        self._net.spawn(self._expire(*self._holder))

    async def _expire(self, request: str, ended: Signal) -> None:
        if not await ended.wait(self._rules.timeout_s):
            self.expired_holds += 1
            self.release(request)

    def confirm(self, request: str, message: Element) -> None:
        """A zone that takes no reservations learns only here what it is to run, whether or not that still fits."""
        if not self._zone.takes_reservations:
            self._take(request, self._nodes_of(request, message.findall("process")))
        elif request not in self._reserved:
            raise Refusal(409, "the reservation has lapsed")
        self._unlock(request)

    def release(self, request: str) -> None:
        for node, cpus in self._reserved.pop(request, ()):
            self._mapper.free[node] += cpus
        self._unlock(request)

    def _take(self, request: str, places: list[tuple[int, int]]) -> None:
        self._reserved.setdefault(request, []).extend(places)
        for node, cpus in places:
            self._mapper.free[node] -= cpus

    def _unlock(self, request: str) -> None:
        if self._holder and self._holder[0] == request:
            ended, self._holder = self._holder[1], None
            ended.set()
