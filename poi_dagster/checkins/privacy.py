"""Which places are somebody's own, and so offered only to those who have been there."""

import pandas as pd

SOLE_VISITOR_SHARE = 0.8
"""A place's visits are essentially one person's once that person has made this share of them."""
_HOME = (
    r"(?:private |my |own )?(?:homes?|house|residence|apartments?|flat|condo(?:minium)?|duplex|dorm(?:itory)?)"
    r"(?: private)?|(?:residential|apartment)(?: building| complex)?(?: apartment)?(?: or)?(?: condo)?"
    r"|housing development|college residence hall|casa|hogar|domicile|maison|zuhause|wohnung|自宅|家"
)


def is_home(categories: pd.Series) -> pd.Series:
    """Whether each category says that people live there. A 'Funeral Home' or 'Steakhouse' does not."""
    distinct = pd.Series(categories.dropna().unique(), dtype=object)
    # Some sets write the whole path, such as 'Community and Government > Residential Building'.
    words = distinct.str.casefold().str.split(">").str[-1].str.replace(r"[\W_]+", " ", regex=True).str.strip()
    return categories.isin(distinct[words.str.fullmatch(_HOME).astype(bool)])
