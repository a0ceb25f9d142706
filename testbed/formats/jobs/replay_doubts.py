"""Finds the jobs of a measured run that a replay cannot reproduce, and says why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from testbed.model import events
from testbed.model.errors import counted
from testbed.model.resolved.network.network import Network

# A job is named once its replay may be wrong by this share of its time.
_TOLERATED_SHARE = 0.15


def doubts_about(ends: Iterable[events.JobFinished], network: Network) -> tuple[str, ...]:
    """Return a phrase for each way in which the replay of these attempts may differ from them."""
    site_of = {host: site.name for site in network.sites.values() for host in (site.name, *site.worker_names)}
    jobs_by_doubt: dict[str, list[str]] = defaultdict(list)
    for end in ends:
        for doubt in _doubts(end, network, site_of):
            jobs_by_doubt[doubt].append(end.job)
    return tuple(f"{counted(len(jobs), 'job')}, such as {jobs[0]}, {doubt}" for doubt, jobs in jobs_by_doubt.items())


def _doubts(end: events.JobFinished, network: Network, site_of: dict[str, str]) -> Iterator[str]:
    def least_s(transfers: Iterable[events.Transfer]) -> float:
        """Return the time that the transfers need at their routes' full rates."""
        return sum(
            each.size_bytes * 8 / network.route(site_of[each.source], site_of[each.destination]).rate_bps
            for each in transfers
        )

    uploads = [each for each in end.transfers if each.source == end.worker]
    if any(each.destination != site_of[each.destination] for each in uploads):
        yield "sent messages to other jobs, which are not replayed"
    if end.is_command and any(not read.runs for read in end.reads):
        yield "came from a release that did not record seeks, so their round trips are missing; run the source again"
    if any(read.runs and sum(run.size_bytes for run in read.runs) < read.size_bytes for read in end.reads):
        yield "made more seeks than are recorded, so the later reads are replayed without their round trips"
    tolerated_s = _TOLERATED_SHARE * (end.read_s + end.compute_s + end.write_s)
    # Calls that together filled the link would have taken no longer one after another.
    if end.side_by_side_s > tolerated_s:
        busy_s = least_s(each for each in end.transfers if each.destination == end.worker or each.source == end.worker)
        if end.side_by_side_s * (1 - busy_s / (end.read_s + end.write_s or 1)) > tolerated_s:
            yield "used several files side by side, which are replayed one after another and so more slowly"
    if end.is_command and least_s(uploads) - end.write_s > tolerated_s:
        yield "wrote while computing or reading, but the writes are replayed last and so more slowly"
