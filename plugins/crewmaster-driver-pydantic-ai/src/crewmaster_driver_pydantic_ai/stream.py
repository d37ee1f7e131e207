"""Pydantic AI's stream events, as deltas of text and reasoning."""

from pydantic_ai import messages as pai
from pydantic_ai.models import Model

from crewmaster.errors import DriverError
from crewmaster_driver_pydantic_ai.reply import Meter, is_commentary
from crewmaster_http import Delta, ThinkTags

__all__ = ["Stream", "require_finished"]


class Stream:
    """Reads one reply's events. Commentary is held back until an answer shows it as reasoning."""

    def __init__(self) -> None:
        self.tags, self.has_deltas = ThinkTags(), False
        self._meter = Meter()
        self._commentary: list[str] = []
        self._in_commentary = False

    def read(self, event: object) -> list[Delta]:
        """Take in one event, and return the text and reasoning that it adds."""
        if isinstance(event, pai.PartStartEvent):
            piece: object = event.part
            text, self._in_commentary = getattr(piece, "content", None), is_commentary(piece)
        elif isinstance(event, pai.PartDeltaEvent):
            piece = event.delta
            text = getattr(piece, "content_delta", None)
        else:
            return []
        self._meter.count(piece)
        deltas: list[Delta] = []
        if text and isinstance(piece, pai.ThinkingPart | pai.ThinkingPartDelta):
            deltas = [("reasoning_delta", text)]
        elif text and self._in_commentary:
            self._commentary.append(text)
        elif text and isinstance(piece, pai.TextPart | pai.TextPartDelta):
            if self._commentary:
                deltas, self._commentary = [("reasoning_delta", "".join(self._commentary))], []
            deltas += self.tags.feed(text)
        self.has_deltas |= bool(deltas)
        return deltas


def require_finished(reply: pai.ModelResponse, model: Model) -> None:
    """Raise if a provider's stream broke off, which Pydantic AI takes for a short reply."""
    # Its Chat Completions models make up a missing reason; the provider's own is in the details.
    invents = any(kind.__name__ == "OpenAIChatModel" for kind in type(model).__mro__)
    reported = (reply.provider_details or {}).keys() & {"finish_reason", "refusal"}
    if reply.provider_url and not reported and (invents or reply.finish_reason is None):
        raise DriverError(f"The reply of {reply.model_name} ended unfinished.", retryable=True)
