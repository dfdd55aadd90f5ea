"""The three things that a method can be asked."""

from enum import StrEnum


class Question(StrEnum):
    NEXT = "next"
    AT_TIME = "at-time"
    NEW = "new"

    @classmethod
    def of(cls, time_given: bool, new: bool = False) -> "Question":
        return cls.NEW if new else cls.AT_TIME if time_given else cls.NEXT


QUESTIONS = tuple(Question)
MEANINGS = {
    Question.NEXT: "Where next, with the time unknown",
    Question.AT_TIME: "Where next, with the time given",
    Question.NEW: "Where next among places that are new to the user, scored when the target is one",
}


def questions_of(protocol: str) -> tuple[Question, ...]:
    """All three, the protocol's own first."""
    return (Question.AT_TIME, Question.NEXT, Question.NEW) if protocol == "llm4poi" else QUESTIONS
