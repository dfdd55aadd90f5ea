"""What more parts add to the ranker on test, when they are weighed on validation as `fused` weighs them."""

from poi_dagster.evaluation.bootstrap import Bootstrap
from poi_dagster.evaluation.metrics import METRICS
from poi_dagster.evaluation.tables import interval_text
from poi_dagster.methods.fused.fusion import FusionExamples


def print_gain(
    validation: FusionExamples, test: FusionExamples, parts: list[str], metrics: list[str]
) -> None:
    alone, with_parts = (test.standing(test.votes.log_probs(validation.fit(used)))[1] for used in ([], parts))
    for metric in metrics:
        gain = Bootstrap(test.users).mean(METRICS[metric](with_parts) - METRICS[metric](alone))
        print(
            f"{metric.upper()} on {len(alone):,} test queries: {METRICS[metric](alone).mean():.4f} alone, and "
            f"{gain.value:+.4f} ({interval_text(gain.ci_low, gain.ci_high, '+')}) with {', '.join(parts)}"
        )
