"""The rows of AWARE's ablation table."""

from poi_dagster.evaluation.variants import NEEDS_LLM, Variant
from poi_dagster.settings.schema import Settings

NO_PROSE = "the compact prompt holds a text's facts, not its prose"


def aware_variants(settings: Settings) -> list[Variant]:
    """AWARE's Table 2, then the word budgets of its section 4.5."""
    aware = settings.aware
    no_prose = NO_PROSE if aware.prompt == "compact" else None
    no_agent = NEEDS_LLM if settings.writer(aware.hotspots.writer) != "llm" else None

    def text(name: str, why_not: str | None = None, **changes: str | int) -> Variant:
        return Variant(name, {"aware": {"hotspots": changes}}, why_not)

    return [
        Variant("full", {}),
        text("without grounded synthesis", no_agent or no_prose, knowledge="no_synthesis"),
        text("without retrieval and synthesis", knowledge="no_retrieval"),
        text("without world knowledge", knowledge="none"),
        text("without personal history in the text", knowledge="impersonal"),
        *(
            Variant(
                f"without the {prior} prior", {"aware": {"priors": [p for p in aware.priors if p != prior]}}
            )
            for prior in ("frequency", "transition", "periodic")
        ),
        Variant("without all three priors", {"aware": {"priors": []}}),
        Variant("without all components", {"aware": {"priors": [], "hotspots": {"knowledge": "none"}}}),
        *(text(f"{words}-word texts", no_prose, words=words) for words in (80, 150)),
    ]
