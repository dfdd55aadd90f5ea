"""The chat model that a city names."""

from poi_dagster.services.chat.model import Chat
from poi_dagster.store.view import View


def chat_of(view: View) -> Chat:
    return view.services["llm"].chat(view.settings.llm, view.cache("llm"), view.tally)


def chat_if(view: View, writer: str) -> Chat | None:
    """None unless the setting `writer` comes to `llm`."""
    return view.once(chat_of) if view.settings.writer(writer) == "llm" else None
