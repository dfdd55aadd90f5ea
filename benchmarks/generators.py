"""What a city's generators add to a ranker: python -m benchmarks.generators CITY RANKER.safetensors

It reads their stored top 20, where `fused` would run each model again. A place outside those gets the lowest score.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.common import built
from benchmarks.paired_fusion import print_gain
from poi_dagster.checkins.fusion_part import Part
from poi_dagster.checkins.timeline import Examples
from poi_dagster.methods.fused.fusion import FusionExamples, Votes
from poi_dagster.methods.ranker.model import Ranker


def stored_part(predictions: pd.DataFrame, asked: Examples) -> Part:
    rows = predictions.groupby("query_id")
    tops = [
        pd.Series(top["score"].to_numpy(), asked.timeline.catalog.places_of(top["poi_id"]))
        for top in map(rows.get_group, asked.ids)
    ]
    return Part(
        lambda queries: [top.index.to_numpy(np.int32) for top in tops],
        lambda queries, pools: [
            top.reindex(pool).fillna(top.min()).to_numpy() for top, pool in zip(tops, pools, strict=True)
        ],
    )


def main(city: str, ranker_file: Path) -> None:
    """RANKER_FILE is from `poi export CITY ranker_model`, of a city with the same splits."""
    source, ranker = built(city), Ranker.from_file(ranker_file)
    question = source.questions[0]
    names = [name for name in ("sid", "aware", "comapoi") if name in source.methods]

    def examples(split: str) -> FusionExamples:
        asked = source.data.examples(split).asking(question)
        parts = {name: stored_part(source.scores(name, question).predictions, asked) for name in names}
        queries = list(asked)
        users = np.array([query.user_id for query in queries], object)
        return FusionExamples(Votes.gather(queries, ranker, parts), asked.targets, users)

    validation, test = examples("validation"), examples("test")
    print(f"{city}: weights on {len(validation.targets):,} validation queries: {validation.fit(names)}")
    print_gain(validation, test, names, ["hr@1", "hr@10", "ndcg@10"])
    is_new = ~source.scores(names[0], question).outcomes.query("split == 'test'")["is_revisit"].to_numpy()
    print("Targets that are new to their user, ranked among all places:")
    print_gain(validation, test.take(is_new), names, ["hr@20"])


if __name__ == "__main__":
    typer.run(main)
