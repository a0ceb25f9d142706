"""The built-in OpenFlow application, which routes by least delay and avoids the ports that are down.

Nothing is ever flooded, so loops do no harm.
"""

from typing import Any

from os_ken.controller import ofp_event
from os_ken.controller.handler import MAIN_DISPATCHER, set_ev_cls
from os_ken.ofproto import ofproto_v1_3 as ofproto
from os_ken.ofproto import ofproto_v1_3_parser as parser

from testbed.engines.emulation.openflow_controller.counters import Counters
from testbed.model.resolved.network.routing import Ends, Routing


class LeastDelay(Counters):
    """The os-ken application that gives each switch a flow for every site, and renews them as links change."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        costs = {
            (site, peer): link["cost"] for site, own in self.switches.items() for peer, link in own["links"].items()
        }
        self._routing = Routing(self.switches, costs)
        self._down: set[Ends] = set()

    def prepare(self, site: str, datapath: Any) -> None:
        for target in self.switches:
            self._install(site, datapath, target)

    @set_ev_cls(ofp_event.EventOFPPortStatus, MAIN_DISPATCHER)  # type: ignore[untyped-decorator]
    def on_port_status(self, event: Any) -> None:
        port, site = event.msg.desc, self.site_of[event.msg.datapath.id]
        if (peer := self.peer_at.get((site, port.port_no))) is None:
            return
        is_down = event.msg.reason == ofproto.OFPPR_DELETE or port.state & ofproto.OFPPS_LINK_DOWN
        if is_down:
            self._down.add((site, peer))
        else:
            self._down.discard((site, peer))
        before = self._routing
        self._routing = before.avoiding({way for ends in self._down for way in (ends, (ends[1], ends[0]))})
        if self._routing is not before:
            self.logger.info("the link from %s to %s is %s", site, peer, "down" if is_down else "up")
            for target in self.switches:
                old, new = before.next_hops(target), self._routing.next_hops(target)
                # The nearest first, so that no packet is sent to a switch that would send it back.
                for other in (other for other in new | old if old.get(other) != new.get(other)):
                    if datapath := self.datapaths.get(other):
                        self._install(other, datapath, target)

    def _install(self, site: str, datapath: Any, target: str) -> None:
        switch, next_site = self.switches[site], self._routing.next_hops(target).get(site)
        if next_site:
            ports = [switch["links"][next_site]["port"]]
        elif site == target:
            ports = [switch["port"]]
        else:
            ports = []  # There is no route, so the packets are dropped.
        output = parser.OFPInstructionActions(ofproto.OFPIT_APPLY_ACTIONS, list(map(parser.OFPActionOutput, ports)))
        match = parser.OFPMatch(eth_dst=self.switches[target]["mac"])
        datapath.send_msg(parser.OFPFlowMod(datapath, match=match, instructions=[output]))
