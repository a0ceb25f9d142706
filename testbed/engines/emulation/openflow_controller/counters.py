"""Reads the bytes on each link from the OpenFlow switches' port statistics."""

import json
import os
import queue
import time
from pathlib import Path
from typing import Any

from os_ken.base.app_manager import OSKenApp
from os_ken.controller import ofp_event
from os_ken.controller.handler import MAIN_DISPATCHER, set_ev_cls
from os_ken.ofproto import ofproto_v1_3
from os_ken.ofproto import ofproto_v1_3_parser as parser

_ANSWER_LIMIT_S = 5.0


class Counters(OSKenApp):  # type: ignore[misc]
    """The os-ken application that keeps track of the switches and reads their ports' counters."""

    OFP_VERSIONS = [ofproto_v1_3.OFP_VERSION]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.switches: dict[str, Any] = json.loads(Path(os.environ["TESTBED_SWITCHES"]).read_text())
        self.site_of = {switch["datapath_id"]: site for site, switch in self.switches.items()}
        self.peer_at = {
            (site, link["port"]): peer
            for site, switch in self.switches.items()
            for peer, link in switch["links"].items()
        }
        self.datapaths: dict[str, Any] = {}
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def prepare(self, site: str, datapath: Any) -> None:
        """Set up a switch that has just connected. A subclass installs its flows here."""

    @set_ev_cls(ofp_event.EventOFPStateChange, MAIN_DISPATCHER)  # type: ignore[untyped-decorator]
    def on_connected(self, event: Any) -> None:
        site = self.site_of[event.datapath.id]
        self.prepare(site, event.datapath)
        self.datapaths[site] = event.datapath

    @set_ev_cls(ofp_event.EventOFPPortStatsReply, MAIN_DISPATCHER)  # type: ignore[untyped-decorator]
    def on_statistics(self, event: Any) -> None:
        self._replies.put(event.msg)

    def read(self) -> dict[str, int] | None:
        """Return the bytes that have arrived over each link, once every switch has done all that it was told.

        The result is None if a switch has not connected, or does not answer in time.
        """
        if len(self.datapaths) < len(self.switches):
            return None
        awaited = set()
        arrived_bytes: dict[str, int] = {}
        for datapath in list(self.datapaths.values()):
            request = parser.OFPPortStatsRequest(datapath, 0, ofproto_v1_3.OFPP_ANY)
            datapath.send_barrier()
            awaited.add((datapath.id, datapath.set_xid(request)))
            datapath.send_msg(request)
        deadline = time.monotonic() + _ANSWER_LIMIT_S
        while awaited:
            try:
                reply = self._replies.get(timeout=max(0.0, deadline - time.monotonic()))
            except queue.Empty:
                return None
            site = self.site_of[reply.datapath.id]
            ports = ((self.peer_at.get((site, port.port_no)), port.rx_bytes) for port in reply.body)
            arrived_bytes |= {f"{peer}>{site}": count for peer, count in ports if peer}
            if not reply.flags & ofproto_v1_3.OFPMPF_REPLY_MORE:
                awaited.discard((reply.datapath.id, reply.xid))
        return arrived_bytes
