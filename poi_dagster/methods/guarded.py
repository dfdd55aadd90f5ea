"""What a user's own method is handed. No public name in it leads to a test answer or a later check-in.

This guards against mistakes, and not against someone who means to cheat.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, cast

from poi_dagster.data.crowd import Crowd
from poi_dagster.data.query import Query
from poi_dagster.data.recommender import Recommender
from poi_dagster.data.timeline import Examples, Timeline
from poi_dagster.errors import PoiError
from poi_dagster.store.splits import Splits
from poi_dagster.store.view import View


class PastCrowd:
    """A `Crowd` whose methods stop at one moment, whatever `until` they are given."""

    def __init__(self, crowd: Crowd, until: int) -> None:
        self._crowd, self.catalog, self.end = crowd, crowd.catalog, min(crowd.end, until)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if (signature := _reads_until(name)) is None:
            raise AttributeError(
                f"query.crowd gives no '{name}' to your own method; use one that takes `until`"
            )

        def bounded(*arguments: Any, **keywords: Any) -> Any:
            given = signature.bind(self._crowd, *arguments, **keywords).arguments
            return getattr(Crowd, name)(**given | {"until": min(given["until"], self.end)})

        return bounded


@cache
def _reads_until(name: str) -> inspect.Signature | None:
    signature = inspect.signature(method) if callable(method := getattr(Crowd, name, None)) else None
    return signature if signature and "until" in signature.parameters else None


def guarded(query: Query) -> Query:
    asked = query.guessed_from and guarded(query.guessed_from)
    return replace(query, crowd=cast(Crowd, PastCrowd(query.crowd, query.crowd_until)), guessed_from=asked)


def guarded_loader(load: Callable[..., Recommender]) -> Callable[[View], Recommender]:
    def loader(release: View) -> Recommender:
        recommender = load(release) if inspect.signature(load).parameters else load()
        propose = recommender.propose
        recommender.propose = lambda queries, k: propose(list(map(guarded, queries)), k)  # type: ignore[method-assign]
        return recommender

    return loader


class _GuardedTimeline(Timeline):
    def query(self, *arguments: Any, **keywords: Any) -> Query:
        return guarded(super().query(*arguments, **keywords))


class Data:
    """A city's train and validation queries, each in a city that ends with its split.

    `examples("train")` and `examples("validation")` give them, with their answers. `catalog` has the places.
    """

    def __init__(self, data: Splits) -> None:
        self._data, self.catalog, self.protocol, self.seed = data, data.catalog, data.protocol, data.seed
        self.examples = cache(self._examples)

    def _examples(self, split: str) -> Examples:
        if split not in ("train", "validation"):
            raise PoiError(
                f"A method is not given the split '{split}'; fit on train, and choose on validation."
            )
        whole = self._data.examples(split)
        rows = whole.timeline.rows.assign(query_id=whole.timeline.query_ids)
        rows = rows[~rows["split"].isin({"validation", "test"} - {split})].reset_index(drop=True)
        timeline = _GuardedTimeline(rows, self.catalog, self.protocol, self._data.history)
        return replace(whole, timeline=timeline, rows=timeline.rows_of(whole.ids))
