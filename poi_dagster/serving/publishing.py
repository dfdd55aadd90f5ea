"""Puts results into service, unless a comparison with the served ones holds them back."""

import time

from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.methods.registry import Methods, default_methods, possible_methods
from poi_dagster.serving.gate import reasons_to_hold
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.current import Current
from poi_dagster.store.pruning import remove_refresh
from poi_dagster.store.releases import REFRESHED, Releases
from poi_dagster.store.resuming import record_release


def publish(current: Current, methods: Methods, cause: str, hold: bool, may_drop: bool) -> None:
    """Records the current results as a release, and serves it unless there is a reason not to."""
    home, city, possible = current.home, current.city, possible_methods(methods, current)
    releases, release = Releases(home, city), current.release(possible, cause)
    if not release.methods and current.can_train:
        raise PoiError(f"{city} has no current results; build them with: poi run {city}")
    release.held = ["were built to be held"] * hold
    if (served := releases.served_or_latest()) and served.artifacts != release.artifacts:
        old, new = (ServedCity(home, city, one, current.services, methods) for one in (served, release))
        # A method that was taken out of the city's data set is meant to go.
        is_declared = current.settings.dataset and set(default_methods(methods, current)) <= set(
            release.methods
        )
        release.held += reasons_to_hold(old, new, may_drop or bool(is_declared))
    if city not in home.registered():
        home.save_choices(city, current.choices)
    with releases.lock():
        served = releases.served_or_latest()
        if served and all(served.refreshed.get(key) == release.artifacts.get(key) for key in REFRESHED[:2]):
            release.refreshed = served.refreshed
        # A held run that changes nothing must not change the settings that are served either.
        unchanged = served if hold and served and served.artifacts == release.artifacts else None
        release = unchanged or releases.publish(release)
        releases.mark_latest(release)
    record_release(home, city)
    if release.held:
        log.warning(
            "These results are held back as release %d, since they %s. %s`poi promote %s` serves them.",
            release.number,
            "; they ".join(release.held),
            f"Release {served.number} stays in service. " if served else "",
            city,
        )
    elif served and (lost := [method for method in served.methods if method not in release.methods]):
        log.warning("%s no longer serves %s; `poi rollback %s` undoes that.", city, ", ".join(lost), city)
    else:
        log.info("%s serves release %d.", city, release.number)
    if not release.held and (trial := releases.trial()) and trial.releases != {release.number}:
        log.warning("The trial of %s keeps the models that it began with, until it ends.", trial)


def publish_refresh(current: Current) -> None:
    """Serves the current check-ins, events and texts with the served models. Of refreshes in a row, two are kept."""
    with (releases := Releases(current.home, current.city)).lock():
        served = releases.require()
        if not all(map(current.has, REFRESHED)):
            raise PoiError(
                f"{current.city} got a new release or source during the refresh; refresh it again."
            )
        refresh = served.model_copy(update={"cause": "refresh", "created_at": time.time()})
        refresh.refresh_of = served.refresh_of or served.number
        refresh.refreshed = {key: artifact.ref for key, artifact in current.with_inputs(REFRESHED).items()}
        if releases.publish(refresh).number != served.number and served.previous not in releases.in_trial():
            for older in releases.all():
                if older.number == served.previous and older.cause == served.cause == "refresh":
                    remove_refresh(current, older)
