"""All that an asset may reach outside the library."""

from dataclasses import dataclass, field

from poi_dagster.resources.evidence import EvidenceResource
from poi_dagster.resources.llm import LlmResource
from poi_dagster.resources.storage import StorageResource
from poi_dagster.resources.trainer import TrainerResource
from poi_dagster.resources.vectors import VectorStoreResource


@dataclass(frozen=True)
class Services:
    """Field names are the resources' keys."""

    storage: StorageResource = field(default_factory=StorageResource)
    llm: LlmResource = field(default_factory=LlmResource)
    evidence: EvidenceResource = field(default_factory=EvidenceResource)
    vectors: VectorStoreResource = field(default_factory=VectorStoreResource)
    trainer: TrainerResource = field(default_factory=TrainerResource)
