"""Dates whose month is a word. The language is settled over a whole column."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache
from types import ModuleType

import pandas as pd

from poi_dagster.data.readers.dates import TimeRules

LANGUAGES = (
    *(
        "en",
        "af",
        "bg",
        "ca",
        "cs",
        "da",
        "de",
        "de_AT",
        "el",
        "es",
        "et",
        "eu",
        "fi",
        "fil",
        "fr",
        "gl",
        "hr",
    ),
    *("hu", "id", "is", "it", "lt", "lv", "ms", "nb", "nl", "pl", "pt", "ro", "ru", "sk", "sl", "sq", "sr"),
    *("sr_Latn", "sv", "sw", "tr", "uk"),
)
WORD = re.compile(r"(?:[^\W\d_][\u0300-\u036f]*){3,}")


def month_numbers(text: pd.Series, rules: TimeRules) -> dict[str, int]:
    """The month of each word that names one, in the language that knows most of the column's words."""
    texts = text.drop_duplicates()
    if not (words := {word for stamp in texts for word in WORD.findall(stamp)}):
        return {}
    weekdays = {
        day
        for width in ("wide", "abbreviated")
        for day in _dates().get_day_names(width, locale="en").values()
    }
    # Most files are in English, and the other languages take a while to load.
    if (english := _known(words, "en")).keys() >= words - weekdays - {"UTC", "GMT"}:
        return english
    readings = [_known(words, language) for language in LANGUAGES]
    most, months = max(map(len, readings)), dict[str, int]()
    if len(english) == most:
        return english
    for word, month in (pair for reading in readings if len(reading) == most for pair in reading.items()):
        if months.setdefault(word, month) != month:
            doubt = f"'{word}' is month {months[word]} in one language and {month} in another"
            raise rules.error(
                texts.index[texts.str.contains(word)][0], f"{doubt}; write dates as YYYY-MM-DD."
            )
    return months


def iso_date(date: str, months: Mapping[str, int]) -> str:
    """Empty unless it has a day, a month and a year of four digits, since nothing is guessed."""
    word, numbers = _month_word(date, months), sorted(re.findall(r"\d+", date), key=len)
    if not word or len(numbers) != 2 or len(numbers[1]) != 4 or re.search(r"(?i)\d.*\b[ap]m\b", date):
        return ""
    return f"{numbers[1]}-{months[word[0]]}-{numbers[0]}"


def in_english(stamp: str, months: Mapping[str, int], time_format: str) -> str:
    """With the month as the format's `%b` or `%B` expects it."""
    if not (word := _month_word(stamp, months)):
        return stamp
    name = _dates().get_month_names("wide" if "%B" in time_format else "abbreviated", locale="en")[
        months[word[0]]
    ]
    rest = stamp[word.end() :]
    return stamp[: word.start()] + name + (rest if "%b." in time_format.lower() else rest.removeprefix("."))


def _month_word(stamp: str, months: Mapping[str, int]) -> re.Match[str] | None:
    words = [word for word in WORD.finditer(stamp) if word[0] in months]
    # A weekday may look like a month, as the French `mar.` does.
    if words[1:] and not re.search(r"\d", stamp[: words[0].start()]):
        del words[0]
    return words[0] if len(words) == 1 else None


def _known(words: Iterable[str], language: str) -> dict[str, int]:
    """A word may be cut short, as long as only one month begins so."""
    names = _names(language)
    fits = {word: {month for name, month in names.items() if name.startswith(_plain(word))} for word in words}
    return {word: months.pop() for word, months in fits.items() if len(months) == 1}


@cache
def _names(language: str) -> dict[str, int]:
    names = {
        _plain(word): month
        for width in ("wide", "abbreviated")
        for context in ("format", "stand-alone")
        for month, name in _dates().get_month_names(width, context, language).items()
        for word in WORD.findall(name)
    }
    # Windows and Excel have a March of their own.
    return names | {"mrz": 3} if language.startswith("de") else names


def _dates() -> ModuleType:
    import babel.dates  # It is large, so the install for serving lacks it.

    return babel.dates


@cache
def _plain(word: str) -> str:
    """In lower case and with no accents."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", word.casefold())).replace("ı", "i")
