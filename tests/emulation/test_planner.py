import pytest

from testbed.engines.emulation.planner import NetworkPlanner


@pytest.mark.parametrize(("time_scale", "timeout_s"), [(1, 0.2), (100, 0.02)])
def test_tcps_least_timeout_shrinks_with_the_scale_but_has_a_floor(load, tmp_path, time_scale, timeout_s):
    experiment = load(f"topology: {{sites: {{a: {{workers: 1}}}}}}\nscale: {{time: {time_scale}}}")
    assert NetworkPlanner(experiment, tmp_path).plan.shortest_timeout_s == timeout_s
