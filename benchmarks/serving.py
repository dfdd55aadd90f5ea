"""How fast a loaded ranker answers: python -m benchmarks.serving CITY"""

from functools import partial

import numpy as np
import typer

from benchmarks.common import built, timed
from poi_dagster.serving import NextPlaces


def main(city: str, method: str = "ranker") -> None:
    source, places = built(city), NextPlaces(city, method)
    recommender, queries = source.recommender(method), list(source.data.examples("validation"))
    places.for_user(queries[0].user_id)
    recommender.recommend(queries[:10])
    single = [1000 * timed(partial(places.for_user, query.user_id))[1] for query in queries[:500]]
    print("one user, with reasons: median {:.1f} ms, P99 {:.1f} ms".format(*np.percentile(single, [50, 99])))
    seconds = np.median([timed(lambda: recommender.recommend(queries))[1] for _ in range(5)])
    print(f"a batch of {len(queries):,}: {len(queries) / seconds:,.0f} queries a second")
    table, seconds = timed(places.for_all)
    print(f"every user, with reasons: {table['user_id'].nunique() / seconds:,.0f} users a second")


if __name__ == "__main__":
    typer.run(main)
