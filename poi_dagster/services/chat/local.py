"""A chat model that needs no server."""

import threading
from functools import cached_property
from typing import Any

from poi_dagster.errors import PoiError
from poi_dagster.lm.readiness import loading
from poi_dagster.services.chat.replies import Reply
from poi_dagster.services.chat.request import Refused, Request
from poi_dagster.settings.services import Llm


class LocalModel:
    """A Hugging Face chat model in this process. It calls no tools, and nothing enforces a schema."""

    def __init__(self, settings: Llm) -> None:
        self.settings = settings
        self._one_at_a_time = threading.Lock()

    @cached_property
    def _pipeline(self) -> Any:
        from transformers import pipeline

        with loading(f"llm.model '{self.settings.model}'", "check it, or set llm.url"):
            loaded = pipeline("text-generation", model=self.settings.model, dtype="auto")
        if not loaded.tokenizer.chat_template:
            raise PoiError(
                f"llm.model '{self.settings.model}' has no chat template; name an instruction-tuned model."
            )
        return loaded

    def reply(self, request: Request) -> Reply:
        with self._one_at_a_time:
            model, tokenizer = self._pipeline.model, self._pipeline.tokenizer
            inputs = tokenizer.apply_chat_template(
                request.messages,
                add_generation_prompt=True,
                enable_thinking=self.settings.thinking_tokens != 0,
                return_tensors="pt",
                return_dict=True,
            ).to(model.device)
            length, temperature = inputs["input_ids"].shape[1], self.settings.temperature
            room = min(request.max_tokens, model.config.max_position_embeddings - length)
            if room <= 0:
                raise Refused(f"{length:,} tokens are more than the model reads")
            sampling = (
                {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
            )
            written = model.generate(**inputs, max_new_tokens=room, **sampling)[0, length:]
            text = tokenizer.decode(written, skip_special_tokens=True)
            return Reply.of(text, len(written) >= room, (length, len(written)))
