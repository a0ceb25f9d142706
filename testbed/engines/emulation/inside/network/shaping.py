"""The commands for `tc`, `ip` and `nft` that shape links and TCP."""

from testbed.engines.emulation.messages import Impairment, RateLimit

# The queue is TBF's. netem holds only what is in flight, and must never be the one to drop it.
_NETEM_PACKETS = 1 << 30


def shaping_commands(
    interface: str, limit: RateLimit | None, netem: Impairment | None = None, *, was_limited: bool = False
) -> list[str]:
    """Return the `tc` commands that shape an interface, whether or not it is already shaped.

    Every value is written out, even a 0, because a value that is left out would stay as it was.
    """
    commands, parent = [], "root"
    if netem is not None:
        settings = f"limit {_NETEM_PACKETS} delay {netem.delay_s * 1e6:.3f}us {netem.jitter_s * 1e6:.3f}us"
        settings += f" loss {netem.loss * 100:.9f}%"
        if netem.jitter_s:
            # With a rate, however high, netem keeps packets in order, as the delay line and real paths do.
            settings += " rate 1000gbit"
        commands.append(f"qdisc replace dev {interface} root handle 1: netem {settings}")
        parent = "parent 1:1"
    if limit:
        settings = f"rate {limit.rate_bps:.0f}bit burst {limit.burst_bytes} limit {limit.queue_bytes}"
        if limit.largest_frame_bytes:  # TBF splits what exceeds its second bucket, whose rate is too high to matter.
            settings += f" peakrate {max(10 * limit.rate_bps, 1e11):.0f}bit mtu {limit.largest_frame_bytes}"
        commands.append(f"qdisc replace dev {interface} {parent} handle 2: tbf {settings}")
    elif was_limited:
        commands.append(f"qdisc del dev {interface} {parent} handle 2:")
    return commands


def route_settings(congestion: str, window_bytes: int | None, shortest_timeout_s: float) -> str:
    """Return TCP's settings as options of a route, because a namespace's sysctl refuses most congestion controls."""
    settings = f"congctl lock {congestion} rto_min {shortest_timeout_s * 1e3:.0f}ms"
    if window_bytes:
        settings += f" window {window_bytes}"
    return settings


def window_rules(window_bytes: int) -> list[str]:
    """Return the `nft` rules by which a router lowers the window that its hosts advertise.

    No setting of a host does this exactly: the kernel outgrows a route's window, and what a receive buffer allows
    depends on the kernel's version. The route's window does fix the unit in which TCP's window field counts.
    """
    field = window_bytes >> max(0, window_bytes.bit_length() - 16)
    return [
        "add table ip testbed",
        "add chain ip testbed windows { type filter hook forward priority 0; }",
        f'add rule ip testbed windows iifname "lan*" tcp window > {field} tcp window set {field}',
    ]
