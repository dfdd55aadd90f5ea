"""The rows of CoMaPOI's ablation table."""

from poi_dagster.evaluation.variants import NEEDS_LLM, Variant
from poi_dagster.settings.schema import Settings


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
