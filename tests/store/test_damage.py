"""Whatever file of a home is removed, emptied or cut short, a command answers as before or names the damage."""

import logging
import random
import shutil

import pytest

from poi_dagster.common.progress import log, warn_once
from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from tests.support.commands import poi, poi_json
from tests.support.service import checkin, files_with, new_place, without_request_ids

SOURCES = {"checkins.csv", "events.csv", "config.yaml"}
DAMAGES = {
    "removed": lambda file, dice: file.unlink(),
    "emptied": lambda file, dice: file.write_bytes(b""),
    "cut short": lambda file, dice: file.write_bytes(
        file.read_bytes()[: dice.randrange(file.stat().st_size)]
    ),
}
ERASED = ("user-29", "user-28")
READS = {
    "recommend": lambda: without_request_ids(
        NextPlaces("village").for_all(k=2, after="2024-07-01").to_dict("records")
    ),
    "metrics": lambda: poi_json("metrics", "village"),
    "releases": lambda: poi_json("releases", "village"),
    "cities": lambda: [row | {"bytes": None} for row in poi_json("cities")],
}
WRITES = (
    ("refresh", "village"),
    ("run", "village", "--methods", "frequent,habit"),
    ("promote", "village", "--release", 1),
)
WRITES_TRIED = 10


@pytest.fixture
def whole(village, tmp_path):
    """A copy of the home, after it has received, corrected and forgotten some."""
    places = NextPlaces("village")
    places.add_checkins(
        [checkin("ann", "place-1"), checkin("user-29", "den", **new_place(name="Secret Den"))]
    )
    places.put_place("place-2", private=True)
    poi("forget", "village", ERASED[0])
    poi("forget", "village", ERASED[1], "--history")
    return shutil.copytree(village, tmp_path / "whole")


@pytest.fixture
def warnings():
    said = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: said.append(record.getMessage())
    log.addHandler(handler)
    yield said
    log.removeHandler(handler)


def files_of(home):
    """Locks, and the files of an open database, hold nothing."""
    return sorted(
        file.relative_to(home)
        for file in home.rglob("*")
        if file.is_file()
        and file.stat().st_size
        and not file.name.endswith(("-wal", "-shm"))
        and file.name not in SOURCES
    )


def names(message, file):
    """An asset whose manifest has gone is named by its folder, and so is Dagster's history."""
    if file.parts[0] == "dagster":
        return "Dagster's history in" in message
    return str(file.parent if file.name == "manifest.json" else file) in message


def test_each_file_removed_emptied_and_cut_short(village, whole, warnings):
    dice, files = random.Random(0), files_of(whole)
    expected = {name: read() for name, read in READS.items()}
    assert not set(ERASED) & {row["user_id"] for row in expected["recommend"]} and len(files) > 30
    for file in files:
        for how, damage in DAMAGES.items():
            damage(village / file, dice)
            for name, read in READS.items():
                warnings.clear()
                warn_once.cache_clear()
                try:
                    assert read() == expected[name] or names(" ".join(warnings), file), (file, how, name)
                except PoiError as error:
                    assert names(str(error), file), (file, how, name)
            assert all((village / other).exists() for other in files if other != file), (file, how)
            shutil.copy(whole / file, village / file)


def test_commands_that_write_lose_nothing_else_and_bring_nobody_back(village, whole):
    dice, files = random.Random(0), files_of(whole)
    users = set(NextPlaces("village").for_all(k=1)["user_id"])
    state = [file for file in files if file.parts[0] not in ("artifacts", "dagster")]
    others = dice.sample([file for file in files if file not in state], WRITES_TRIED)
    for file, how in [
        *((file, how) for file in state for how in DAMAGES),
        *((f, dice.choice([*DAMAGES])) for f in others),
    ]:
        shutil.rmtree(village)
        shutil.copytree(whole, village)
        DAMAGES[how](village / file, dice)
        try:
            poi(*dice.choice(WRITES))
            places = NextPlaces("village")
            assert set(places.for_all(k=1)["user_id"]) == users, (file, how)
            assert places.for_newcomer(among=["place-2"]).empty, (file, how)
        except PoiError as error:
            assert names(str(error), file), (file, how)
        assert all((village / other).exists() for other in files if other != file), (file, how)
        if file.parts[0] != "dagster" and file.suffix not in (".parquet", ".sqlite"):
            assert files_with(village, ERASED[0]) == files_with(village, ERASED[1]) == ["checkins.csv"], (
                file,
                how,
            )
