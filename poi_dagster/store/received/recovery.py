"""Goes on after the loss of a city's record, or with an older copy of it, and brings nobody back."""

import json
from collections import Counter

from poi_dagster.errors import DamagedRecord, PoiError
from poi_dagster.store.database import CORRECTIONS, ENTRIES
from poi_dagster.store.home import Home
from poi_dagster.store.received.accounts import accounts_in, move_rows
from poi_dagster.store.received.corrections import Correction, Corrections, person
from poi_dagster.store.received.forgotten import FORGOTTEN, Forgotten
from poi_dagster.store.received.log import Received, delete_span, delete_users, users_in
from poi_dagster.store.record import Session


def accept_loss(home: Home, city: str) -> str:
    """Puts back all but check-ins and feedback, from the copy beside the stamp. Returns what the user should know."""
    received = Received(home, city)
    try:
        received.verify()
    except DamagedRecord:
        copy = received.stamps.read_copy()
    else:
        home.choices(city)
        raise PoiError(f"{city}'s record is whole, so there is no loss to accept.")
    with received.starting_again() as session:
        if copy:
            _put_back(session, copy[ENTRIES], [tuple(row) for row in copy[CORRECTIONS]])
    kept = f"{city} goes on with the {received.state()[1]:,} received check-ins that its record still has."
    if copy is None:
        return (
            f"{kept} {received.stamps.copy} is lost too, so give `poi run {city}` its options again, and repeat each "
            "correction and `poi forget` that the record lacks."
        )
    return (
        f"{kept} Its choices, releases, corrections and forgotten users are as they last were. The served release "
        "may hold lost check-ins, which the next run or refresh drops; `poi export` can save them before that. "
        "Feedback that the record lacks is lost too."
    )


def from_copy(received: Received) -> tuple[Forgotten, Corrections]:
    """As the copy beside the stamp has them. Both are empty if it is lost too."""
    copy = received.stamps.read_copy() or {ENTRIES: [], CORRECTIONS: []}
    forgotten = Forgotten.parsed(received.city, json.loads(dict(copy[ENTRIES]).get(FORGOTTEN, "{}")))
    made = tuple(Correction(kind, key, json.loads(value)) for kind, key, value in copy[CORRECTIONS])
    return forgotten, Corrections(made)


def _put_back(session: Session, entries: list[list[str]], corrections: list[tuple[str, ...]]) -> None:
    sql = session.sql
    later = Counter(corrections) - Counter(sql.rows(CORRECTIONS))
    for table, rows in ((ENTRIES, entries), (CORRECTIONS, corrections)):
        sql.delete(table)
        sql.insert(table, rows)
    # An older copy still has the rows that were deleted, forgotten or moved after it was made.
    users = {person(user_id): user_id for user_id in users_in(session)}
    for kind, key, value in later:
        if kind == "deletion" and key in users:
            delete_span(session, users[key], *json.loads(value))
    delete_users(session, Forgotten.of(session).__contains__)
    move_rows(session, accounts_in(session))
