"""How one source is to be read, and the options that a message about it may name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from shlex import quote

NO_COLUMN = "none"
"""As a column's source, it says that the table has no such column."""


@dataclass(frozen=True)
class Options:
    columns: Mapping[str, str] = field(default_factory=dict)
    """Headers or positions that the user gave for this source."""
    borrowed: Mapping[str, str] = field(default_factory=dict)
    """Those given for the city's check-ins. This source need not have them."""
    encoding: str | None = None
    time_format: str | None = None
    borrowed_format: str | None = None
    """The one given for the city's check-ins. It counts unless this source's dates rule it out."""
    column_option: str | None = None
    """None where the command has no options for reading. Its messages then say how to mend the source."""
    format_option: str | None = None

    def advice(self, with_option: str, otherwise: str) -> str:
        return with_option if self.column_option else otherwise

    def naming(self, **sources: str) -> str:
        """The options that name these columns, ready to be pasted into a shell."""
        return " ".join(f"{self.column_option} {quote(f'{name}={text}')}" for name, text in sources.items())
