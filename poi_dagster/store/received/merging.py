"""Guests who were merged into accounts. A record has no check-in or feedback under such a guest's id."""

import json
from collections.abc import Iterable, Mapping

from poi_dagster.store.database import CHECKINS, COLUMNS, CORRECTIONS, FEEDBACK
from poi_dagster.store.received.corrections import accounts_after
from poi_dagster.store.record import Session


def accounts_in(session: Session) -> dict[str, str]:
    """By each merged guest's id, that of the account which has their rows."""
    rows = session.sql.select(CORRECTIONS, "key, value", "kind = 'merge' ORDER BY number")
    return accounts_after((guest, json.loads(account)) for guest, account in rows)


def accounts_of(session: Session, user_ids: Iterable[str]) -> dict[str, str]:
    """`accounts_in`, or nothing if none of these users was merged, which is far quicker to find."""
    is_any = session.sql.select_among(CORRECTIONS, "key", "key", user_ids, "kind = 'merge'")
    return accounts_in(session) if is_any else {}


def with_guests(session: Session, user_id: str) -> list[str]:
    """The user, and the guests who were merged into them. A source or an old release has rows under those ids."""
    return [user_id, *(guest for guest, account in accounts_in(session).items() if account == user_id)]


def move_rows(session: Session, accounts: Mapping[str, str]) -> None:
    """From each guest to their account. They get new numbers, so every reader of the record comes to them."""
    for table in (CHECKINS, FEEDBACK):
        rows = session.sql.select_among(table, ", ".join(["number", *COLUMNS[table]]), "user_id", accounts)
        for guest in {row[1] for row in rows}:
            session.sql.delete(table, "user_id = ?", guest)
        session.sql.insert(table, [(accounts[guest], *rest) for _, guest, *rest in sorted(rows)])
