"""Which of a city's settings apply to one source, and the options that a message about it may name."""

from shlex import quote

from poi_dagster.settings.source import Reading

NO_COLUMN = "none"
"""As a column's source, it says that the table has no such column."""
PREFIXES = {"checkins": "", "places": "places_", "events": "events_"}
"""Of each part's own settings. Any other source has no options, so its messages say how to fix the file."""


class Options:
    def __init__(self, reading: Reading | None = None, part: str = "", may_be_empty: bool = False) -> None:
        reading, prefix = reading or Reading(), PREFIXES.get(part)
        self.part, self.may_be_empty, self.encoding = part, may_be_empty, reading.encoding
        self.columns: dict[str, str] = getattr(reading, f"{prefix}columns", {})
        self.time_format: str | None = getattr(reading, f"{prefix}time_format", None)
        self.column_option = "" if prefix is None else f"--{prefix}column".replace("_", "-")
        self.format_option = self.column_option.replace("column", "time-format")
        # What was given for the check-ins counts for the city's other sources too, where it suits them.
        self.borrowed_format, self.timezone = reading.time_format, reading.timezone
        self.borrowed: dict[str, str] = {
            name: source
            for name, source in reading.columns.items()
            if part == "history" or (part == "places" and not source.isdecimal() and source != NO_COLUMN)
        }

    def advice(self, with_option: str, otherwise: str = "") -> str:
        return with_option if self.column_option else otherwise

    def naming(self, **sources: str) -> str:
        """The options that name these columns, ready to be pasted into a shell."""
        return " ".join(f"{self.column_option} {quote(f'{name}={text}')}" for name, text in sources.items())
