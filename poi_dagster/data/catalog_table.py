"""Builds the catalog from the rows that a protocol permits, and from the user's list of places."""

import pandas as pd

from poi_dagster.data.catalog import CATALOG_COLUMNS, with_areas
from poi_dagster.data.opening_hours import OPENING_HOURS
from poi_dagster.data.own_places import OWN_SUFFIX
from poi_dagster.data.place_fields import ONLY_MARKED, PLACE_FIELDS, commonest, with_details_of
from poi_dagster.data.privacy import is_home
from poi_dagster.data.protocols import Protocol

_TEXTS = ("name", "category", "address")


def catalog_table(rows: pd.DataFrame, protocol: Protocol, listed: pd.DataFrame | None = None) -> pd.DataFrame:
    """Fitted places take their commonest values. Under `last30` that is all but the test targets.

    `listed` is the `--places` table, indexed by id. Under `temporal` its places are fitted, visited or not.
    """
    fitted = rows["split"] != "test" if protocol == "last30" else rows["split"] == "train"
    said = rows.loc[fitted, ["user_id", "poi_id", *PLACE_FIELDS]]
    # Under `temporal` people are counted, so that one device cannot rename or move a place.
    places = commonest(
        (said.drop_duplicates() if protocol == "temporal" else said).replace("", None), PLACE_FIELDS
    )
    table = _described(places.reset_index().assign(fitted=True))
    if protocol == "temporal":
        table = _appended(table, _with_positions(listed), fitted=True)
    if protocol != "last30":
        table = extended(table, rows)
    return with_areas(with_list(table, listed, rows))


def listed_catalog(listed: pd.DataFrame | None) -> pd.DataFrame:
    """For a city that has not been trained yet."""
    return with_areas(_described(_with_positions(listed).assign(fitted=True)))


def extended(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Adds the rows' other places as first seen: a commonest value would depend on later rows."""
    return _appended(table, rows, fitted=False)


def with_list(table: pd.DataFrame, listed: pd.DataFrame | None, rows: pd.DataFrame) -> pd.DataFrame:
    """Adds the listed places that are missing, and describes and marks each place as the list does."""
    table = with_details_of(listed, _appended(table, _with_positions(listed), fitted=False))
    flags = pd.DataFrame(columns=["closed", "private"], dtype=bool) if listed is None else listed
    ids = table["poi_id"]
    is_private = is_home(table["category"]) | is_home(ids) | ids.str.contains(OWN_SUFFIX)
    # A list without categories must not turn a place that the check-ins call a home into a public one.
    if (is_blank := table["category"] == "").any():
        is_private |= is_blank & ids.isin(rows.loc[is_home(rows["category"]), "poi_id"])
    table = table.drop(columns=OPENING_HOURS, errors="ignore")
    if OPENING_HOURS in flags:
        table[OPENING_HOURS] = ids.map(flags[OPENING_HOURS].dropna()).astype(object).where(pd.notna, "")
    return table.assign(
        listed=ids.isin(flags.index[~flags[ONLY_MARKED]] if ONLY_MARKED in flags else flags.index),
        closed=ids.isin(flags.index[flags["closed"]]),
        private=is_private | ids.isin(flags.index[flags["private"]]),
    )


def _with_positions(listed: pd.DataFrame | None) -> pd.DataFrame:
    if listed is None:
        return pd.DataFrame(columns=["poi_id", *PLACE_FIELDS])
    return listed.dropna(subset="latitude").reset_index()


def _appended(table: pd.DataFrame, places: pd.DataFrame, fitted: bool) -> pd.DataFrame:
    new = places[~places["poi_id"].isin(table["poi_id"])].drop_duplicates("poi_id")
    if new.empty:
        return table
    described = _described(new[["poi_id", *PLACE_FIELDS]].assign(fitted=fitted))
    return pd.concat([table, described], ignore_index=True)


def _described(places: pd.DataFrame) -> pd.DataFrame:
    return places.assign(
        **{name: places[name].astype(object).where(places[name].notna(), "") for name in _TEXTS},
        area="",
        country="",
        listed=False,
        closed=False,
        private=is_home(places["category"]),
    )[CATALOG_COLUMNS]
