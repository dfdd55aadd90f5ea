"""Users' text and counts, made fit for a sentence."""

import re


def plain(text: str, most: int = 200) -> str:
    """One line with no angle brackets, so that it cannot pose as a tag or as another line of a prompt."""
    return " ".join(text.replace("<", "‹").replace(">", "›").split())[:most]


def within_budget(text: str, words: int) -> str:
    """One paragraph, cut after the last whole sentence that fits, if any does."""
    parts = plain(text, len(text)).split()
    kept = " ".join(parts[:words])
    whole = re.match(r".*[.!?](?= |$)", kept)
    return whole[0] if whole and len(parts) > words else kept


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
