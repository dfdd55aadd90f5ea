"""Makes a guest's check-ins and feedback those of an account."""

from typing import NamedTuple

from poi_dagster.errors import BadField, UnknownUser
from poi_dagster.store.database import CHECKINS, FEEDBACK
from poi_dagster.store.received.accounts import accounts_of, move_rows
from poi_dagster.store.received.corrections import Correction
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.received.log import Received, add_corrections
from poi_dagster.store.record import Session


class Merged(NamedTuple):
    """How many rows the guest had. Both are 0 if the merge had been made before."""

    checkins: int
    feedback: int


def merge(received: Received, user_id: str, guest: str, checkins: int) -> Merged:
    """In one commit. `checkins` is how many the guest has in the answers, which includes those of the source."""
    if guest == user_id:
        raise BadField("A user cannot be merged into themselves; give the guest's id.", "from")
    with received.writing() as session:
        forgotten, accounts = Forgotten.of(session), accounts_of(session, [user_id, guest])
        account = accounts.get(user_id, user_id)
        if account in forgotten:
            raise BadField(f"'{user_id}' is forgotten, so nothing can be kept under that id.", "user_id")
        if accounts.get(guest) == account:
            return Merged(0, 0)
        if guest == account:
            raise BadField(f"'{user_id}' was merged into '{guest}', which cannot be reversed.", "from")
        if guest in accounts and guest not in forgotten:
            raise BadField(f"'{guest}' was merged into another account; give each guest a new id.", "from")
        merged = Merged(checkins or _count(session, CHECKINS, guest), _count(session, FEEDBACK, guest))
        if guest in forgotten or not any(merged):
            raise UnknownUser(f"{received.city} has no user '{guest}', so there is nothing to merge.", "from")
        add_corrections(session, [Correction("merge", guest, account)])
        move_rows(session, {guest: account})
        return merged


def _count(session: Session, table: str, user_id: str) -> int:
    return int(session.sql.select(table, "count(*)", "user_id = ?", user_id)[0][0])
