"""A saved run with all that is concluded from it."""

from dataclasses import dataclass

from testbed.results.fidelity.verdict import Verdict, judge
from testbed.results.log.saved_run import JobRecord, SavedRun
from testbed.results.metrics.bottleneck import bottleneck
from testbed.results.metrics.curves import Curves
from testbed.results.metrics.remarks import remarks_on, slips_in
from testbed.results.metrics.reservations import reservation_metrics
from testbed.results.metrics.summary import Metrics, measure
from testbed.results.metrics.traffic import Load, loads


@dataclass(frozen=True, eq=False)
class JudgedRun:
    """`varied` may hold more than the manifest's, when results of several studies are compared."""

    saved: SavedRun
    name: str
    varied: dict[str, str]
    metrics: Metrics
    policy_metrics: dict[str, float]
    verdict: Verdict
    bottleneck: str | None
    heaviest: Load | None
    failures: list[JobRecord]
    remarks: list[str]
    slips: list[str]
    curves: Curves

    @classmethod
    def of(cls, saved: SavedRun, source: str | None = None) -> "JudgedRun":
        name, varied = saved.manifest.run, saved.manifest.varied
        if source is not None:
            name, varied = f"{source}/{name}", {"results": source} | varied
        metrics = measure(saved)
        taken = {"run", "engine", "seed", "fidelity", "outcome", *varied, *metrics}
        added = (
            reservation_metrics(saved.reservations) | saved.ending.policy_metrics
            if saved.ending and saved.outcome == "complete"
            else {}
        )
        policy_metrics = {f"policy_{key}" if key in taken else key: value for key, value in added.items()}
        verdict = judge(saved)
        overloaded = any(item.overload > 1 for item in verdict.concerns)
        heaviest = next(iter(loads(saved)), None)
        limit = "probably the emulating machine itself" if overloaded else bottleneck(saved, heaviest)
        failures = [job for job in saved.jobs.values() if job.reason]
        told = list(remarks_on(saved)), list(slips_in(saved))
        return cls(
            saved, name, varied, metrics, policy_metrics, verdict, limit, heaviest, failures, *told, Curves.of(saved)
        )

    @property
    def done_count(self) -> int:
        return int(self.metrics["jobs_done"] or 0)

    @property
    def succeeded(self) -> bool:
        return self.done_count == self.saved.manifest.job_count

    @property
    def setting(self) -> str:
        """The combination that it ran, shared by its repeats."""
        return ", ".join(
            label if len(self.combination) == 1 and not label[:1].isdigit() else f"{key}={label}"
            for key, label in self.combination.items()
        )

    @property
    def combination(self) -> dict[str, str]:
        """A varied seed only makes repeats."""
        return {key: label for key, label in self.varied.items() if key != "seed"}

    def metric(self, name: str) -> float | None:
        return self.metrics.get(name, self.policy_metrics.get(name))
