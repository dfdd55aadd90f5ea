"""The outside world, as Dagster resources. Their config says where and how work is done, never what comes of it.

Each gives assets one of `poi_dagster.services`. Any object with the same methods can take its place.
"""

from typing import Any

import dagster as dg
from pydantic import Field

from poi_dagster.services import ChatModels, Evidence, Trainer, VectorStore


class LlmResource(dg.ConfigurableResource):
    """Calls the chat model that each city names. A field that is set overrules the city's `llm` settings."""

    concurrency: int | None = Field(default=None, gt=0, description="Requests at a time.")
    timeout_seconds: float | None = Field(default=None, gt=0, description="For one request.")
    retries: int | None = Field(default=None, ge=0, description="Of a request that fails.")
    max_calls: int | None = Field(
        default=None, ge=0, description="A run stops before it makes more new calls than this."
    )

    def create_resource(self, context: dg.InitResourceContext) -> Any:
        return ChatModels(self.model_dump(exclude_none=True))


class TrainerResource(dg.ConfigurableResource):
    """Trains language models. A field that is set overrules the city's `hardware` settings."""

    device: str | None = Field(default=None, pattern="^(auto|cpu|cuda)$", description="auto, cpu or cuda.")
    processes: int | None = Field(default=None, gt=0, description="Per node, one for each GPU.")
    nodes: int | None = Field(default=None, gt=0, description="More than one needs `hostfile`.")
    hostfile: str | None = Field(default=None, description="DeepSpeed's list of the nodes.")
    gradient_checkpointing: bool | None = Field(default=None, description="Saves memory, and costs time.")

    def create_resource(self, context: dg.InitResourceContext) -> Any:
        return Trainer(self.model_dump(exclude_none=True))


class VectorStoreResource(dg.ConfigurableResource):
    """Embeds texts, and keeps their vectors in Chroma."""

    url: str | None = Field(
        default=None, description="A Chroma server. By default POI_CHROMA_URL, or else an embedded store."
    )
    device: str | None = Field(
        default=None, description="Where the embedder runs. By default, a GPU if there is one."
    )

    def create_resource(self, context: dg.InitResourceContext) -> Any:
        return VectorStore(self.url, self.device)


class EvidenceResource(dg.ConfigurableResource):
    """A city's events and public holidays, and the web if the city has switched it on."""

    def create_resource(self, context: dg.InitResourceContext) -> Any:
        return Evidence()


SERVICES = {
    "llm": LlmResource,
    "evidence": EvidenceResource,
    "vectors": VectorStoreResource,
    "trainer": TrainerResource,
}
"""By name. A resource's key is its name after `poi_`, so that it cannot collide with another project's."""
