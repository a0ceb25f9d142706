"""Times `testbed mount` and `testbed serve` beside cctools' chirp_fuse and chirp_server.

Usage, as root: python -m benchmarks.storage DIR, where DIR/bin holds conda-forge's ndcctools. Everything runs at
the prompt of `testbed up`, whose network has no way out.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import TESTBED, Scorecard, experiment_file

RTT_S = 0.1
Figures = dict[str, dict[str, float]]


def measure(cctools: Path) -> Figures:
    site = {"workers": 1, "lan": "unlimited"}
    topology = {
        "sites": {"a": site, "b": site},
        "links": [{"between": ["a", "b"], "rate": "100 Mbit/s", "rtt": "100 ms"}],
    }
    with experiment_file(topology) as path, tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        side = shlex.join([sys.executable, "-m", "benchmarks.storage_sides", str(cctools / "bin"), folder])
        commands = f"a-w0 {side} serve\nb-w0 {side} far\na-w0 {side} near\n"
        printed = subprocess.run([*TESTBED, "up", path], input=commands, stdout=subprocess.PIPE, text=True, check=True)
    samples: dict[str, dict[str, list[float]]] = {}
    for what, who, value in (json.loads(line) for line in printed.stdout.splitlines() if line.startswith("[")):
        samples.setdefault(what, {}).setdefault(who, []).append(value)
    return {what: {who: statistics.median(values) for who, values in by.items()} for what, by in samples.items()}


def main(cctools: Path) -> None:
    figures, score = measure(cctools), Scorecard()
    get_s = figures["far read"]["chirp get"]
    for what in ("far read", "far write"):
        ours, peer = figures[what]["ours"], figures[what]["peer"]
        measured = f"{ours:.2f} s, {ours / get_s:.2f} of chirp get's {get_s:.2f} s; chirp_fuse {peer:.1f} s"
        score.add(f"{what} of 64 MB", measured, "1.15", ours <= 1.15 * get_s)
    for what, most in (("ls -l of 100 files", 4), ("a small file three deep", 6)):
        ours, peer = figures[what]["ours"] / RTT_S, figures[what]["peer"] / RTT_S
        score.add(what, f"{ours:.1f} round trips; chirp_fuse {peer:.1f}", str(most), ours <= most)
    for what in (name.removeprefix("near ") for name in figures if name.startswith("near ")):
        least = 3 if "small" in what else 1
        ours, peer = figures[f"near {what}"]["ours"], figures[f"near {what}"]["peer"]
        shown = [f"{s * 1e3:.2f} ms" if "small" in what else f"{1 / s / 1e6:.0f} MB/s" for s in (ours, peer)]
        score.add(
            f"loopback {what}",
            f"{shown[0]}, {peer / ours:.1f} times chirp_fuse's {shown[1]}",
            str(least),
            peer >= least * ours,
        )
    errors = figures["500 clients"]["errors"]
    score.add("500 clients at once", f"{errors:.0f} errors", "0", not errors)
    small, large = (figures["peak memory"][size] / 1e6 for size in ("256 MB", "4 GB"))
    measured = f"{small:.0f} MB after a file of 256 MB, {large:.0f} MB after one of 4 GB"
    score.add("the agent's peak memory", measured, "no growth", large <= 1.25 * small)
    score.exit()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
