"""What a user's own method is handed. No public name in it leads to a test answer or a later check-in.

This guards against mistakes, and not against someone who means to cheat.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, wraps
from typing import Annotated, Any, cast

from poi_dagster.assets.inputs import Data as AllSplits
from poi_dagster.data.crowd import Crowd
from poi_dagster.data.query import Query
from poi_dagster.data.recommender import Recommender
from poi_dagster.data.timeline import Examples, Timeline
from poi_dagster.errors import PoiError
from poi_dagster.store.declarations import Asset
from poi_dagster.store.needs import DataSource, Function, Input, Uses, needs_of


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


def guarded_loader(load: Callable[..., Recommender]) -> Callable[..., Recommender]:
    @wraps(load, updated=())
    def loader(**needs: Any) -> Recommender:
        propose = (recommender := load(**needs)).propose
        recommender.propose = lambda queries, k: propose(list(map(guarded, queries)), k)  # type: ignore[method-assign]
        return recommender

    return loader


class _GuardedTimeline(Timeline):
    def query(self, *arguments: Any, **keywords: Any) -> Query:
        return guarded(super().query(*arguments, **keywords))


class TrainingData:
    """A city's train and validation queries, each in a city that ends with its split."""

    def __init__(self, data: AllSplits) -> None:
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


Data = Annotated[TrainingData, Uses(TrainingData)]


def refuse_answers(function: Function, own: Sequence[str], graph: Mapping[str, Asset]) -> None:
    """Raises `TypeError` if the function asks for a source, or for a table of people that is not among its `own`."""
    for need in _unguarded_needs(function):
        if isinstance(need, DataSource) or (need.key not in own and graph[str(need.key)].personal):
            name = need.name if isinstance(need, DataSource) else need.key
            raise TypeError(f"{function.__name__} reads {name}, which holds test answers; take `data: Data`.")


def _unguarded_needs(function: Function) -> Iterator[Input | DataSource]:
    for need in filter(None, needs_of(function).values()):
        if isinstance(need, Uses):
            yield from () if need.function is TrainingData else _unguarded_needs(need.function)
        else:
            yield from (part for part in need.parts(None) if isinstance(part, Input | DataSource))
