"""The one label in a category's cell, which may hold a list that was saved as text."""

import re

RECORD_BREAK = re.compile(r"\}\s*[,;]?\s*\{")
IS_PRIMARY = re.compile(r"""(?i)['"]primary['"]: ?['"]?(?:true|1)\b""")
RECORD_NAME = re.compile(r"""['"]name['"]: ?u?(['"])(.*?)\1\s*(?:[,;}]|$)""")
LISTS = (re.compile(r"""\[u?(['"])(.*?)\1[,;\]\s]"""), re.compile(r"\[()(.*)\]$"))
"""Of labels with quotes, and without."""


def category_of(text: str, pattern: str | None) -> str:
    """Of several, the one that is marked as primary, or else the first. `pattern` is the layout's."""
    if re.match(r"""\[?\s*\{\s*u?['"]""", text):
        name = RECORD_NAME.search(
            max(RECORD_BREAK.split(text), key=lambda record: bool(IS_PRIMARY.search(record)))
        )
        text = _unescaped(name[2]) if name else ""
    elif in_list := next(filter(None, (form.match(text) for form in LISTS)), None):
        text = _unescaped(in_list[2])
    label = re.match(pattern, text.replace("\xa0", " ")) if pattern else None
    return (label[1] if label else text).strip()


def _unescaped(text: str) -> str:
    """JSON may write a letter as its number. Half of a pair of such numbers is no letter."""
    return re.sub(r"(?i)\\u(?!d[89a-f])([\da-f]{4})", lambda code: chr(int(code[1], 16)), text)
