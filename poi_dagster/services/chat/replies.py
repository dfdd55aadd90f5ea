"""What a chat model sent back, and whether it can be used."""

import re
from dataclasses import dataclass, replace
from typing import Any

from poi_dagster.services.chat.request import Messages

LOOP_WORDS = 4
SMALLEST_CONTEXT = 2048
_SENT_BACK = ("tool_calls", "reasoning_content", "reasoning_details")
"""DeepSeek, Gemini and OpenRouter refuse a conversation whose calls have lost their thinking or its signature."""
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
    calling: dict[str, Any] | None = None
    """If the model called tools, its message, as the conversation must go on with it."""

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
        reply = cls.of(
            "".join(part["text"] for part in parts if part.get("type") in ("text", "output_text")),
            choice.get("finish_reason") in ("length", "content_filter"),
            (usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0),
            bool(thought),
        )
        if not message.get("tool_calls"):
            return reply
        calling = {"role": "assistant", "content": reply.text or None}
        calling |= {key: message[key] for key in _SENT_BACK if message.get(key) is not None}
        return replace(reply, calling=calling, fault="" if reply.fault == "llm_empty" else reply.fault)


def prompt_was_cut(messages: Messages, tokens_read: int) -> bool:
    """Ollama drops what its context cannot hold, and only its count of the prompt's tokens shows that.

    The count is then well under the prompt's words and numbers, or is all or half of a context's size.
    """
    least = sum(len(re.findall(r"[^\W\d]+|\d{1,3}|[^\w\s]+", one["content"] or "")) for one in messages)
    # A short prompt fits any context, and a count of a few tokens is a placeholder.
    if least < SMALLEST_CONTEXT / 2 or tokens_read < 100:
        return False
    is_a_size = any(-1 <= tokens_read - 2**power <= 2 for power in range(11, 18))
    return tokens_read < 0.7 * least or is_a_size


def loops(text: str) -> bool:
    """Whether the text mostly repeats itself, in words or, with no spaces, in characters."""
    words = text.casefold().split()
    phrases = list(zip(*(words[start:] for start in range(LOOP_WORDS)), strict=False))
    return (len(phrases) >= 12 and len(set(phrases)) <= len(phrases) / 2) or bool(
        re.search(r"(\S{1,40}?)\1{19}", text)
    )
