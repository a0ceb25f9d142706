import math
import random

import pytest
import simpy

from testbed.engines.simulation.network.flows import Channel, FlowKind, Flows


def rates_from_scratch(flows):
    """Progressive filling over every flow, each a list of channels and a cap."""
    rates, level = {}, 0.0
    while rising := [flow for flow in flows if flow not in rates]:
        spare = {
            channel: (channel.capacity - sum(rate for flow, rate in rates.items() if channel in flow[1]))
            / sum(channel in flow[1] for flow in rising)
            for flow in rising
            for channel in flow[1]
        }
        level = min(*spare.values(), *(flow[2] for flow in rising))
        rates |= {flow: level for flow in rising if min(flow[2], *map(spare.get, flow[1])) <= level * (1 + 1e-12)}
    return rates


def ends_from_scratch(flows):
    now, left, ends = 0.0, {flow: flow[3] for flow in flows}, {}
    while left:
        rates = rates_from_scratch([flow for flow in left if flow[0] <= now])
        step = min([*(left[flow] / rate for flow, rate in rates.items()), *(f[0] - now for f in left if f[0] > now)])
        now += step
        for flow, rate in rates.items():
            left[flow] -= rate * step
            if left[flow] < 1e-7:
                ends[flow] = now
                del left[flow]
    return ends


def play(flows):
    env, ends = simpy.Environment(), {}
    sharing = Flows(env)

    def send(flow):
        yield env.timeout(flow[0])
        yield sharing.start(FlowKind(flow[1], flow[2]), flow[3], 0)
        ends[flow] = env.now

    for flow in flows:
        env.process(send(flow))
    env.run()
    return ends, sharing


@pytest.mark.parametrize("seed", range(40))
def test_sharing_only_where_a_change_reaches_equals_sharing_from_scratch(seed):
    rng = random.Random(seed)
    channels = [Channel(rng.choice([10, 10, 25, 100])) for _ in range(rng.randint(1, 7))]
    routes = [tuple(rng.sample(channels, rng.randint(1, min(3, len(channels))))) for _ in range(8)]
    flows = [
        (rng.randint(0, 30) / 2, rng.choice(routes), rng.choice([math.inf, math.inf, 2, 5]), rng.uniform(1, 60))
        for _ in range(25)
    ]
    assert play(flows)[0] == pytest.approx(ends_from_scratch(flows), rel=1e-6)
    for channel in channels:
        assert channel.carried_bytes(1e6) == pytest.approx(sum(flow[3] for flow in flows if channel in flow[1]))


def test_a_change_does_not_reach_through_a_link_with_room_to_spare():
    backbone = Channel(1e9)
    flows = [(number / 100, (Channel(1), backbone), math.inf, 100.0) for number in range(300)]
    assert play(flows)[1].bundles_solved == 300


def test_a_thousand_flows_on_one_link_cost_one_bundle_for_each_change():
    link = Channel(100)
    ends, sharing = play([(0, (link,), math.inf, 1.0 + number) for number in range(1000)])
    assert max(ends.values()) == pytest.approx(500_500 / 100)
    assert sharing.bundles_solved <= 2000
