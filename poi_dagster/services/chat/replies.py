"""What a chat model sent back, and whether it can be used."""

import re
from dataclasses import dataclass
from typing import Any

LOOP_WORDS = 4
_OPENS = re.compile(r"<think(?:ing)?>|\[THINK\]|<\|channel\|>analysis")
_CLOSES = re.compile(r"</think(?:ing)?>|\[/THINK\]|<\|channel\|>final<\|message\|>")


@dataclass(frozen=True)
class Reply:
    text: str
    """The answer, with any thinking taken out."""
    fault: str
    """If the text is not whole, the name under which that is counted."""
    thought: bool = False
    """Whether the model spent tokens on thinking."""
    prompt_tokens: int = 0
    completion_tokens: int = 0

    @classmethod
    def of(cls, content: str, cut_off: bool, tokens: tuple[int, int], thought: bool = False) -> "Reply":
        """A template may open the thinking itself, so that only its end is in `content`."""
        *thinking, rest = _CLOSES.split(content)
        answer, *unfinished = _OPENS.split(rest)
        thought = thought or bool(unfinished) or bool(_OPENS.sub("", "".join(thinking)).strip())
        fault = "llm_cut_off" if cut_off or unfinished else "" if answer.strip() else "llm_empty"
        return cls(answer.strip(), fault, thought, *tokens)

    @classmethod
    def from_completion(cls, completion: Any) -> "Reply":
        """Reads the JSON of a chat completion. Servers differ in which fields they fill."""
        choice, usage = completion["choices"][0], completion.get("usage") or {}
        message = choice["message"]
        content = message.get("content") or ""
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        thought = (
            message.get("reasoning_content")
            or message.get("reasoning")
            or (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
            or any(part.get("type") in ("thinking", "reasoning") for part in parts)
        )
        return cls.of(
            "".join(part["text"] for part in parts if part.get("type") in ("text", "output_text")),
            choice.get("finish_reason") in ("length", "content_filter"),
            (usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0),
            bool(thought),
        )


def loops(text: str) -> bool:
    """Whether the text mostly repeats itself, in words or, with no spaces, in characters."""
    words = text.casefold().split()
    phrases = list(zip(*(words[start:] for start in range(LOOP_WORDS)), strict=False))
    return (len(phrases) >= 12 and len(set(phrases)) <= len(phrases) / 2) or bool(
        re.search(r"(\S{1,40}?)\1{19}", text)
    )
