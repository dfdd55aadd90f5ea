"""`poi backup` and `poi restore`."""

from pathlib import Path

from poi_dagster.cli.forget import erase
from poi_dagster.common.progress import log, size_text
from poi_dagster.data.words import counted
from poi_dagster.errors import PoiError
from poi_dagster.store.backup import opened_backup, write_backup
from poi_dagster.store.home import Home
from poi_dagster.store.opening import open_home
from poi_dagster.store.received.forgotten import STILL_IN_WEIGHTS, Forgotten
from poi_dagster.store.received.log import Received
from poi_dagster.store.record import SERVED
from poi_dagster.store.restoring import restore


def back_up(file: Path) -> None:
    contents = write_backup(open_home(), file)
    for city, count in contents.received.items():
        print(f"{city}: {counted(count, 'received check-in')}")
    print(
        f"Wrote {file} ({size_text(file.stat().st_size)}). It holds where people have been, so keep it private."
    )


def restore_from(file: Path) -> None:
    home = open_home()
    with opened_backup(file) as backup:
        before = {city: _served(home, city) for city in backup.contents.received}
        restore(home, backup)
    print(f"Restored the backup of {backup.contents.started:%Y-%m-%d %H:%M} UTC into {home.path}.")
    for city, earlier in before.items():
        served, count = _served(home, city), Received(home, city).state()[1]
        serves = f"serves release {served}" if served else "serves nothing yet"
        undo = f" `poi rollback {city} --to {earlier}` serves the one from before." * (
            earlier not in (None, served)
        )
        print(f"{city} {serves}, and has {counted(count, 'received check-in')}.{undo}")
    for city in (city for city in before if Forgotten.read(home, city).pending):
        log.info(
            "The backup has users whom %s has forgotten. They are in no answer. Erasing the files.", city
        )
        erase(home, city)
        print(STILL_IN_WEIGHTS.format(city=city))


def _served(home: Home, city: str) -> int | None:
    try:
        return home.record(city).get(SERVED)
    except PoiError:  # The restore names the fault, or mends it.
        return None
