"""The outside world, as Dagster resources. Their config says where and how work is done, never what comes of it."""

from poi_dagster.resources.services import EvidenceResource, LlmResource, TrainerResource, VectorStoreResource

__all__ = ["EvidenceResource", "LlmResource", "TrainerResource", "VectorStoreResource"]
