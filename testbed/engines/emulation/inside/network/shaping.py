"""The lines for `tc`, `ip` and `nft` that shape links and TCP."""

from testbed.engines.emulation.messages import Impairment, RateLimit

# The queue is TBF's. netem holds only what is in flight, and must never be the one to drop it.
_NETEM_PACKETS = 1 << 30


def shaping_lines(
    interface: str, limit: RateLimit | None, netem: Impairment | None = None, *, was_limited: bool = False
) -> list[str]:
    """They may be given again with other values. Each is written out, even a 0, or it would stay as it was."""
    lines, parent = [], "root"
    if netem is not None:
        settings = f"limit {_NETEM_PACKETS} delay {netem.delay_s * 1e6:.3f}us {netem.jitter_s * 1e6:.3f}us"
        # With a rate, however high, netem keeps packets in order, as the delay line and real paths do.
        settings += f" loss {netem.loss * 100:.9f}%" + " rate 1000gbit" * bool(netem.jitter_s)
        lines.append(f"qdisc replace dev {interface} root handle 1: netem {settings}")
        parent = "parent 1:1"
    if limit:
        settings = f"rate {limit.rate_bps:.0f}bit burst {limit.burst_bytes} limit {limit.queue_bytes}"
        if limit.largest_frame_bytes:  # TBF splits what exceeds its second bucket, whose rate is too high to matter.
            settings += f" peakrate {max(10 * limit.rate_bps, 1e11):.0f}bit mtu {limit.largest_frame_bytes}"
        lines.append(f"qdisc replace dev {interface} {parent} handle 2: tbf {settings}")
    elif was_limited:
        lines.append(f"qdisc del dev {interface} {parent} handle 2:")
    return lines


def route_settings(congestion: str, window_bytes: int | None, shortest_timeout_s: float) -> str:
    """On the route, because a namespace's sysctl refuses most congestion controls."""
    return f"congctl lock {congestion} rto_min {shortest_timeout_s * 1e3:.0f}ms" + (
        f" window {window_bytes}" if window_bytes else ""
    )


def window_rules(window_bytes: int) -> list[str]:
    """Has a router lower the window that its hosts advertise.

    No setting of a host does this exactly: the kernel outgrows a route's window, and what a receive buffer
    allows depends on its version. The route's window does fix the unit in which the field counts.
    """
    field = window_bytes >> max(0, window_bytes.bit_length() - 16)
    return [
        "add table ip testbed",
        "add chain ip testbed windows { type filter hook forward priority 0; }",
        f'add rule ip testbed windows iifname "lan*" tcp window > {field} tcp window set {field}',
    ]
