"""Tests of host names and routes."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed.model.resolved.network.host_names import broker_name, host_names, router_name, worker_name


def test_routes_follow_least_delay_each_way(load):
    network = load("""
        sites: {a: {}, b: {}, c: {}}
        links:
          - {between: [a, b], rate: 1 Gbit/s, delay: 30 ms, back: {delay: 1 ms}}
          - {between: [a, c], rate: 10 Mbit/s, rtt: 10 ms, loss: 10 %}
          - {between: [c, b], rate: 20 Mbit/s, rtt: 10 ms, loss: 10 %}
    """).network
    there, back = network.route("a", "b"), network.route("b", "a")
    assert [link.target for link in there.links] == ["c", "b"]
    assert (there.rate_bps, there.delay_s, round(there.loss, 9)) == (10e6, 0.01, 0.19)
    assert [link.target for link in back.links] == ["a"]


def test_equal_delays_prefer_the_faster_links(load):
    network = load("""
        sites: {a: {}, slow: {}, fast: {}, b: {}}
        links:
          - {between: [a, slow], rate: 1 Mbit/s}
          - {between: [slow, b], rate: 1 Mbit/s}
          - {between: [a, fast], rate: 1 Gbit/s}
          - {between: [fast, b], rate: 1 Gbit/s}
    """).network
    assert network.route("a", "b").rate_bps == 1e9


def test_labels_become_host_names_and_valid_ones_keep_theirs():
    labels = ["FI", "fi", "São Paulo", "10", "localhost", "a", "a-w0"]
    assert list(host_names(labels).values()) == ["fi-2", "fi", "sao-paulo", "site-10", "localhost-2", "a", "a-w0-2"]


@given(
    st.lists(st.text(max_size=80) | st.from_regex(r"[aA](-2|-w0|-router|-broker){0,2}", fullmatch=True), unique=True)
)
@pytest.mark.slow
def test_no_two_hosts_ever_share_a_name(labels):
    sites = host_names(labels).values()
    hosts = [name for site in sites for name in (site, router_name(site), broker_name(site), worker_name(site, 0))]
    assert len(set(hosts)) == 4 * len(labels)
    assert all(re.fullmatch(r"[a-z][a-z0-9-]{0,62}", name) for name in hosts)
