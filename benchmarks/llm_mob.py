"""Our methods on LLM-Mob's own Foursquare NYC queries, with and without the time: python -m benchmarks.llm_mob DATA

DATA is a folder with llm-mob/foursquare_{train,valid,test}.csv.gz, which are the files of that paper's repository.
They become a ready-made split whose test queries are exactly the paper's, and `poi run` builds the city `llm-mob`.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.common import POI, measured
from poi_dagster.evaluation.tables import plain_text, with_interval
from poi_dagster.store.opening import open_home

FILES = {"train": "train", "validation": "valid", "test": "test"}
QUERIES, CONTEXT_DAYS, CONTEXT_ROWS = 12_141, 7, 3
UNSEEN = 1
"""Their id for every place that train lacks. To guess it counts as a hit."""
MONDAY, UTC_OFFSET = pd.Timestamp("2012-04-02"), -300
BOUNDS = {"latitude": (40.55, 40.99), "longitude": (-74.27, -73.68)}
"""About those of Foursquare's New York, which their files scale to [-1, 1]."""
PUBLISHED = {"next": {"hr@1": 0.232, "hr@5": 0.574, "hr@10": 0.692}, "at-time": {"hr@1": 0.274}}
"""Recomputed from the predictions in their repository."""
SETTING = """\
The queries are the same, and the settings are not. LLM-Mob prompts GPT-3.5 with one user's recent stays, and is not
trained. Ours are fitted on the train split, and see the user's whole past, positions, and other users' check-ins.
With the time, LLM-Mob is told the target's clock and weekday; ours also learn how many days later it comes.
The files have no dates, so every user begins in one made-up week. Both count the id of unseen places as a place."""


def is_query(test: pd.DataFrame) -> pd.Series:
    """A row is asked once its user's test rows span a week, and if that week holds three earlier ones."""

    def of_one_user(days: pd.Series) -> pd.Series:
        in_week = np.arange(len(days)) - days.searchsorted(days - CONTEXT_DAYS)
        return (days - days.iloc[0] >= CONTEXT_DAYS) & (in_week >= CONTEXT_ROWS)

    return test.groupby("user_id")["start_day"].transform(of_one_user).astype(bool)


def with_trajectories(rows: pd.DataFrame, is_target: pd.Series) -> pd.DataFrame:
    """The `llm4poi` protocol asks for the end of each trajectory, so each one is made to end at a target."""
    ends = rows.index.to_series().where(is_target).groupby(rows["user_id"]).bfill().dropna()
    return rows.loc[ends.index].assign(trajectory_id=ends.astype(int))


def as_checkins(rows: pd.DataFrame) -> pd.DataFrame:
    """The made-up dates keep each weekday, and the days between a user's check-ins."""
    days = rows["start_day"] + (rows["weekday"] - rows["start_day"]) % 7
    return rows[["user_id", "location_id", "trajectory_id"]].assign(
        time=MONDAY + pd.to_timedelta(days * 1440 + rows["start_min"], unit="m"),
        utc_offset=UTC_OFFSET,
        **{name: np.interp(rows[name], (-1, 1), bounds) for name, bounds in BOUNDS.items()},
    )


def write_split(source: Path, folder: Path, users: int | None) -> int:
    """Returns how many test queries there are."""
    parts = {split: pd.read_csv(source / f"foursquare_{name}.csv.gz") for split, name in FILES.items()}
    rows = pd.concat([part.assign(split=split) for split, part in parts.items()], ignore_index=True)
    rows = rows[rows["user_id"].isin(rows["user_id"].unique()[:users])]
    is_test = rows["split"] == "test"
    is_target = is_query(rows[is_test]).reindex(rows.index, fill_value=True)
    train = rows[rows["split"] == "train"]
    # This changes nothing unless some users were left out.
    rows = rows.assign(
        location_id=rows["location_id"].where(rows["location_id"].isin(train["location_id"]), UNSEEN)
    )
    # The protocol drops a place that train lacks, so a made-up user visits this one once, in the middle of the city.
    visit = train.head(1).assign(
        user_id=-1, trajectory_id=-1, location_id=UNSEEN, **train[list(BOUNDS)].median()
    )
    folder.mkdir(parents=True, exist_ok=True)
    for split, part in pd.concat([with_trajectories(rows, is_target), visit]).groupby("split"):
        as_checkins(part).to_csv(folder / f"{split}.csv", index=False)
    return int((is_target & is_test).sum())


def results(city: str, question: str, queries: int) -> pd.DataFrame:
    command = [POI, "metrics", city, "--json", "--question", question]
    rows = pd.DataFrame(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
    rows = rows.query("split == 'test' and slice == 'all' and metric in ('hr@1', 'hr@5', 'hr@10')")
    if set(rows["n"]) != {queries}:
        raise SystemExit(
            f"{city} was scored on {set(rows['n'])} queries, and not on the {queries:,} written."
        )
    return rows.assign(text=with_interval(rows)).pivot(index="method", columns="metric", values="text")


def main(data: Path, methods: str = "frequent,ranker", users: int | None = None) -> None:
    """With USERS, only so many are read, for a quick trial that cannot be compared with the paper."""
    city, home = f"llm-mob-{users}" if users else "llm-mob", open_home()
    home.create()
    queries = write_split(data / "llm-mob", folder := home.path / "downloads" / city, users)
    if not users and queries != QUERIES:
        raise SystemExit(f"These files give {queries:,} queries, and the paper's give {QUERIES:,}.")
    options = "--protocol", "llm4poi", "--history", "all", "--methods", methods
    print(measured(POI, "run", city, "--checkins", folder, *options))
    for question, published in PUBLISHED.items():
        table = results(city, question, queries)[["hr@1", "hr@5", "hr@10"]]
        if not users:
            table.loc["LLM-Mob (published)"] = pd.Series(published).map("{:.3f}".format)
        print(f"{question}: {queries:,} test queries, with 95% intervals")
        print(plain_text(table.fillna("").rename(columns=str.upper).reset_index()), end="\n\n")
    print(SETTING)


if __name__ == "__main__":
    typer.run(main)
