"""One turn of a conversation, as a run of one operation."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from crewmaster._values import adapter
from crewmaster.agents.agent import AgentConfig
from crewmaster.agents.context.store import ContextStore
from crewmaster.errors import ConfigurationError
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.runtime import Message, RuntimeStreamChunk
from crewmaster.operations.operation import Operation
from crewmaster.operations.plans import ExecutionPlan
from crewmaster.runner.api import carry_out, order_for
from crewmaster.runner.lifecycle import Order
from crewmaster.runner.prompt import Exchange
from crewmaster.runner.results import RunResult
from crewmaster.runner.stream import Channel
from crewmaster.tools.validation import pydantic_errors

History = Sequence[Message | dict[str, Any]] | str | bytes | None
Outcome = tuple[RunResult[Any], ExecutionPlan[Any]]


def exchange_order(
    agent: AgentConfig,
    exchange: Exchange | None,
    produces: Any,
    *,
    context: ContextStore | None,
    runtime: Any = None,
    blocks: Any = None,
    tools: Any,
    config: ExecutionConfig | None,
    **options: Any,
) -> Order:
    """A conversation runs in this process: no worker could import it by name."""
    name = "".join("_" if character in "/#@~[]" else character for character in agent.name)
    operation = Operation(
        name, produces, "communication", agent=agent, consumes=[Exchange], **options
    )
    if config and (config.engine or config.operations):
        config = config.model_copy(update={"engine": None, "operations": {}})
    order = order_for(operation, context, runtime, blocks, tools, exchange, config)
    return replace(order, sources=replace(order.sources, is_part=True))


async def chunks_then_outcome(
    order: Order, *, stream: bool
) -> AsyncGenerator[RuntimeStreamChunk | Outcome, None]:
    if not stream:
        yield await carry_out(order)
        return
    channel, outcomes = Channel(detail=True), []

    async def produce() -> None:
        outcomes.append(await carry_out(replace(order, channels=[channel])))

    async with aclosing(channel.relay(produce)) as chunks:
        async for chunk in chunks:
            yield chunk
    yield outcomes[0]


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


class Typing:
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
