"""A saved run with all that is concluded from it."""

from dataclasses import dataclass

from testbed.results.bottleneck import bottleneck
from testbed.results.fidelity import Verdict, judge
from testbed.results.metrics import Metrics, measure
from testbed.results.saved_run import SavedRun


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

    @classmethod
    def of(cls, saved: SavedRun, source: str | None = None) -> "JudgedRun":
        name, varied = saved.manifest.run, saved.manifest.varied
        if source is not None:
            name, varied = f"{source}/{name}", {"results": source} | varied
        metrics = measure(saved)
        taken = {"run", "engine", "seed", "fidelity", "outcome", *varied, *metrics}
        added = saved.ending.policy_metrics if saved.ending and saved.outcome == "complete" else {}
        policy_metrics = {f"policy_{key}" if key in taken else key: value for key, value in added.items()}
        verdict = judge(saved)
        overloaded = any(item.overload > 1 for item in verdict.concerns)
        limit = "probably the emulating machine itself" if overloaded else bottleneck(saved)
        return cls(saved, name, varied, metrics, policy_metrics, verdict, limit)

    @property
    def succeeded(self) -> bool:
        return self.metrics["jobs_done"] == self.saved.manifest.job_count

    @property
    def setting(self) -> str:
        """The combination that it ran, shared by its repeats."""
        return ", ".join(
            label if len(self.varied) == 1 and not label[:1].isdigit() else f"{key}={label}"
            for key, label in self.varied.items()
        )

    def metric(self, name: str) -> float | None:
        return self.metrics.get(name, self.policy_metrics.get(name))
