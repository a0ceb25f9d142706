"""The checks on a run that replays another: whether the source was sound, and whether the replay is faithful to it."""

import re
from collections.abc import Iterator

from testbed.results.fidelity.evidence import Evidence
from testbed.results.log.saved_run import SavedRun

# The note by which the first release said that a run replayed another. It recorded nothing else of the source.
_REPLAY_NOTE = re.compile(r"run (.*): replays [\d,]+ jobs?;")


def check_replays(run: SavedRun) -> Iterator[Evidence]:
    for source in run.manifest.replayed:
        if source.verdict != "ok":
            reasons = "; ".join(source.concerns)
            finding = f"it replays run {source.run}, which was {source.verdict} ({reasons})"
            yield Evidence("Replay", "degraded" if source.verdict == "degraded" else "unknown", finding)
        for doubt in source.doubts:
            yield Evidence("Replay", "degraded", f"its replay of run {source.run} is not faithful: {doubt}")
        if source.verdict == "ok" and not source.doubts:
            yield Evidence("Replay", "ok", f"it replays run {source.run}, which was ok")
    if not run.manifest.replayed:
        for note in filter(None, map(_REPLAY_NOTE.match, run.manifest.notes)):
            yield Evidence("Replay", "unknown", f"it replays run {note[1]}, whose verdict was not recorded")
