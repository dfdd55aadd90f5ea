"""The route for "more like this"."""

from typing import Annotated, Any

from fastapi import FastAPI, Query

from poi_dagster.data.recommender import MAX_K
from poi_dagster.serving.answers import Row
from poi_dagster.serving.http.cities import Cities
from poi_dagster.serving.http.schemas import Place
from poi_dagster.serving.similar import similar_rows


class SimilarPlace(Place):
    rank: int
    score: float
    reason: str
    reason_facts: list[dict[str, Any]]
    method: str
    release: int
    synthetic: bool = False


def add_similar(app: FastAPI, cities: Cities) -> None:
    @app.get(
        "/cities/{city}/places/{poi_id:path}/similar",
        response_model=list[SimilarPlace],
        response_model_exclude_unset=True,
    )
    async def list_similar(
        city: str, poi_id: str, k: Annotated[int, Query(ge=1, le=MAX_K)] = 10
    ) -> list[Row]:
        """The places that are most like this one. A private place gets the 404 of an unknown one."""
        return similar_rows(await cities[city].current(), poi_id, k)
