"""Links that change and fail, on both fabrics. Rates are low, so that these pass under QEMU without KVM too."""

import hashlib
import os
import random
import re
import subprocess

import pytest

from testbed.formats.saved_runs.run_files import read_events
from tests.support import cli, run

FABRICS = pytest.mark.parametrize("fabric", ["routed", "openflow"])
# Mininet would give the first two the same datapath id, and the third none.
TRIANGLE = """
topology:
  sites: {east1: {workers: 1, storage: 1 GB}, west1: {workers: 2}, cern: {workers: 1}}
  links:
    - {between: [east1, west1], rate: 8 Mbit/s, rtt: 20 ms}
    - {between: [east1, cern], rate: 8 Mbit/s, rtt: 40 ms}
    - {between: [cern, west1], rate: 8 Mbit/s, rtt: 60 ms}
"""
PAIR = """
topology:
  sites: {a: {workers: 1, storage: 1 GB}, b: {workers: 1}}
  links: [{between: [a, b], rate: 8 Mbit/s, rtt: 20 ms}]
"""
LEARNING_SWITCH = """
from os_ken.base.app_manager import OSKenApp
from os_ken.controller import ofp_event
from os_ken.controller.handler import CONFIG_DISPATCHER, set_ev_cls
from os_ken.ofproto import ofproto_v1_3 as ofproto, ofproto_v1_3_parser as parser

class Normal(OSKenApp):
    @set_ev_cls(ofp_event.EventOFPSwitchFeatures, CONFIG_DISPATCHER)
    def on_switch(self, event):
        switch, actions = event.msg.datapath, [parser.OFPActionOutput(ofproto.OFPP_NORMAL)]
        rule = parser.OFPInstructionActions(ofproto.OFPIT_APPLY_ACTIONS, actions)
        switch.send_msg(parser.OFPFlowMod(switch, instructions=[rule]))
        self.logger.info("took switch %d", switch.id)
"""


def least_round_trip_ms(output):
    return min(map(float, re.findall(r"time=([\d.]+)", output)))


def logged(results, kind):
    return [event for event in read_events(results.run / "events.jsonl") if event.kind == kind]


@FABRICS
def test_a_transfer_survives_its_link_and_the_round_trip_becomes_the_detours(write, fabric):
    results = run(
        write(f"""{TRIANGLE}
datasets: {{d: {{at: east1, size: 2 MB}}}}
jobs:
  - {{name: before, site: west1, command: ping -c 3 -i 0.2 east1}}
  - {{name: third, site: cern, command: ping -c 3 -i 0.2 east1 && ping -c 3 -i 0.2 west1-w0}}
  - {{name: hash, site: west1, submit: 1.5 s, command: sha256sum /chirp/east1/d/0}}
  - {{name: after, site: west1, after: hash, command: ping -c 3 -i 0.2 east1}}
events: [{{at: 2.5 s, link: [east1, west1], set: {{up: false}}}}]
fabric: {fabric}
""")
    )
    assert results.output_of("hash").split()[0] == hashlib.sha256(random.Random("d/0").randbytes(2_000_000)).hexdigest()
    assert float(results.jobs["hash"]["started_s"]) < 2.5 < float(results.jobs["hash"]["finished_s"])
    assert results.jobs["hash"]["attempts"] == "1"
    assert (
        20 <= least_round_trip_ms(results.output_of("before")) < 40 <= least_round_trip_ms(results.output_of("third"))
    )
    assert 100 <= least_round_trip_ms(results.output_of("after")) < 130
    assert sum(sample.sent_bytes.get("cern>west1", 0) for sample in logged(results, "links_sampled")) > 500_000
    assert "link east1\N{EN DASH}west1: down" in results.report
    if "TESTBED_EXPECT_KERNEL" in os.environ:
        made_by = results.manifest["network"]["delay_by"], results.manifest["network"]["openflow_datapath"]
        assert made_by == ("netem", "kernel" if fabric == "openflow" else None)


def test_a_busy_link_whose_rate_falls_goes_on_at_the_new_rate(write):
    results = run(
        write("""
topology:
  sites: {a: {storage: 1 GB}, b: {workers: 1}}
  links: [{between: [a, b], rate: 20 Mbit/s, rtt: 20 ms, queue: 200 kB}]
datasets: {d: {at: a, size: 3 MB}}
jobs: [{name: read, reads: d/0, timeout: 30 s}]
events: [{at: 1 s, link: [a, b], set: {rate: 3 Mbit/s}}]
""")
    )
    assert (
        2 < float(results.jobs["read"]["finished_s"]) < 15
    )  # Up to 2.4 MB in the first second, and 0.36 in each after.


@FABRICS
def test_loss_and_delay_that_are_set_and_cleared_are_gone_and_the_rate_is_kept(write, fabric):
    results = run(
        write(f"""{PAIR}
datasets: {{d: {{at: a, size: 1 MB}}}}
jobs:
  - {{name: lossy, site: a, submit: 0.5 s, command: "ping -q -c 200 -i 0.005 -w 3 b-w0 || true"}}
  - {{name: clear, site: a, submit: 4.2 s, command: ping -c 100 -i 0.005 b-w0}}
  - {{name: read, site: b, after: clear, reads: d/0}}
events:
  - {{at: 0 s, link: [a, b], set: {{loss: 10 %}}}}
  - {{at: 3.7 s, link: [a, b], set: {{loss: 0 %, rtt: 0 ms}}}}
fabric: {fabric}
""")
    )
    assert 7 < float(re.search(r"([\d.]+)% packet loss", results.output_of("lossy"))[1]) < 33
    assert " 0% packet loss" in results.output_of("clear")
    assert least_round_trip_ms(results.output_of("clear")) < 10
    assert 1.0 < float(results.jobs["read"]["io_s"]) < 1.8


def test_a_users_application_controls_the_switches(write):
    write(LEARNING_SWITCH, "normal.py")
    jobs = "jobs: [{name: j, site: b, command: ping -c 3 -i 0.2 a}]\n"
    results = run(write(PAIR + jobs + "fabric: {name: openflow, app: normal.py}"))
    assert 20 <= least_round_trip_ms(results.output_of("j")) < 40
    assert "took switch 2" in (results.run / "controller.log").read_text()
    assert "under normal.py on os-ken" in results.report


def test_any_command_may_be_the_controller_and_its_failure_is_told(write):
    path = write(PAIR + "fabric: {name: openflow, controller: ovs-testcontroller -O OpenFlow13 ptcp:6653}")
    assert 20 <= least_round_trip_ms(cli("up", path, input="b-w0 ping -c 3 -i 0.2 a\n").stdout) < 40
    refusal = cli("up", path, "--set", "fabric.controller=echo no licence", input="", status=2).stderr
    assert "controller ended before it could listen on port 6653" in refusal
    assert "no licence" in refusal


def test_a_capture_holds_the_links_packets_at_their_true_times_through_an_outage(write):
    results = run(
        write(f"""{TRIANGLE}
jobs: [{{name: j, site: east1, submit: 1.2 s, command: ping -c 3 -i 0.2 west1-w0}}]
events: [{{at: 0.1 s, link: [east1, west1], set: {{up: false}}, for: 0.2 s}}]
capture: [east1, west1]
""")
    )
    # tcpdump reads it as its standard input, since it gives up root before it would open a file.
    with open(results.run / "east1_west1.pcap") as capture:
        lines = subprocess.check_output(["tcpdump", "-ntt", "-r", "-", "icmp"], stdin=capture, text=True).splitlines()
    times_s = [float(line.split()[0]) for line in lines]
    assert ["request" in line for line in lines] == [True, False] * 3
    assert 1.2 < times_s[0] < float(results.jobs["j"]["finished_s"])
    assert 0.019 < min(back - out for out, back in zip(times_s[::2], times_s[1::2], strict=True)) < 0.035
    assert "east1_west1.pcap holds" in results.report
