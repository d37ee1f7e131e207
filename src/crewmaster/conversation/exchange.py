"""One turn of a conversation, as a run of one operation."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError

from crewmaster._values import adapter
from crewmaster.agents.agent import AgentConfig
from crewmaster.agents.context.store import ContextStore
from crewmaster.errors import ConfigurationError
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.paths import RESERVED
from crewmaster.execution.runtime import Message, RuntimeStreamChunk
from crewmaster.operations.operation import Operation
from crewmaster.runner.api import start_or_join
from crewmaster.runner.lifecycle import Outcome
from crewmaster.runner.request import RunRequest, build_request
from crewmaster.runner.state.stream import listen
from crewmaster.runner.turn.prompt import Exchange
from crewmaster.tools.validation import pydantic_errors

History = Sequence[Message | dict[str, Any]] | str | bytes | None


def exchange_operation(agent: AgentConfig, produces: Any, **options: Any) -> Operation[Any]:
    name = RESERVED.sub("_", agent.name)
    return Operation(name, produces, "communication", agent=agent, consumes=[Exchange], **options)


def exchange_request(
    operation: Operation[Any],
    exchange: Exchange | None,
    *,
    context: ContextStore | None,
    runtime: Any = None,
    blocks: Any = None,
    tools: Any,
    config: ExecutionConfig | None,
) -> RunRequest:
    """Build the request for one turn. It runs in this process: no worker could import it."""
    if config and (config.engine or config.operations):
        config = config.overlaid({"engine": None, "operations": {}})
    request = build_request(operation, context, runtime, blocks, tools, exchange, config)
    return replace(request, sources=replace(request.sources, is_part=True))


async def chunks_then_outcome(
    request: RunRequest, *, stream: bool
) -> AsyncGenerator[RuntimeStreamChunk | Outcome, None]:
    if not stream:
        yield await start_or_join(request)
        return
    async with aclosing(listen(partial(start_or_join, request), detail=True)) as events:
        async for event in events:
            yield event


def read_history(history: History) -> list[Message]:
    """Messages from messages, from their dicts, or from the JSON of those."""
    messages = adapter(list[Message])
    try:
        if isinstance(history, str | bytes):
            return list(messages.validate_json(history))
        return list(messages.validate_python(list(history or ())))
    except ValidationError as error:
        reasons = "; ".join(pydantic_errors(error))
        raise ConfigurationError(f"The history is not a list of messages: {reasons}.") from None


class MessageTracker:
    """Follows the `message` field of a reply as it is being written."""

    def __init__(self) -> None:
        self._shown = ""
        self._own_path: str | None = None

    def follow(self, chunk: RuntimeStreamChunk) -> tuple[str, bool] | None:
        """New text, and whether the text before it is void."""
        self._own_path = self._own_path or chunk.path
        if chunk.path != self._own_path:  # from a plan that a tool is running
            return None
        if chunk.kind == "retry" and self._shown:
            self._shown = ""
            return "", True
        text = getattr(chunk.output, "message", None) if chunk.kind == "partial" else None
        return self.catch_up(text) if isinstance(text, str) else None

    def catch_up(self, text: str) -> tuple[str, bool] | None:
        goes_on, before = text.startswith(self._shown), self._shown
        self._shown = text
        return None if text == before else (text[len(before) :] if goes_on else text, not goes_on)
