"""`poi explain`: one held-out query, as a method saw and answered it."""

from poi_dagster.cli.results import built_city
from poi_dagster.data.questions import Question
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import printable_lines
from poi_dagster.serving.explain import explanation


def print_explanation(city: str, method: str, query_id: int, asked: Question | None) -> None:
    scored = built_city(city).as_scored
    scored.scored(method)
    held_out = scored.data.held_out
    for examples in held_out.values():
        if len(found := examples.take(examples.ids == query_id)):
            if not len(found := found.asking(asked or scored.questions[0])):
                raise PoiError(f"`new` does not ask query {query_id}, since its user had been to the target.")
            truth = found.timeline.rows["poi_id"].iloc[found.rows[0]]
            text = explanation(scored.recommender(method), found[0], truth)
            print(printable_lines(text))
            return
    raise PoiError(
        f"{city} has no validation or test query {query_id}. Its first test query is {held_out['test'].ids[0]}, "
        f"and `poi export {city} predictions FILE` lists them all."
    )
