"""From a DataFrame to an answer, with no file of the user's."""

import pandas as pd
import pytest

import poi_dagster
from poi_dagster.errors import PoiError
from tests.support.cities import FILE_COLUMNS, TINY, simulated
from tests.support.commands import poi, poi_json, versions
from tests.support.manual import blocks
from tests.support.service import without_request_ids

pytestmark = pytest.mark.slow


def test_the_manuals_three_lines(own_home):
    visits = simulated().checkins[FILE_COLUMNS]
    example = blocks("docs/own-data.md", "python")[0]
    exec(example.replace("visits)", "visits, **TINY)"), scope := {"visits": visits, "TINY": TINY})
    places = scope["places"]
    answer = places.for_user("user-7", k=3)
    assert answer["method"].tolist() == ["ranker"] * 3
    from_command = poi_json("recommend", "mycity", "--user", "user-7", "-k", 3)
    assert [row["poi_id"] for row in from_command] == answer["poi_id"].tolist()

    # A DataFrame goes wherever a file does.
    own = visits.query("user_id == 'user-7'")
    pd.testing.assert_frame_equal(
        without_request_ids(places.for_history(own, k=3)), without_request_ids(answer)
    )
    assert places.for_user("user-7", among=answer.tail(1))["poi_id"].tolist() == [answer["poi_id"][2]]

    # One that cannot be read leaves the city with the last that could.
    before = versions(own_home, "mycity")
    with pytest.raises(
        PoiError,
        match=r"the DataFrame has no user_id .* rider \(30 distinct.* --column user_id=HEADER.* columns=\{'A': 'B'\}",
    ):
        poi_dagster.train("mycity", visits.rename(columns={"user_id": "rider"}))
    poi("run", "mycity", "--methods", "ranker")
    assert versions(own_home, "mycity") == before
    assert len(list(own_home.rglob("checkins-*.parquet"))) == 1


def test_an_error_is_passed_on_word_for_word():
    visits = simulated().checkins[FILE_COLUMNS].assign(time="it's --soon enough")
    with pytest.raises(
        PoiError, match=r"^the DataFrame: most rows .* --time-format FORMAT\. \(`train` takes each"
    ):
        poi_dagster.train("mycity", visits)
