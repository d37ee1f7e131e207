"""One agent in three lines."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict, TypeVar, Unpack, overload

from crewmaster._compiler.sources import DEFAULT_CONFIG, configured_providers
from crewmaster._definition import listed
from crewmaster._names import type_name
from crewmaster.agents.agent import AgentConfig
from crewmaster.conversation.exchange import (
    History,
    exchange_operation,
    exchange_request,
    read_history,
)
from crewmaster.errors import ConfigurationError, RunPaused
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.runtime import Attachment, Message
from crewmaster.facade.continuation import RecoveredContinuation, redeem
from crewmaster.facade.delegation import as_tool, delegating_tool
from crewmaster.facade.events import AgentResult, AgentStream, as_text
from crewmaster.facade.state import store_for
from crewmaster.operations.operation import Operation
from crewmaster.plugins.loading import load_tool_registry, verify
from crewmaster.runner.api import block_on, start_or_join
from crewmaster.runner.effects.functions import current_caller
from crewmaster.runner.nesting import joins
from crewmaster.runner.request import RunRequest
from crewmaster.runner.state.stream import ChunkQueue
from crewmaster.runner.turn.prompt import Exchange
from crewmaster.tools.models import Capability, ToolSchema, tool
from crewmaster.tools.registry import ToolProvider

__all__ = ["Agent"]

T = TypeVar("T")
Attachments = Sequence[Attachment] | None

_OWN_SCOPE = "agent"
_SEARCHES = 3


class _CallOptions(TypedDict, total=False):
    attachments: Attachments
    history: History
    state: Any
    session_id: str | None
    config: ExecutionConfig | None


class Agent:
    """A model, instructions and tools. It keeps nothing between calls, so callers may share it.

    `model_provider` is a driver, its name, or a list of those to fall back along. `instructions`
    are text, never a template. A tool is a function, a `ToolSchema`, a tool registry, another
    `Agent` or an `Operation`. If a tool or capability is deferred, the agent can ask for it.
    The `tools` and `mcp_servers` of `config` are its tools too. `middleware` wraps its calls,
    inside any that a configuration names.
    """

    def __init__(
        self,
        model_provider: Any,
        instructions: str = "",
        model: str | None = None,
        tools: Sequence[Any] = (),
        capabilities: Sequence[Capability] = (),
        max_model_rounds: int | None = None,
        *,
        name: str = "agent",
        description: str = "",
        runtime_hints: Mapping[str, Any] | None = None,
        config: ExecutionConfig | None = None,
        middleware: Sequence[Any] = (),
    ) -> None:
        if not isinstance(instructions, str):
            raise ConfigurationError(
                f"instructions must be text, not {type(instructions).__name__}."
            )
        self.name, self.description, self.instructions = name, description, instructions
        runtimes, hints = _choose_model(listed(model_provider), model)
        wrappers = [*listed(middleware), *(config.middleware if config else ())]
        if not any(getattr(each, "replaces_drivers", False) for each in wrappers):
            for runtime in runtimes:
                verify("drivers", runtime)
        self._providers, self._searches = _equip([*listed(tools), *listed(capabilities)])
        self._middleware = tuple(listed(middleware))
        self._definition = AgentConfig(
            name, runtime=runtimes, runtime_hints={**(runtime_hints or {}), **hints}
        )
        self._operations: dict[Any, Operation[Any]] = {}
        self.config = config or DEFAULT_CONFIG
        """The settings of every call. A call's own `config` is laid over it."""
        if max_model_rounds is not None:
            self.config = self.config.replace(max_model_rounds=max_model_rounds)

    @overload
    async def run(
        self, prompt: str | None, *, output_type: type[T], **options: Unpack[_CallOptions]
    ) -> AgentResult[T]: ...
    @overload
    async def run(
        self,
        prompt: str | None,
        attachments: Attachments = None,
        history: History = None,
        state: Any = None,
        session_id: str | None = None,
        output_type: Any = None,
        *,
        config: ExecutionConfig | None = None,
    ) -> AgentResult[Any]: ...
    async def run(
        self,
        prompt: str | None,
        attachments: Attachments = None,
        history: History = None,
        state: Any = None,
        session_id: str | None = None,
        output_type: Any = None,
        *,
        config: ExecutionConfig | None = None,
    ) -> AgentResult[Any]:
        """Answer once. A failure is raised; a pause is a result, with its `interrupts`.

        `state` is for tools: a mapping, which they get as `State`; values, which they get by
        type; or a `ContextStore`. `session_id` labels the run, and only a host keeps history by
        it. With `prompt` None, the stored run that ``config.run_id`` names goes on.
        """
        request = self._request(
            prompt, attachments, history, state, session_id, output_type, config
        )
        return await _answer(request, session_id)

    @overload
    def run_sync(
        self, prompt: str | None, *, output_type: type[T], **options: Unpack[_CallOptions]
    ) -> AgentResult[T]: ...
    @overload
    def run_sync(self, prompt: str | None, *args: Any, **options: Any) -> AgentResult[Any]: ...
    def run_sync(self, prompt: str | None, *args: Any, **options: Any) -> AgentResult[Any]:
        """`run` for synchronous code."""
        return block_on(self.run(prompt, *args, **options))

    def stream(
        self,
        prompt: str | None,
        attachments: Attachments = None,
        history: History = None,
        state: Any = None,
        session_id: str | None = None,
        output_type: Any = None,
        *,
        config: ExecutionConfig | None = None,
    ) -> AgentStream:
        """`run` as events. A failure is the closing event, and is not raised."""

        async def answer(listener: ChunkQueue) -> AgentResult[Any]:
            call = prompt, attachments, history, state, session_id, output_type, config
            return await _answer(self._request(*call), session_id, listener)

        settings = self.config.overlaid(config if isinstance(config, ExecutionConfig) else None)
        return AgentStream(self.name, answer, detail=settings.stream_detail)

    async def continue_recovered(self, continuation: RecoveredContinuation) -> AgentResult[Any]:
        """Go on with a turn that paused under a host. Raises `ContinuationError` if it may not."""
        return await redeem(continuation, self)()

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        output_type: Any = None,
        needs_approval: bool = False,
    ) -> ToolSchema:
        """This agent as another's tool. Its events, usage and pauses pass up to the caller's."""

        async def delegate(task: str) -> Any:
            """
            Args:
                task: What to do, with everything that is needed for it.
            """
            return (await self.run(task, output_type=output_type)).output

        purpose = description or self.description or f"Hand a task to {self.name}."
        return delegating_tool(delegate, name or self.name, purpose, needs_approval)

    def reuse_key(self) -> Any:
        """Return what reuse compares of an agent that a function or a tool calls."""
        own = self._definition.model_copy(update={"name": self.name})
        return own, self.instructions, self._providers, self._middleware, self.config.runtime_hints

    def __repr__(self) -> str:
        return f"Agent(name={self.name!r})"

    def _request(
        self,
        prompt: str | None,
        attachments: Attachments,
        history: History,
        state: Any,
        session_id: str | None,
        output_type: Any,
        config: ExecutionConfig | None,
    ) -> RunRequest:
        if not isinstance(config, ExecutionConfig | None):
            raise ConfigurationError(
                f"config must be an ExecutionConfig, not {type_name(type(config))}."
            )
        if not isinstance(session_id, str | None):
            raise ConfigurationError(f"session_id must be text, not {type_name(type(session_id))}.")
        hints, config = config.runtime_hints if config else {}, self.config.overlaid(config)
        if session_id is not None:
            config = config.replace(labels={**config.labels, "session_id": session_id})
        if prompt is None and not (config.run_id and config.journal is not None):
            raise ConfigurationError("Give a prompt, or the run_id and journal of a stored run.")
        exchange = None
        if prompt is not None:
            exchange = Exchange(
                instructions=self.instructions,
                history=tuple(_finished(read_history(history))),
                message=prompt,
                attachments=tuple(listed(attachments)),
            )
        if own := [
            m for m in (*self.config.middleware, *self._middleware) if m not in config.middleware
        ]:
            config = config.overlaid(
                {"middleware": [*config.middleware, *own]}
            )  # a call sheds none
        providers = [*self._providers, *configured_providers(config, config.tools)]
        scopes = tuple(dict.fromkeys(scope for each in providers for scope in each.scopes()))
        request = exchange_request(
            self._operation(str if output_type is None else output_type, scopes, hints),
            exchange,
            context=store_for(state),
            runtime=self._definition.runtime,  # the default for operations that are its tools
            tools=providers or None,
            config=config,
        )
        model = {**self._definition.runtime_hints, **hints}.get("model")
        return replace(request, sources=replace(request.sources, model=model))

    def _operation(self, produces: Any, scopes: tuple[str, ...], hints: Any) -> Operation[Any]:
        """Return the operation of one call. It is kept where it can be, and with it its plan."""
        key = (produces, scopes) if isinstance(produces, type) and not hints else None
        if (operation := self._operations.get(key)) is None:
            options = {"tool_scope": scopes, "max_retrieval_rounds": self._searches}
            operation = exchange_operation(
                self._definition, produces, runtime_hints=hints, **options
            )
            self._operations = {key: operation} if key else self._operations
        return operation


async def _answer(
    request: RunRequest, session_id: str | None, listener: ChunkQueue | None = None
) -> AgentResult[Any]:
    caller = current_caller()
    caller = caller if caller and joins(caller, request.sources.config) else None
    result, plan = await start_or_join(request, listener)
    if result.errors:
        raise result.errors[0]
    if caller and result.status == "paused":  # only the outer run's caller can answer
        caller.pause = RunPaused(result.run_id, result.interrupts)
        if listener is None:
            raise caller.pause
    return AgentResult(
        text=as_text(result.output),
        output=result.output,
        messages=list(result.messages),
        stop_reason="paused" if result.status == "paused" else "stop",
        usage=result.usage,
        interrupts=tuple(result.interrupts),
        run_id=result.run_id,
        session_id=session_id,
        **dict(result.details.get(plan.root.name, {})),
    )


def _finished(history: list[Message]) -> list[Message]:
    answered = {each.tool_call_id for each in history}
    for call in (call for each in history for call in each.tool_calls):
        if call.id not in answered:
            raise ConfigurationError(
                f"The history has a call of {call.name} with no result, as a paused turn does. "
                "Answer its interrupts first, or leave that turn out."
            )
    return history


def _choose_model(runtimes: list[Any], model: str | None) -> tuple[list[Any], dict[str, str]]:
    """A model goes into the first runtime's name if that has none, and is a hint otherwise."""
    if not runtimes:
        raise ConfigurationError("An Agent needs a model_provider, such as 'openai:MODEL'.")
    first = runtimes[0]
    name = first.get("use") if isinstance(first, Mapping) else first
    if model is None or not isinstance(name, str) or ":" in name:
        return runtimes, {"model": model} if model else {}
    name = f"{name}:{model}"
    return [{**first, "use": name} if isinstance(first, Mapping) else name, *runtimes[1:]], {}


def _equip(entries: list[Any]) -> tuple[list[ToolProvider], int]:
    """The agent's tool providers, and how often it may search them."""
    providers = [each for each in entries if isinstance(each, ToolProvider)]
    own = [_as_capability(each) for each in entries if not isinstance(each, ToolProvider)]
    if not any(each.tool_schema.deferred for each in own):
        return ([_OwnTools(own), *providers] if own else providers), 0
    registry: Any = load_tool_registry("local")
    for each in own:
        registry.register(_OWN_SCOPE, each, deferred=each.tool_schema.deferred)
    return [registry, *providers], _SEARCHES


def _as_capability(entry: Capability | ToolSchema | Callable[..., Any] | object) -> Capability:
    if isinstance(entry, Capability):
        return entry
    if isinstance(entry, Agent):
        entry = entry.as_tool()
    elif isinstance(entry, Operation):
        entry = as_tool(entry)
    elif callable(entry):
        entry = tool(entry)
    if not isinstance(entry, ToolSchema):
        raise ConfigurationError(
            f"A {type(entry).__name__} is no tool. Pass a function, a ToolSchema, a Capability, a "
            "tool registry, an Agent or an Operation."
        )
    return Capability(entry.name, entry.description, entry)


class _OwnTools:
    """Tools that are all on offer from the start, which needs no plugin."""

    def __init__(self, capabilities: Sequence[Capability]) -> None:
        self._tools = [each.tool_schema for each in capabilities]

    def scopes(self) -> Collection[str]:
        return (_OWN_SCOPE,)

    async def list_tools(self, scope: str) -> Sequence[ToolSchema]:
        return self._tools

    async def search_tools(self, text: str, scopes: Sequence[str], k: int) -> Sequence[ToolSchema]:
        return ()
