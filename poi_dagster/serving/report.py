"""A release's report, with its ablations, its entries and, if asked, case studies."""

from dataclasses import replace

import pandas as pd

from poi_dagster.data.query import Query
from poi_dagster.evaluation.contents import Case
from poi_dagster.methods.aware.method import hotspot_lookup
from poi_dagster.methods.summaries import REPORT_FILE, report_contents
from poi_dagster.serving.release import ServedCity


def report_html(city: ServedCity, with_cases: bool = False) -> str:
    ablations = {m: found.table() for m in city.methods if (found := city.ablations(m))}
    if not with_cases and not ablations and not city.entries and (stored := city.find("report")):
        return (stored.folder / REPORT_FILE).read_text("utf-8")
    from poi_dagster.evaluation.report import render

    contents = report_contents(city, city.methods, city.questions)
    cases = _cases(city, contents.outcomes) if with_cases else []
    entries = city.leaderboard[~city.leaderboard["method"].isin(city.methods)] if city.entries else None
    return render(replace(contents, ablations=ablations, cases=cases, entries=entries))


def _cases(city: ServedCity, outcomes: dict[str, pd.DataFrame]) -> list[Case]:
    """The best method's first test query of each kind, so that the choice flatters nobody."""
    method, catalog = next(iter(outcomes)), city.data.catalog
    examples = city.data.examples("test").asking(city.questions[0])
    rows = outcomes[method].query("split == 'test'").reset_index(drop=True)
    rows = rows[rows["is_long"]] if rows["is_long"].any() else rows
    kinds = {
        "A hit on a place outside the last five visits": (rows["rank"] == 1) & ~rows["is_easy"],
        "A near miss": rows["rank"].between(2, 5),
        "A place new to the user": ~rows["is_revisit"],
    }
    predictions, cases = city.scores(method, city.questions[0]).predictions, []
    sets = (
        city.require("candidate_sets").table().query("stage != 'initial'") if "comapoi" in outcomes else None
    )
    for title, chosen in kinds.items():
        for row in rows.index[chosen][:1]:
            query, query_id = examples[int(row)], examples.ids[row]
            ranked = predictions.loc[predictions["query_id"] == query_id, "poi_id"]
            listed = (
                [] if sets is None else sets.loc[sets["query_id"] == query_id, "poi_id"].unique().tolist()
            )
            truth = examples.timeline.rows.iloc[examples.rows[row]]
            places = catalog.places_of(ranked.head(5)), catalog.places_of(listed)
            texts = _texts(city, query, query_id)
            cases.append(Case(title, method, query, *places, truth, float(rows["rank"][row]), texts))
    return cases


def _texts(city: ServedCity, query: Query, query_id: int) -> dict[str, str]:
    texts = {}
    if "aware" in city.methods:
        hotspot = city.once(hotspot_lookup)(query)
        texts[f"Hotspot text (writer: {hotspot.writer})"] = hotspot.text
    if "comapoi" in city.methods:
        for title, key in (("Profile", "user_profiles"), ("Pattern", "mobility_patterns")):
            note = city.require(key).table().set_index("query_id").loc[query_id]
            texts[f"{title} (writer: {note['writer']})"] = str(note["text"])
    return texts
