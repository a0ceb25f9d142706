"""The model of TCP, against what theory says, and the verdict where the model may not hold.

benchmarks.twin compares the model with real TCP.
"""

import pytest

from testbed.results.fidelity.verdict import judge

PAYLOAD = 1448 / 1514


def two_sites(link, jobs="[{name: j, reads: d/0}]", size="20 MB", workers=1):
    return f"""
topology:
  sites: {{a: {{storage: 1 TB}}, b: {{workers: {workers}}}}}
  links: [{{between: [a, b], {link}}}]
datasets: {{d: {{at: a, files: 40, size: {size}}}}}
jobs: {jobs}
"""


def goodput_bps(simulate, link, size_bytes):
    return 8 * size_bytes / simulate(two_sites(link, size=f"{size_bytes} B")).jobs["j"].final_attempt.io_s


@pytest.mark.parametrize("loss", [0.0001, 0.001, 0.01])
def test_a_long_transfer_over_a_short_lossy_path_goes_at_the_rate_of_mathis(simulate, loss):
    expected_bps = 8 * 1448 * 1.5**0.5 / loss**0.5 / 0.02
    link = f"rate: 1 Gbit/s, rtt: 20 ms, loss: {loss * 100} %"
    assert goodput_bps(simulate, link, 10**10) == pytest.approx(expected_bps, rel=0.1)


def test_loss_costs_timeouts_even_with_no_delay(simulate):
    rates = [goodput_bps(simulate, f"rate: 100 Mbit/s, loss: {loss} %", 5 * 10**6) for loss in (0, 0.1, 3, 10)]
    assert rates[1] == pytest.approx(rates[0], rel=0.02)
    assert rates[2] < rates[0] / 3
    assert 1e6 < rates[3] < 4e6


def test_one_flow_needs_a_queue_to_fill_a_long_link(simulate):
    def share(queue, size_bytes):
        return goodput_bps(simulate, f"rate: 100 Mbit/s, rtt: 80 ms, queue: {queue}", size_bytes) / 100e6 / PAYLOAD

    # Slow start ends at a few times the queue, and CUBIC then takes many seconds to find the rest of the link.
    assert share("40 kB", 12 * 10**6) < 0.3 * share("1 MB", 12 * 10**6)
    # In the long run the window swings between 0.7 and 1 times what fills the link, and spends longest near the top.
    assert 0.8 < share("40 kB", 10**10) < 0.97
    assert share("1 MB", 10**10) > 0.98


def test_a_far_flow_gets_less_of_a_link_than_a_near_one(simulate):
    run = simulate("""
        topology:
          sites: {a: {storage: 1 TB}, near: {workers: 1}, far: {workers: 1}}
          links:
            - {between: [a, near], rate: 50 Mbit/s, rtt: 10 ms}
            - {between: [near, far], rate: 1 Gbit/s, rtt: 150 ms}
        datasets: {d: {at: a, size: 20 MB}}
        jobs: [{name: near, site: near, reads: d}, {name: far, site: far, reads: d}]
    """)
    alone_s = 20e6 * 8 / 50e6 / PAYLOAD
    assert run.finished_s("near") < 1.2 * alone_s
    assert run.finished_s("far") > 2.5 * alone_s


def test_acknowledgements_take_their_share_of_a_slow_return_path(simulate):
    link = "rate: 100 Mbit/s, rtt: 20 ms, back: {rate: 10 Mbit/s}"
    upload = "{name: up, writes: 20 MB}"
    alone, beside = (
        simulate(two_sites(link, jobs, size="1 GB", workers=2)).finished_s("up")
        for jobs in (f"[{upload}]", f"[{upload}, {{reads: d/0}}]")
    )
    # A download of 100 Mbit/s is acknowledged with 2.2 Mbit/s.
    assert beside / alone == pytest.approx(10 / 7.8, rel=0.08)


def test_a_crowd_fills_even_a_link_with_a_shallow_queue(simulate):
    text = two_sites("rate: 100 Mbit/s, rtt: 40 ms, queue: 100 kB", "[{count: 40, reads: 'd/{index}'}]", workers=40)
    assert simulate(text).metrics["makespan_s"] == pytest.approx(40 * 20e6 * 8 / 100e6 / PAYLOAD, rel=0.1)


@pytest.mark.parametrize(
    ("link", "settings", "reason"),
    [
        ("rate: 100 Mbit/s, loss: 10 %", [], "loses 10.0% of its packets"),
        ("rate: 100 Mbit/s, rtt: 80 ms, queue: 10 kB", [], "has a queue of 10 kB"),
        ("rate: 100 Mbit/s, rtt: 20 ms, jitter: 8 ms", [], "jitter"),
        ("rate: 100 Mbit/s, rtt: 20 ms, loss: 1 %", ["tcp.congestion=bbr"], "not as bbr"),
        ("rate: 100 Mbit/s, rtt: 100 ms, loss: 0.02 %", [], "a few lost packets decide"),
        ("rate: 10 Mbit/s, rtt: 20 ms", ["events=[{at: 1 s, link: [a, b], set: {loss: 8 %}}]"], "loses 8.0%"),
    ],
)
def test_a_link_on_which_the_model_may_not_hold_is_named(simulate, link, settings, reason):
    verdict = judge(simulate(two_sites(link), *settings).saved)
    assert verdict.status == "degraded"
    assert any(reason in each.finding and "a \N{RIGHTWARDS ARROW} b" in each.finding for each in verdict.concerns)
    assert "emulator" in verdict.advice


@pytest.mark.parametrize(
    ("link", "settings"),
    [
        ("rate: 100 Mbit/s, rtt: 100 ms", []),
        ("rate: 100 Mbit/s, rtt: 100 ms", ["tcp.congestion=bbr"]),
        ("rate: 100 Mbit/s, rtt: 20 ms, loss: 1 %", []),
        ("rate: 100 Mbit/s, loss: 10 %", ["ideal_links=true"]),
        ("rate: 100 Mbit/s, rtt: 20 ms, queue: 10 kB", ["jobs.j.compute=1 h"]),
    ],
    ids=["a clean link", "bbr on a clean link", "many losses", "ideal links", "a link that hardly matters"],
)
def test_a_sound_simulation_stays_ok(simulate, link, settings):
    assert judge(simulate(two_sites(link), *settings).saved).status == "ok"


def test_one_slow_connection_of_a_site_caches_pool_is_no_cause_for_doubt(simulate):
    jobs = "[{count: 30, reads: {dataset: d, per_job: 3}}]"
    text = two_sites("rate: 100 Mbit/s, rtt: 30 ms", jobs, size="1 MB", workers=3)
    for seed in (1, 2, 3):
        assert judge(simulate(text, "topology.sites.b.site_cache=5 MB", f"seed={seed}").saved).status == "ok"
