"""A generator, as a part of `fused`."""

from poi_dagster.checkins.fusion_part import FROM_EACH_PART, Part, best_places, once_per_batch
from poi_dagster.generative.recommender import GenerativeRecommender, search


def generator_part(method: GenerativeRecommender) -> Part:
    prompts = once_per_batch(lambda queries: [method.prompter(query) for query in queries])
    return Part(
        lambda queries: best_places(
            queries,
            search(method.decoder, queries, prompts(queries), FROM_EACH_PART, method.prompter.settings.beams),
        ),
        lambda queries, pools: method.decoder.score(prompts(queries), pools),
        method.needs_time,
    )
