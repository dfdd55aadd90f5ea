"""What a release of a plan's results would pin."""

from poi_dagster.checkins.questions import questions_of
from poi_dagster.store.plan import Plan
from poi_dagster.store.releases import Release

REFRESHED = ("checkins", "events", "latest_texts")
"""What a refresh builds, with what they are made from."""


def can_train(plan: Plan) -> bool:
    """False for a city that has places and too few check-ins as yet. Its release pins the check-ins alone."""
    checkins = plan.find("checkins")
    return bool(checkins is None or checkins.facts.get("can_train", True))


def scored_methods(plan: Plan) -> list[str]:
    return [
        key.removeprefix("metrics/") for key in plan.graph if key.startswith("metrics/") and plan.has(key)
    ]


def release_of(plan: Plan, cause: str = "run") -> Release:
    """Pins the plan's current results and all that they were made from. It is not yet in service."""
    results = [key for key, asset in plan.graph.items() if asset.group in ("metrics", "results")]
    keys = plan.needs(filter(plan.has, [*results, "checkins", "events"]))
    return Release(
        cause=cause,
        choices=plan.choices,
        settings=plan.settings,
        questions=questions_of(plan.settings.protocol),
        artifacts={key: plan.ref(key) for key in keys},
    )
