"""Whether the service is as good as the leaderboard says: python -m benchmarks.streaming CITY

A copy of the city starts with only the check-ins from before its test split. The test check-ins are then sent over
HTTP in time order, each after a request for its user. The city's protocol must be `temporal`.
"""

import httpx
import typer

from benchmarks.common import built
from benchmarks.service import as_sent, before_test_split, service
from poi_dagster.data.questions import Question
from poi_dagster.data.timeline import query_ids


def main(city: str, method: str = "ranker") -> None:
    served = built(city)
    rows, outcomes = served.require("trajectories").table(), served.scores(method, Question.NEXT).outcomes
    ranks = outcomes[outcomes["split"] == "test"].set_index("query_id")["rank"]
    rows = rows.set_axis(query_ids(rows))
    stream = as_sent(rows[rows["split"] == "test"])
    with before_test_split(city) as home:
        hits = {}
        with (
            service(home.path) as (url, _),
            httpx.Client(base_url=f"{url}/cities/{city}", trust_env=False) as client,
        ):
            for query_id, checkin in stream.to_dict("index").items():
                if query_id in ranks.index:
                    ask = {"user_id": checkin["user_id"], "method": method, "k": 1}
                    (first,) = client.post("/recommendations", json=ask).raise_for_status().json()
                    hits[query_id] = first["poi_id"] == checkin["poi_id"]
                client.post("/checkins", json=[checkin]).raise_for_status()
    differing = sum(hit != (ranks[query_id] == 1) for query_id, hit in hits.items())
    print(
        f"{method}, next, {len(hits):,} test queries: HR@1 {sum(hits.values()) / len(hits):.4f} over HTTP, "
        f"{(ranks == 1).mean():.4f} on the leaderboard; they differ on {differing:,} queries"
    )


if __name__ == "__main__":
    typer.run(main)
