"""`poi explain`: one held-out query, as a method saw and answered it."""

from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import printable
from poi_dagster.serving.explain import explanation
from poi_dagster.serving.release import ServedCity


def print_explanation(city: str, method: str, query_id: int) -> None:
    scored = ServedCity.open(city).as_scored
    scored.scored(method)
    held_out = scored.data.held_out
    for examples in held_out.values():
        if len(found := examples.take(examples.ids == query_id).asking(scored.questions[0])):
            truth = found.timeline.rows["poi_id"].iloc[found.rows[0]]
            text = explanation(scored.recommender(method), found[0], truth)
            print("\n".join(map(printable, text.split("\n"))))
            return
    raise PoiError(
        f"{city} has no validation or test query {query_id}. Its first test query is {held_out['test'].ids[0]}, "
        f"and `poi export {city} predictions FILE` lists them all."
    )
