"""The rows of each paper's ablation table, as changes to the settings."""

from dataclasses import dataclass

from poi_dagster.settings.city import Choices, Settings

NEEDS_LLM = "it needs a chat model"
NO_PROSE = "the compact prompt holds a text's facts, not its prose"


@dataclass(frozen=True)
class Variant:
    name: str
    changes: Choices
    why_not: str | None = None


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


def comapoi_variants(settings: Settings) -> list[Variant]:
    """CoMaPOI's Table 2, the sweep of its Figure 3, and the backbones of its section 5.3."""
    # The Profiler's adapter goes with the other adapters.
    untuned = {"profiler": "auto"} if settings.comapoi.profiler == "adapter" else {}
    chatting = "the agents run on a chat model" if settings.comapoi.agents == "chat" else None

    def row(name: str, why_not: str | None = None, **changes: object) -> Variant:
        return Variant(name, {"comapoi": changes}, why_not)

    return [
        Variant("full", {}),
        row("without Profiler", profiler="none"),
        row("without Forecaster", forecaster="none"),
        row("without RRF", None if settings.llm.model else NEEDS_LLM, agents="chat", **untuned),
        row("without refinement", forecaster="no_refine"),
        row("only a single agent", chatting, one_adapter=True),
        row("only SFT", profiler="none", forecaster="none", agents="adapters"),
        *(row(f"sets of {size}", set_size=size) for size in settings.ablations.set_sizes),
        *(row(f"{model}, tuned", model=model, agents="adapters") for model in settings.ablations.backbones),
        *(
            row(f"{model}, untuned", model=model, agents="untuned", **untuned)
            for model in settings.ablations.backbones
        ),
    ]
