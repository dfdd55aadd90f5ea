"""What layouts.yaml knows: the spellings of headers, and the layouts of public data sets."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

Spellings = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Layout:
    name: str = ""
    headers: str = ""
    """A table has this layout if it has all of these headers. `a|b` is either."""
    cells: Sequence[str] = ()
    """With no header, a table has it if its cells match these patterns."""
    columns: Mapping[str, str | int] = field(default_factory=dict)
    """A position, or headers of which the first that is present counts. The rest go by their spelling."""
    clock: str | None = None
    """`UTC` or `local`, for time stamps that carry no zone."""
    closed: str | None = None
    """The pattern of a `closed` cell that means yes."""
    category: str | None = None
    """A pattern whose group is the label in a `category` cell."""
    left_out: Sequence[str] = ()
    """For rows that the format says are something else: a header, the pattern of their cells, and the cause."""


_KNOWN = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), yaml.CSafeLoader)
_SPELLINGS = _KNOWN["spellings"]
CHECKIN: Spellings = _SPELLINGS["checkin"] | _SPELLINGS["place"] | _SPELLINGS["position"]
PLACE_LIST: Spellings = _SPELLINGS["place"] | _SPELLINGS["position"] | _SPELLINGS["place_list"]
EVENT: Spellings = _SPELLINGS["event"] | _SPELLINGS["position"]
CHECKIN_LAYOUTS = [Layout(name, **facts) for name, facts in _KNOWN["checkins"].items()]
PLACE_LAYOUTS = [Layout(name, **facts) for name, facts in _KNOWN["places"].items()]
FOLDER_LAYOUTS, JSON_LISTS = _KNOWN["folders"].values(), _KNOWN["lists"]
WORDS = {meaning: re.compile(pattern, re.VERBOSE) for meaning, pattern in _KNOWN["words"].items()}


def simplified(header: str) -> str:
    """RecBole writes each column's type after its name."""
    name = re.sub(r":(?:token|float)(?:_seq)?$", "", unicodedata.normalize("NFKC", header).casefold())
    return re.sub(r"[\W_]+", "", name)
