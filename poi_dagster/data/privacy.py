"""Which places are somebody's own, and so offered only to those who have been there."""

import re
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.groups import running_count

MIN_PEOPLE = 3
"""A fact about fewer people than this could point to one of them."""
HOUSEHOLD_MEMBERS, HOUSEHOLD_VISITORS = 6, 20
"""Those who live at a place are among its first six visitors, and with their guests are fewer than twenty."""
_HOME = re.compile(
    r"(?:private |my |own )?(?:homes?|house|residence|apartments?|flat|condo(?:minium)?|duplex|dorm(?:itory)?)"
    r"(?: private)?|(?:residential|apartment)(?: building| complex)?(?: apartment)?(?: or)?(?: condo)?"
    r"|housing development|college residence hall|casa|hogar|domicile|maison|zuhause|wohnung|自宅|家"
)
_PERSONAL = re.compile(
    r"(?:my )?(?:work|workplace|office|school|parents|here|current location|other|unknown)"
)
_PUBLIC = re.compile(
    r"(?!.*\b(?:home|private|trailer|caravan|residential)\b).*\b(?:"
    r"restaurant|caf[eé]|coffee|bar|pub|bakery|diner|deli|joint|pizza|sandwich|steakhouse|brewery|nightclub|food"
    r"|shop|store|market|supermarket|mall|pharmacy|bank|salon|barbershop|hotel|gym|fitness|stadium|arena"
    r"|museum|gallery|library|theater|theatre|cinema|zoo|park|plaza|beach|station|airport|terminal|subway"
    r"|hospital|university|church|mosque|synagogue|temple)s?\b"
)


def is_home(categories: pd.Series) -> pd.Series:
    """Whether each category says that people live there. A 'Funeral Home' or 'Steakhouse' does not."""
    return categories.isin([name for name in categories.unique() if isinstance(name, str) and _is_home(name)])


@lru_cache(2**16)
def _is_home(text: str) -> bool:
    # Most texts are ids, which are all letters and digits, and quicker to rule out.
    return (text.isalpha() or not text.isalnum()) and bool(_HOME.fullmatch(_words(text)))


@lru_cache(4096)
def is_public_category(category: str) -> bool:
    """Whether it is clearly a kind of place that anyone may go to. Only English names are known."""
    return bool(_PUBLIC.match(_words(category)))


def is_personal_id(poi_id: str) -> bool:
    """Whether it is a word, such as `home` or `work`, that means another place to each person."""
    words = _words(poi_id)
    return bool(_HOME.fullmatch(words) or _PERSONAL.fullmatch(words))


def visitors_and_households(
    users: NDArray[np.integer], places: NDArray[np.integer]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """For visits in time order: how many people had been to the place, and whether they looked like a household.

    They do when a few keep coming back. The more visitors there are, the more returns that takes: 3 returns for
    3 visitors, 9 for 6, and 36 for 12. Only the first visitors' returns count, so a later one cannot hide a place.
    """
    pairs = users.astype(np.int64) << 32 | places
    # People are numbered in order of arrival, so a first visit is one with a new highest number.
    person = pd.factorize(pairs)[0]
    is_first = np.diff(np.maximum.accumulate(person), prepend=-1) > 0
    visitors = running_count(is_first, places)
    returns = running_count(~is_first & (visitors[is_first][person] <= HOUSEHOLD_MEMBERS), places)
    return visitors, (visitors < HOUSEHOLD_VISITORS) & (4 * returns >= visitors**2)


def _words(text: str) -> str:
    # Some sets write the whole path, such as 'Community and Government > Residential Building'.
    return re.sub(r"[\W_]+", " ", str(text).casefold().rpartition(">")[2]).strip()
