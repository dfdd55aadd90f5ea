"""The three things that a method can be asked."""

from typing import Literal, get_args

Question = Literal["next", "at-time", "new"]
QUESTIONS: tuple[Question, ...] = get_args(Question)
MEANINGS: dict[Question, str] = {
    "next": "Where next, with the time unknown",
    "at-time": "Where next, with the time given",
    "new": "Where next among places that are new to the user, scored when the target is one",
}


def questions_of(protocol: str) -> tuple[Question, ...]:
    """All three, the protocol's own first."""
    return ("at-time", "next", "new") if protocol == "llm4poi" else QUESTIONS
