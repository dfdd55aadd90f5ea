"""A city's tables, from its check-ins to its queries and its catalog. Slow libraries are imported inside."""

import pandas as pd

from poi_dagster.common.cache import DiskCache
from poi_dagster.data.catalog import Catalog
from poi_dagster.data.checkin import checkin_table, with_received
from poi_dagster.data.crowd import Crowd
from poi_dagster.data.events.calendar import events_table
from poi_dagster.data.privacy import MIN_PEOPLE
from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.stays import as_stays
from poi_dagster.data.timeline import query_table
from poi_dagster.data.words import counted
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.published import published_counts
from poi_dagster.evaluation.samples import checkin_sample, place_sample
from poi_dagster.evaluation.tables import markdown
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.services import Geocoding
from poi_dagster.settings.source import Source
from poi_dagster.store.building import AssetOutput
from poi_dagster.store.home import Home
from poi_dagster.store.received.corrections import with_sent_events
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.splits import Splits
from poi_dagster.store.view import View

PUBLISHED_TOLERANCE = 0.05
FEWEST_TO_TRAIN = 100
PLACES = "places.parquet"


def received_table(home: Home, city: str) -> pd.DataFrame:
    from poi_dagster.store.received.log import Received

    return Forgotten.read(home, city).left_out_of(checkin_table(Received(home, city).read()[0]))


def feedback_table(home: Home, city: str) -> pd.DataFrame:
    from poi_dagster.store.received.log import Received

    return Forgotten.read(home, city).left_out_of(Received(home, city).feedback().reset_index(drop=True))


def read_checkins(home: Home, city: str, source: Source, received: pd.DataFrame) -> AssetOutput:
    """The source's check-ins and the received ones, corrected, and without the forgotten users."""
    from poi_dagster.data.readers.cities import several_cities_note
    from poi_dagster.data.readers.city_sources import read_city
    from poi_dagster.data.readers.demo import simulate
    from poi_dagster.store.received.log import Received

    forgotten, corrections = Forgotten.read(home, city), Received(home, city).corrections()
    if source.synthetic:
        table, listed = simulate().checkins, None
        notes = ["The demo city is synthetic: its places, people and events are simulated."]
    else:
        read = read_city(source, home.path)
        table, listed, notes = read.checkins, read.places, list(read.notes)
        notes += [] if source.built_in else several_cities_note(table)
    is_from_places = table.empty
    table, listed = corrections.applied(table, listed)
    if corrections.of_checkins:
        notes.append(f"{counted(len(corrections.of_checkins), 'correction')} applied")
    if len(received):
        in_source, table = len(table), with_received(table, received, listed)
        use = "; the split is ready-made, so they are served and not trained on" * ("split" in table)
        notes.append(f"{len(table) - in_source:,} received check-ins were added{use}")
    if forgotten.hashes:
        with_them, table = len(table), forgotten.left_out_of(table)
        notes.append(f"{with_them - len(table):,} check-ins of forgotten users were skipped")
    if table.empty and not is_from_places:
        raise PoiError("Every check-in is deleted, or a forgotten user's; add others, or delete the city.")
    if is_from_places and (listed is None or listed["latitude"].isna().all()):
        raise PoiError("There is no check-in yet, and no place has a position; give --places with positions.")
    lacking = FEWEST_TO_TRAIN - as_stays(table).duplicated("user_id").sum() if is_from_places else 0
    if lacking > 0:
        notes.append(
            f"It answers from its places, and can train after {lacking} more check-ins by returning users"
        )
    facts = {
        "users": table["user_id"].nunique(),
        "places": table["poi_id"].nunique(),
        "first_day": str(table["local_time"].min())[:10] if len(table) else "",
        "last_day": str(table["local_time"].max())[:10] if len(table) else "",
        "can_train": bool(lacking <= 0),
        "synthetic": source.synthetic,
    }
    is_common = table.groupby("category")["user_id"].transform("nunique") >= MIN_PEOPLE
    categories = table.loc[is_common, "category"].value_counts().head(8).rename("check-ins").reset_index()
    previews = {"sample": checkin_sample(table, listed), "commonest_categories": markdown(categories)}
    return AssetOutput(table, facts, previews, notes, tables={} if listed is None else {PLACES: listed})


def read_events(home: Home, city: str, source: Source, checkins: pd.DataFrame) -> AssetOutput:
    """The source's events, and those that the city has been sent."""
    from poi_dagster.data.readers.city_sources import read_city_events
    from poi_dagster.data.readers.demo import simulate
    from poi_dagster.store.received.log import Received

    if source.events:
        table, notes = read_city_events(source, home.path, checkins)
    else:
        unused = "--events-column and --events-time-format have no effect, since there is no --events"
        notes = [unused] if source.events_columns or source.events_time_format else []
        table = simulate().events if source.synthetic else events_table([])
    if sent := Received(home, city).corrections().events():
        table, notes = (
            with_sent_events(table, sent),
            [*notes, f"{counted(len(sent), 'received event')} added"],
        )
    return AssetOutput(table, previews={"sample": markdown(table.head(8))} if len(table) else {}, notes=notes)


def split_checkins(checkins: pd.DataFrame, settings: Settings) -> AssetOutput:
    protocol, data_set = settings.protocol, settings.source.data_set
    rows, funnel = apply_protocol(checkins, protocol, data_set)
    ours = {name: int(funnel.steps[-1][name]) for name in ("checkins", "users", "places")}
    ours["test_queries"] = int((rows.loc[rows["is_target"], "split"] == "test").sum())
    published, beside, far_off = published_counts(data_set, protocol), [], []
    for name, count in published.items():
        beside.append(f"{name.replace('_', ' ')} {ours[name]:,} (published {count:,})")
        far_off += beside[-1:] if abs(ours[name] / count - 1) > PUBLISHED_TOLERANCE else []
    left = "{step}: {checkins:,} check-ins, {users:,} users, {places:,} places"
    dropped = " (dropped {checkins_dropped:,}, {users_dropped:,}, {places_dropped:,})"
    notes = [(left + dropped if number else left).format(**step) for number, step in enumerate(funnel.steps)]
    notes += [", ".join(beside)] if beside else []
    facts = {
        **ours,
        "trajectories": rows["trajectory_id"].nunique(),
        "funnel": funnel.steps,
        "bounds_people": protocol == "temporal",
        "published": published,
    }
    previews = {"steps": markdown(pd.DataFrame(funnel.steps))}
    return AssetOutput(rows, facts, previews, notes, {"published_counts": far_off})


def list_queries(trajectories: pd.DataFrame, settings: Settings) -> AssetOutput:
    most = {"validation": settings.scoring.validation_queries, "test": settings.scoring.test_queries}
    table = query_table(trajectories, settings.protocol, settings.history, most)
    counts = {split: int((table["split"] == split).sum()) for split in ("train", "validation", "test")}
    note = "queries: " + ", ".join(f"{count:,} {split}" for split, count in counts.items())
    if (unscored := trajectories["is_target"].sum() - counts["validation"] - counts["test"]) > 0:
        note += f"; {unscored:,} more targets are not scored, to bound a split's size or one user's share"
    return AssetOutput(table, counts, notes=[note])


def list_places(
    trajectories: pd.DataFrame, listed: pd.DataFrame | None, settings: Settings, addresses: DiskCache
) -> AssetOutput:
    from poi_dagster.data.catalog_table import catalog_table
    from poi_dagster.data.readers.addresses import with_street_addresses

    table = catalog_table(trajectories, settings.protocol, listed)
    if settings.geocoding.nominatim_url:
        table = with_street_addresses(table, settings.geocoding, addresses)
    facts = {"fitted": int(table["fitted"].sum()), "categories": table["category"].nunique()}
    catalog, known = Catalog(table), trajectories[trajectories["poi_id"].isin(table["poi_id"])]
    is_public = (crowd := Crowd(known, catalog)).is_public(catalog.places, crowd.end)
    areas = table.loc[is_public, "area"].value_counts().head(8).rename("public places").reset_index()
    previews = {"sample": place_sample(table, trajectories), "commonest_areas": markdown(areas)}
    return AssetOutput(table, facts, previews)


def present_checkins(city: View) -> pd.DataFrame:
    """What the sources hold now. Nothing is stored."""
    return city.table("checkins") if city.has("checkins") else _table(_read_now(city))


def present_events(city: View, checkins: pd.DataFrame) -> pd.DataFrame:
    """The same of the events."""
    return _table(read_events(city.home, city.city, city.settings.source, checkins))


def trial_reading(city: View) -> tuple[Splits | None, list[str]]:
    """Reads the sources as a run would, and stores nothing. A city with too few check-ins to train has no splits."""
    # No position is sent to a geocoder for the sake of a look.
    settings = city.settings.model_copy(update={"geocoding": Geocoding()})
    checkins = _read_now(city)
    notes = checkins.notes + read_events(city.home, city.city, settings.source, _table(checkins)).notes
    if not checkins.facts["can_train"]:
        return None, notes
    outputs = {"trajectories": split_checkins(_table(checkins), settings)}
    rows = _table(outputs["trajectories"])
    outputs["queries"] = list_queries(rows, settings)
    outputs["poi_catalog"] = list_places(rows, checkins.tables.get(PLACES), settings, city.cache("addresses"))
    notes += [note for output in outputs.values() for note in output.notes]
    return Splits(lambda key: _table(outputs[key]), settings), notes


def _read_now(city: View) -> AssetOutput:
    return read_checkins(city.home, city.city, city.settings.source, received_table(city.home, city.city))


def _table(output: AssetOutput) -> pd.DataFrame:
    assert output.table is not None
    return output.table.reset_index(drop=True)
