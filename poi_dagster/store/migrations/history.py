"""Dagster's history under a POI_HOME of format 3 or earlier holds sample texts of single people.

Dagster has no call that erases an event, so that history is set aside whole. It still opens, with DAGSTER_HOME set to
its folder, until a user is forgotten or a city is deleted.
"""

from poi_dagster.common.progress import log
from poi_dagster.store.home import Home

OLD_HISTORY = "dagster/until-format-3"
_MARK = "holds-no-samples"


def set_old_history_aside(home: Home) -> None:
    folder, old = home.path / "dagster", home.path / OLD_HISTORY
    if (folder / _MARK).exists():
        return
    if (folder / "history").exists():
        old.mkdir(exist_ok=True)
        config = folder / "dagster.yaml"
        # A file that the user has given more than the two sections it began with stays.
        is_ours = (
            config.exists()
            and "poi/slot" not in config.read_text()
            and len(config.read_text().splitlines()) <= 6
        )
        for name in ["storage", *["dagster.yaml"] * is_ours, "history"]:
            if (folder / name).exists():
                (folder / name).rename(old / name)
        log.info("Dagster's earlier runs are now in %s, and its history starts afresh.", old)
    (folder / _MARK).touch()
