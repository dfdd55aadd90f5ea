"""`poi trial` and `poi promote`."""

import time

from poi_dagster.cli.trial_text import print_verdict, trial_line, ways_to_end
from poi_dagster.common.progress import log
from poi_dagster.data.questions import QUESTIONS
from poi_dagster.errors import PoiError
from poi_dagster.serving.http.city_service import loaded
from poi_dagster.serving.http.trials import ServedTrial
from poi_dagster.serving.live import LIVE_WITHIN
from poi_dagster.serving.release import ServedCity
from poi_dagster.serving.rescoring import present_tables
from poi_dagster.serving.sides import release_of
from poi_dagster.serving.trial_rates import judged, user_rates
from poi_dagster.store.opening import open_home
from poi_dagster.store.releases import Releases
from poi_dagster.store.trials import LETTERS, Side, Trial


def start_trial(city: str, names: list[str], share: float) -> None:
    if len(names) != 2:
        raise PoiError(f"A trial has two sides; write it like: poi trial {city} ranker popular")
    if not 0 < share < 1:
        raise PoiError(
            f"--share is {share:g}; give the second side's share of the users, above 0 and below 1."
        )
    served = ServedCity.open(city)
    with (releases := Releases(served.home, city)).lock():
        if running := releases.trial():
            raise PoiError(f"{city} already runs a trial of {running}; end it with `poi promote` or --stop.")
        a, b = (_side(served, name) for name in names)
        trial = Trial(sides=(a, b), share=share, started=0, since=0)
        latest, now = _tried_out(served, trial), time.time()
        since = now if latest > now - LIVE_WITHIN else latest
        releases.set_trial(trial.model_copy(update={"started": now, "since": since}))
    print_trial(city)


def _side(served: ServedCity, name: str) -> Side:
    release = Releases(served.home, served.city).require(int(name)) if _is_release(name) else served.release
    if not release.methods:
        raise PoiError(
            f"{served.city}'s release {release.number} had too few check-ins to train on; try later."
        )
    if release.held:
        log.warning(
            "Release %d is held back, since its results %s.", release.number, "; they ".join(release.held)
        )
    return Side(release=release.number, method=None if _is_release(name) else served.scored(name))


def _is_release(name: str) -> bool:
    return name.isdecimal() and int(name) > 0


def _tried_out(served: ServedCity, trial: Trial) -> int:
    """Loads and asks both sides as the service will. Returns the second of the latest check-in that either has."""
    (live, ready), sides = loaded(served.home, served.city, set()), ServedTrial(trial)
    for index, side in enumerate(trial.sides):
        sides.load(index, live, ready)
        own = sides.services[side.release].live if side.release in sides.services else live
        if any(own.answers.recommender(side.method or best).is_slow for best in own.answers.best.values()):
            log.warning(
                "%s is slow: the service answers it one request at a time, so keep its share small.", side
            )
    return max(one.present.crowd.end for one in (live, *(one.live for one in sides.services.values()))) - 1


def print_trial(city: str) -> None:
    trial = _running(Releases(open_home(), city))
    print(f"{city} runs {trial_line(trial)}:")
    for letter, side, share in zip(LETTERS, trial.sides, trial.shares, strict=True):
        models = f" of release {side.release}" * bool(side.method)
        print(f"  {letter}: {side}{models}, for {share * 100:g}% of the users")
    print(f"`poi metrics {city} --live` compares them. {ways_to_end(city, trial)}")


def stop_trial(city: str) -> None:
    with (releases := Releases(open_home(), city)).lock():
        trial = _running(releases)
        releases.set_trial(None)
    print(f"The trial of {trial} has ended, and everyone gets the default of the release in service.")


def promote(city: str, name: str | None, is_auto: bool) -> None:
    """`name` is a method or a release's number. With none, the winner of a trial, or else the newest held release."""
    trial = (releases := Releases(open_home(), city)).trial()
    if trial and name is None and not is_auto:
        name = _winner(city, trial).name
    side = next((side for side in trial.sides if side.name == name), None) if trial else None
    if is_auto or (name is not None and not _is_release(name)):
        if side and name not in releases.require().methods:
            _promote_release(city, side.release)
        _promote_method(ServedCity.open(city), name)
    elif side and release_of(side, served := ServedCity.open(city)) is served.release:
        stop_trial(city)
    else:
        _promote_release(city, None if name is None else int(name))


def _winner(city: str, trial: Trial) -> Side:
    served = ServedCity.open(city)
    found = judged(trial, user_rates(served, trial, *present_tables(served), served.questions[0]))
    print_verdict(served, trial, found)
    if found.winner is None:
        raise PoiError(f"The trial has no winner, and goes on. {ways_to_end(city, trial)}")
    return trial.sides[found.winner]


def _promote_release(city: str, number: int | None) -> None:
    from poi_dagster.cli.run import promote_release  # It needs Dagster, and nothing else here does.

    promote_release(city, number)


def _promote_method(served: ServedCity, method: str | None) -> None:
    # One that validation chooses anyway is not kept, or it would shut out a better one that is added later.
    is_best = method is not None and all(
        served.scored(method) == served.by_validation(one)[0] for one in QUESTIONS
    )
    kept = None if is_best else method
    with (releases := Releases(served.home, served.city)).lock():
        trial = releases.trial()
        releases.promote_method(kept)
    if trial:
        print(f"The trial of {trial} has ended.")
    if kept:
        print(f"{served.city} now answers with {kept}, also after a retraining.")
        print(f"`poi promote {served.city} --auto` lets validation choose again.")
    else:
        print(
            f"{served.city} now answers with the method that is best on validation{f', {method}' * bool(method)}."
        )


def _running(releases: Releases) -> Trial:
    if not (trial := releases.trial()):
        releases.require()
        raise PoiError(f"{releases.city} runs no trial; start one with: poi trial {releases.city} A B")
    return trial
