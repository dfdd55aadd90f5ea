"""Dates written in numbers, whose order of day, month and year has to be settled over a whole column."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from poi_dagster.errors import PoiError

NUMERIC = (
    r"(?i)^(?P<a>\d{1,4})[-/.] ?(?P<b>\d\d?)[-/.] ?(?P<c>\d{1,4})"
    r"(?:(?:T|,? )(?P<hour>\d\d?)(?:[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,]\d+)?)?)? ?(?P<half>[ap]m)?)?$"
)
ORDERS = {"dmy": "day", "mdy": "month", "ymd": "year"}
EARLIEST = pd.Timestamp("1971-01-01")
SYSTEM_EPOCHS = pd.to_datetime(["1980-01-01", "1980-01-06", "2000-01-01", "2001-01-01"])
"""Where the clocks of DOS, GPS, PostgreSQL and Apple start. An unset time comes out as one of them."""
PLACEHOLDER = pd.Timestamp("1900-01-01")


@dataclass(frozen=True)
class TimeRules:
    """How a column's times are to be read, and what a message about them may say."""

    error: Callable[[int | None, str], PoiError]
    where: Callable[[int], str] = lambda _: "a value"
    time_format: str | None = None
    option: str = ""
    years_ahead: int = 50
    """A later time stands for "unknown"."""
    is_borrowed: bool = False
    """The format was given for the city's check-ins, and need not suit this column."""

    def is_plausible(self, wall: pd.Series) -> pd.Series:
        latest = pd.Timestamp(pd.Timestamp.now().year + self.years_ahead + 1, 1, 1)
        return wall.between(EARLIEST, latest) & ~wall.isin(SYSTEM_EPOCHS.as_unit("s"))


def extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    """The named groups of the rows that match."""
    return text.astype(pd.ArrowDtype(pa.string())).str.extract(pattern).dropna()


def with_numeric_date(text: pd.Series, rules: TimeRules) -> pd.DataFrame:
    parts = extract(text, NUMERIC)
    year_first = _assemble(parts[parts["a"].str.len() == 4], "ymd")
    others = [_in_one_order(unordered, text, rules)] if len(unordered := _unordered(parts)) else []
    return pd.concat([year_first, *others]).to_frame("wall")


def takes_order(text: pd.Series, time_format: str) -> bool:
    """Whether the format settles the order of any date here, even if the rest is written another way."""
    return bool(_order_of(time_format)) and len(_unordered(extract(text, NUMERIC))) > 0


def with_fitting_format(text: pd.Series, rules: TimeRules) -> TimeRules:
    """A format in the wrong order would drop the days past the 12th, and misread all the others."""
    if not (given := _order_of(rules.time_format)):
        return rules
    parts = _unordered(extract(text, NUMERIC))
    fits = pd.DataFrame({order: rules.is_plausible(_assemble(parts, order)) for order in ORDERS})
    best = str(fits.sum().idxmax())
    if fits[best].sum() == fits[given].sum() or (fits[given] & ~fits[best]).any():
        return rules
    if rules.is_borrowed:
        return replace(rules, time_format=None)
    row = fits.index[fits[best] & ~fits[given]][0]
    fix = f"give {rules.option} {_format_of(text[row], best)}"
    raise rules.error(
        row, f"'{text[row]}' puts the {ORDERS[best]} first, and the format the {ORDERS[given]}; {fix}."
    )


def _unordered(parts: pd.DataFrame) -> pd.DataFrame:
    """The dates that do not begin with a year of four digits."""
    return parts[(parts["a"].str.len() <= 2) & parts["c"].str.len().isin([1, 2, 4])]


def _order_of(time_format: str | None) -> str | None:
    given = "".join(re.findall("%([dmy])", (time_format or "").replace("%M", "").lower()))
    return given if given in ORDERS and (given != "ymd" or "%y" in str(time_format)) else None


def _in_one_order(parts: pd.DataFrame, text: pd.Series, rules: TimeRules) -> pd.Series:
    """The order of day, month and year is the format's, or else the only one that suits the whole column."""
    if given := _order_of(rules.time_format):
        return _assemble(parts, given)
    walls = {order: _assemble(parts, order) for order in ORDERS}
    fits = pd.DataFrame({order: rules.is_plausible(wall) for order, wall in walls.items()})
    best = str(fits.sum().idxmax())
    if (misfits := fits.any(axis=1) & ~fits[best]).any():
        row = fits.index[misfits][0]
        other = str(fits.loc[row].idxmax())
        witness = fits.index[fits[best] & ~fits[other]][0]
        first = f"{rules.where(witness)} ('{text[witness]}') puts the {ORDERS[best]} first"
        second = f"{rules.where(row)} ('{text[row]}') the {ORDERS[other]}"
        raise rules.error(None, f"{first} and {second}; write them one way.")
    for other in ORDERS:
        if fits[other].equals(fits[best]) and (differs := fits[best] & (walls[other] != walls[best])).any():
            row = fits.index[differs][0]
            formats = [_format_of(text[row], order) for order in ORDERS if fits[order].equals(fits[best])]
            choice = f", or say which with {rules.option} {' or '.join(formats)}" if rules.option else ""
            doubt = f"may be {ORDERS[best]}-first or {ORDERS[other]}-first"
            raise rules.error(row, f"'{text[row]}' {doubt}; write dates as YYYY-MM-DD{choice}.")
    return walls[best]


def _format_of(stamp: str, order: str) -> str:
    has_half = stamp[-1] in "mM"
    codes = [f"%{letter}" for letter in order] + ["%I" if has_half else "%H", "%M", "%S", "%f"]
    time_format = re.sub(
        r"\d+", lambda number: codes.pop(0).replace("y", "Y" if number[0][2:] else "y"), stamp
    )
    return "'" + (time_format[:-2] + "%p" if has_half else time_format) + "'"


def _assemble(parts: pd.DataFrame, order: str) -> pd.Series:
    """In seconds, which unlike nanoseconds can hold the year 9999."""
    a, b, c, hour, minute, second = (
        pc.cast(pc.utf8_lpad(pa.array(parts[name]), 1, "0"), pa.int64()).to_numpy()
        for name in parts.columns[:6]
    )
    year, month, day = ((a, b, c)[order.index(letter)] for letter in "ymd")
    is_short = (parts["abc"[order.index("y")]].str.len() <= 2).to_numpy(bool)
    year = year + is_short * np.where(year < 70, 2000, 1900)
    am, pm = ((parts["half"].str.lower() == half).to_numpy(bool) for half in ("am", "pm"))
    clock = np.where(am | pm, hour % 12 + 12 * pm, hour) * 3600 + minute * 60 + second
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    is_real = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    # Timetables and night shifts count on past midnight, so 25:30 is 01:30 on the next day.
    last_hour = np.where(am, 12, np.where(pm | (parts["minute"] == "").to_numpy(bool), 24, 47))
    is_real &= (hour <= last_hour) & (minute < 60) & (second <= 60)
    wall = pd.Series(days + clock.astype("timedelta64[s]"), parts.index).where(is_real)
    return wall.mask((a == 0) & (b == 0) & (c == 0), PLACEHOLDER)
