"""A scheduler's work for its own clients: learning of the other zones, and finding an application its places."""

import hashlib
import random
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

from testbed.policies.service import UNREACHABLE, Net, Refusal, Signal, together
from testbed.policies.zones.applications import Application, Mapper, Node
from testbed.policies.zones.messages import decode, element, encode, number, text
from testbed.policies.zones.selection import LearnedWeights, Summary, ranked
from testbed.policies.zones.settings import Rules, Zone, uri_of

_PLANS_LIMIT = 3
# The offers that were taken: for each zone, its <process> elements.
Places = dict[str, list[Element]]


class Home(ABC):
    """Takes one request at a time. It treats its own zone as one more peer."""

    def __init__(self, zone: Zone, rules: Rules, net: Net) -> None:
        self._zone, self._rules, self._net = zone, rules, net
        self._known = dict(zone.peers or {})
        self._gathered = self._turn = net.signal()
        self._gathered_s = 0.0
        self._counts: Counter[str] = Counter()

    def token_for(self, site: str) -> str:
        key = self._zone.handle_key.encode()
        return hashlib.blake2b(site.encode(), digest_size=16, key=key).hexdigest() if site in self._known else ""

    async def _ask(self, site: str, verb: str, children: Sequence[Element] = (), **values: Any) -> Element:
        body = encode(element(verb, children, site=self._zone.site, token=self.token_for(site), **values))
        # A reservation may queue behind one whose holder has died.
        reply = await self._net.call(
            site, f"/peer/{verb}", body, self._rules.patience_s * (2 if verb == "reserve" else 1)
        )
        if site != self._zone.site:
            self._counts.update(messages=2, bytes=len(body) + len(reply))
        return decode(reply)

    async def gather(self) -> None:
        async def meet(site: str) -> None:
            with suppress(Refusal):
                await self._learn(site, await self._ask(site, "register", credential=self._known[site][0]))

        with suppress(Refusal):
            listed = await self._net.call(self._rules.directory, "/directory/list", b"<list/>", self._rules.patience_s)
            sites = (text(zone, "site") for zone in decode(listed))
            await together(self._net, (meet(site) for site in sites if site in self._known))
        self._gathered_s = self._net.now()
        self._gathered.set()

    async def serve(self, verb: str, message: Element) -> Element:
        request = text(message, "request")
        if verb == "finish":
            await self._finish(request, number(message, "cost"))
            return element("done", **self._counts)
        if verb != "schedule":
            raise Refusal(404, "no such request")
        application, earlier, own = Application.of(message), self._turn, self._net.signal()
        self._turn = own
        try:
            await _wait_for(earlier)
            places = await self._schedule(request, application)
        finally:
            own.set()
        processes = (
            element("process", **place.attrib, site=site, uri=uri_of(site))
            for site, some in places.items()
            for place in some
        )
        return element("mapping", processes, application=request, gathered=self._gathered_s)

    def hear(self, verb: str, message: Element) -> Element:
        raise Refusal(404, "no such request")

    @abstractmethod
    async def _learn(self, site: str, policy: Element) -> None: ...

    @abstractmethod
    async def _schedule(self, request: str, application: Application) -> Places: ...

    @abstractmethod
    async def _finish(self, request: str, cost: float) -> None: ...


async def _wait_for(signal: Signal) -> None:
    while not await signal.wait(3600):
        pass


@dataclass
class _Peer:
    summary: Summary
    delay_s: float
    takes_reservations: bool
    heard_s: float


def _summary_in(message: Element) -> Summary:
    return Summary(*(number(message, name) for name in Summary._fields))


class ZonedHome(Home):
    def __init__(self, zone: Zone, rules: Rules, net: Net) -> None:
        super().__init__(zone, rules, net)
        self.peers: dict[str, _Peer] = {}
        self._learned = LearnedWeights(random.Random(f"{rules.seed}/{zone.site}"))
        self._running: dict[str, tuple[list[str], Sequence[float]]] = {}

    async def _learn(self, site: str, policy: Element) -> None:
        asked_s = self._net.now()
        summary = _summary_in(await self._ask(site, "state"))
        delay_s = 0.0 if site == self._zone.site else (self._net.now() - asked_s) / 2
        self.peers[site] = _Peer(summary, delay_s, bool(number(policy, "reservations")), self._net.now())

    def hear(self, verb: str, message: Element) -> Element:
        if peer := self.peers.get(site := text(message, "site")):
            peer.heard_s = self._net.now()
            peer.summary = _summary_in(message) if verb == "summary" else peer.summary
        if site != self._zone.site:
            self._counts.update(messages=2, bytes=len(encode(message)))
        return element("done")

    def living(self) -> dict[str, _Peer]:
        return {
            site: peer for site, peer in self.peers.items() if self._net.now() - peer.heard_s < self._rules.patience_s
        }

    async def _schedule(self, request: str, application: Application) -> Places:
        weights = self._rules.weights or self._learned.choose()
        for _ in range(_PLANS_LIMIT):
            places: Places = defaultdict(list)
            summaries: dict[str, Summary] = {}  # Of zones as they would be with the teams placed so far.
            for team in application.teams(self._rules.team_threshold):
                order = await self._rank(application.outside_bytes(team), summaries, weights)
                site, offer = await self._find_offer(request, team, order, places)
                places[site] += offer.findall("process")
                summaries[site] = _summary_in(offer)
            if await self._reserve(request, places := {site: some for site, some in places.items() if some}):
                self._running[request] = (list(places), weights)
                return places
            self._counts["retries"] += 1
        raise Refusal(409, f"its nodes were taken before they could be reserved, {_PLANS_LIMIT} times")

    async def _rank(self, size_bytes: float, summaries: dict[str, Summary], weights: Sequence[float]) -> list[str]:
        factors = {
            site: (
                0.0
                if site == self._zone.site
                else self._rules.factors.distance_of(peer.delay_s, self._known[site][1], size_bytes),
                *summaries.get(site, peer.summary),
            )
            for site, peer in self.living().items()
        }
        self._counts["evaluations"] += len(factors)
        order = ranked(factors, weights)
        await self._net.spend(len(factors) * self._rules.evaluation_s)
        return order

    async def _find_offer(
        self, request: str, team: Application, order: list[str], places: Places
    ) -> tuple[str, Element]:
        """The first to say yes of the best few; if all of them refuse, of the next few."""
        offers: list[tuple[str, Element]] = []

        async def ask(site: str) -> None:
            beside = [
                element("beside", handle=each.get("handle"), cpus=each.get("cpus")) for each in places.get(site, ())
            ]
            try:
                offer = await self._ask(site, "map", [*team.elements(), *beside], request=request)
            except Refusal as refusal:
                self._counts["retries"] += 1
                self._drop_if_dead(site, refusal)
            else:
                self._counts["evaluations"] += int(number(offer, "evaluations"))
                offers.append((site, offer))

        while order:
            few = 1 if order[0] == self._zone.site else self._rules.asked_at_once
            await together(self._net, map(ask, order[:few]), enough=lambda: bool(offers))
            if offers:
                return offers[0]
            order = order[few:]
        raise Refusal(409, f"no zone has room for a team of {len(team.processes)}")

    def _drop_if_dead(self, site: str, refusal: Refusal) -> None:
        if refusal.status == UNREACHABLE:
            self.peers[site].heard_s = -self._rules.patience_s

    async def _reserve(self, request: str, places: Places) -> bool:
        """In the order of the zones' URIs, so that no two schedulers each hold what the other waits for."""
        reached, failures = [], []

        async def tell(site: str, verb: str) -> None:
            try:
                await self._ask(site, verb, places[site], request=request)
            except Refusal as refusal:
                failures.append(site)
                self._drop_if_dead(site, refusal)

        for site in sorted(places, key=uri_of):
            reached.append(site)
            if self.peers[site].takes_reservations:
                await tell(site, "reserve")
            if failures:
                break
        else:
            await together(self._net, (tell(site, "confirm") for site in reached))
        if failures:
            await self._release(request, reached)
        return not failures

    async def _release(self, request: str, sites: Sequence[str]) -> None:
        async def release(site: str) -> None:
            with suppress(Refusal):
                await self._ask(site, "release", request=request)

        await together(self._net, map(release, sites))

    async def _finish(self, request: str, cost: float) -> None:
        if request in self._running:
            sites, weights = self._running.pop(request)
            if self._rules.weights is None:
                self._learned.learn(weights, cost)
            await self._release(request, sites)


class FlatHome(Home):
    """What zones are measured against: one scheduler that knows every node, and is the only one to use them."""

    def __init__(self, zone: Zone, rules: Rules, net: Net) -> None:
        super().__init__(zone, rules, net)
        self._nodes: dict[str, list[Element]] = {}
        self._mapper: Mapper | None = None
        self._running: dict[str, list[tuple[int, int]]] = {}

    async def _learn(self, site: str, policy: Element) -> None:
        self._nodes[site] = (await self._ask(site, "nodes")).findall("node")

    async def _schedule(self, request: str, application: Application) -> Places:
        sites = sorted(self._nodes)
        every = [(zone, node) for zone, site in enumerate(sites) for node in self._nodes[site]]
        if self._mapper is None:
            nodes = [
                Node(number(each, "speed"), int(number(each, "cpus")), number(each, "bandwidth")) for _, each in every
            ]
            self._mapper = Mapper(nodes, [zone for zone, _ in every], [self._known[site][1] for site in sites] or [1])
        before = self._mapper.evaluations
        mapped = self._mapper.map(application)
        self._counts["evaluations"] += self._mapper.evaluations - before
        await self._net.spend((self._mapper.evaluations - before) * self._rules.evaluation_s)
        if mapped is None:
            raise Refusal(409, "the grid has no room for all its processes")
        places: Places = defaultdict(list)
        self._running[request] = [(node, application.processes[rank].cpus) for rank, node in mapped.items()]
        for rank, (node, cpus) in zip(mapped, self._running[request], strict=True):
            self._mapper.free[node] -= cpus
            places[sites[every[node][0]]].append(element("process", rank=rank, handle=text(every[node][1], "handle")))
        return places

    async def _finish(self, request: str, cost: float) -> None:
        for node, cpus in self._running.pop(request, ()):
            assert self._mapper
            self._mapper.free[node] += cpus
