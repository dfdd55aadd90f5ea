"""Users' text and counts, made fit for a sentence."""


def plain(text: str, most: int = 200) -> str:
    """One line with no angle brackets, so that it cannot pose as a tag or as another line of a prompt."""
    return " ".join(text.replace("<", "‹").replace(">", "›").split())[:most]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
