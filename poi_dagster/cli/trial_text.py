"""How the commands show a trial and its figures."""

from datetime import datetime

import pandas as pd

from poi_dagster.data.questions import Question
from poi_dagster.evaluation.tables import interval_text, plain_text
from poi_dagster.evaluation.trials import Verdict
from poi_dagster.serving.release import ServedCity
from poi_dagster.serving.trial_rates import RATE_NAMES
from poi_dagster.store.trials import LETTERS, Trial


def trial_line(trial: Trial) -> str:
    return f"a trial of {trial}, since {datetime.fromtimestamp(trial.started):%Y-%m-%d %H:%M}"


def ways_to_end(city: str, trial: Trial) -> str:
    commands = " or ".join(dict.fromkeys(f"`poi promote {city} {side.name}`" for side in trial.sides))
    return f"{commands} ends it with that side, and `poi trial {city} --stop` with no change."


def print_verdict(city: ServedCity, trial: Trial, verdict: Verdict) -> None:
    print(f"{city.title}: {trial_line(trial)}")
    print(f"Each user counts once. The difference has a {verdict.confidence * 100:.3g}% interval\n")
    table = {
        "side": [*(f"{letter}: {side}" for letter, side in zip(LETTERS, trial.sides, strict=True)), "B - A"]
    }
    for metric, rate in verdict.rates.items():
        value, low, high, _ = rate.difference
        each = zip(rate.means, rate.users, strict=True)
        table[RATE_NAMES[metric]] = [
            *(f"{mean:.4f} ({users:,} users)" if users else "no user" for mean, users in each),
            "" if pd.isna(value) else f"{value:+.4f} ({interval_text(low, high, '+')})",
        ]
    print(plain_text(pd.DataFrame(table)), end="\n\n")
    for metric, rate in verdict.rates.items():
        if rate.lacks:
            print(f"Too little to tell by the {RATE_NAMES[metric]}: {rate.lacks}.")
    print(_conclusion(trial, verdict))


def _conclusion(trial: Trial, verdict: Verdict) -> str:
    if verdict.winner is not None:
        names = (RATE_NAMES[metric] for metric, rate in verdict.rates.items() if rate.leader is not None)
        return f"The winner is {trial.sides[verdict.winner]}, by the {' and the '.join(names)}."
    if verdict.leaders:
        return "There is no winner: each side is better by one of the rates."
    if all(rate.lacks for rate in verdict.rates.values()):
        return "There is no winner yet."
    return "There is no winner: the sides differ by no more than chance."


def verdict_table(trial: Trial, verdict: Verdict, question: Question) -> pd.DataFrame:
    """Rows like those of the metrics. `n` counts users."""
    rows, names = [], [side.name for side in trial.sides]
    for metric, rate in verdict.rates.items():
        about = {"question": question, "split": "trial", "metric": metric}
        for name, letter, mean, users in zip(names, LETTERS, rate.means, rate.users, strict=True):
            rows.append({"method": name, **about, "slice": letter, "value": mean, "n": users})
        figures = dict(zip(("value", "ci_low", "ci_high"), rate.difference[:3], strict=True))
        rows.append(
            {"method": " - ".join(names[::-1]), **about, "slice": "B - A", **figures, "n": sum(rate.users)}
        )
    return pd.DataFrame(rows).assign(winner=None if verdict.winner is None else names[verdict.winner])
