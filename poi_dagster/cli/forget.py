"""`poi forget`. Run as a module, with a city, it erases the users whom the service has recorded as forgotten."""

import sys

from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.settings.schema import resolve
from poi_dagster.store.home import Home
from poi_dagster.store.opening import open_home
from poi_dagster.store.received.erasure import start_forgetting
from poi_dagster.store.received.forgotten import STILL_IN_WEIGHTS, Forgotten


def forget_user(city: str, user_id: str, only_history: bool = False) -> None:
    home = open_home()
    source = resolve(home.choices(city)).source
    user_id = start_forgetting(home, city, user_id, only_history)
    log.info("They are out of %s's answers. Erasing the files.", city)
    erase(home, city)
    print(
        f"The user's past is out of {city}'s answers and stored files. Their new check-ins count as usual."
        if only_history
        else f"The user is out of {city}'s answers and stored files, and their check-ins are skipped from now on."
    )
    print(STILL_IN_WEIGHTS.format(city=city))
    print("Your source, and any files that you exported, are as they were.")
    for other in home.registered():
        theirs = resolve(home.choices(other)).source
        shares = (theirs.checkins, theirs.built_in) == (source.checkins, source.built_in)
        if shares and other != city and user_id not in Forgotten.read(home, other):
            print(f"{other} reads the same check-ins; forget them there too.")


def erase(home: Home, city: str) -> None:
    from poi_dagster.orchestration.erasure import erase_pending  # It brings in Dagster.

    erase_pending(home, city)


if __name__ == "__main__":
    try:
        erase(open_home(), sys.argv[1])
    except (PoiError, OSError) as error:
        sys.exit(f"{sys.argv[1]}: the files of forgotten users were not all erased: {error}")
