"""`AgentHost`, the class that an application calls."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from crewmaster import (
    Agent,
    AgentEvent,
    AgentResult,
    Attachment,
    ConfigurationError,
    ExecutionConfig,
)
from crewmaster.execution.journal import Journal
from crewmaster.facade.continuation import RecoveredContinuation, issue_continuation
from crewmaster.plugins import as_plugin, in_thread
from crewmaster_host._conversation import PREFIX, Address, Conversation, check_scope
from crewmaster_host._errors import HostClosedError
from crewmaster_host._export import export_scope
from crewmaster_host._tasks import TurnTasks
from crewmaster_host._turns import Call, Limits, Turns

__all__ = ["AgentHost"]

T = TypeVar("T")


class _TurnOptions(TypedDict, total=False):
    agent: str | None
    attachments: Sequence[Attachment] | None
    state: Any
    config: ExecutionConfig | None


class AgentHost:
    """Serves agents to many tenants, on one event loop. All that it knows is in its journal.

    `scope` names the tenant: take it from your authentication, never from the request's body.
    History keeps the newest turns that fit `max_turns` and `max_bytes`. In seconds: a turn waits
    `max_wait` for earlier ones, an interrupt stays open for `pause_ttl`, and a continuation that
    is not used keeps others from its interrupts for `hold`.
    """

    def __init__(
        self,
        agents: Agent | Sequence[Agent],
        journal: Journal | str | Mapping[str, Any],
        *,
        max_turns: int = 50,
        max_bytes: int = 256 * 1024,
        max_wait: float = 600,
        pause_ttl: float = 7 * 24 * 3600,
        hold: float = 30,
    ) -> None:
        self.agents: Mapping[str, Agent] = MappingProxyType(_by_name(agents))
        """By name. The first takes the conversations that name none."""
        self._journal = journal
        self._limits = Limits(
            max_turns=max_turns,
            max_bytes=max_bytes,
            max_wait=max_wait,
            pause_ttl=pause_ttl,
            hold=hold,
        )
        self._tasks = TurnTasks()
        self._started: Turns | None = None

    async def start(self) -> None:
        """Connect to the journal, so that a wrong one fails now and not in the first request."""
        journal = await in_thread(as_plugin, "journals", self._journal)
        if not isinstance(journal, Journal):
            raise ConfigurationError(
                f"A host needs a journal, such as 'sqlite:///runs.db' or 'memory', not "
                f"{type(journal).__name__}."
            )
        await journal.get_run(PREFIX)
        self._started = self._started or Turns(self.agents, journal, self._limits)

    async def aclose(self, grace: float = 30) -> None:
        """Refuse new calls, give those that were accepted `grace` seconds, and cancel the rest."""
        self._started = None
        await self._tasks.finish(grace)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @overload
    async def run(
        self,
        prompt: str,
        *,
        scope: str,
        session_id: str,
        output_type: type[T],
        **options: Unpack[_TurnOptions],
    ) -> AgentResult[T]: ...
    @overload
    async def run(
        self,
        prompt: str,
        *,
        scope: str,
        session_id: str,
        output_type: Any = None,
        **options: Unpack[_TurnOptions],
    ) -> AgentResult[Any]: ...
    async def run(
        self,
        prompt: str,
        *,
        scope: str,
        session_id: str,
        agent: str | None = None,
        attachments: Sequence[Attachment] | None = None,
        state: Any = None,
        output_type: Any = None,
        config: ExecutionConfig | None = None,
    ) -> AgentResult[Any]:
        """`Agent.run` with the conversation's history, after the turns that came before it.

        Repeating a call that failed or was cancelled goes on where it stopped.
        """
        address = Address(scope, session_id)
        call = Call(address, state, output_type, config, prompt, attachments, agent)
        return await self._tasks.run(self._turns.take(call, Agent.run))

    def stream(
        self,
        prompt: str,
        *,
        scope: str,
        session_id: str,
        agent: str | None = None,
        attachments: Sequence[Attachment] | None = None,
        state: Any = None,
        output_type: Any = None,
        config: ExecutionConfig | None = None,
    ) -> AsyncGenerator[AgentEvent, None]:
        """`run` as the events of `Agent.stream`. Closing the stream cancels the turn."""
        address = Address(scope, session_id)
        call = Call(address, state, output_type, config, prompt, attachments, agent)
        return self._tasks.stream(lambda answer: self._turns.take(call, answer))

    async def recover(
        self,
        answers: Mapping[str, Any],
        *,
        scope: str,
        session_id: str,
        state: Any = None,
        output_type: Any = None,
        config: ExecutionConfig | None = None,
    ) -> RecoveredContinuation:
        """Check answers to some of a paused turn's interrupts, for `Agent.continue_recovered`.

        Raises `ContinuationError` for an interrupt that is not open in this conversation, has
        expired or is recovered already, and `InvalidAnswerError` for an answer that does not fit.
        Pass the turn's `output_type` again, and any `state` that JSON could not hold.
        """
        call = Call(Address(scope, session_id), state, output_type, config)
        reservation = await self._tasks.run(self._turns.reserve(call, answers))
        return issue_continuation(
            reservation.agent, lambda: self._tasks.run(self._turns.resume(call, reservation))
        )

    async def abandon(self, *, scope: str, session_id: str) -> bool:
        """Give up a turn that paused or broke off, and say whether there was one."""
        return await self._tasks.run(self._turns.abandon(Address(scope, session_id)))

    async def conversation(self, *, scope: str, session_id: str) -> Conversation | None:
        """Return the history and the open interrupts, without waiting for a running turn."""
        stored, _ = await self._turns.read(Address(scope, session_id))
        return stored.view() if stored else None

    async def export(self, scope: str) -> dict[str, Any]:
        """Return the scope's `conversations`, `runs` and other `documents`, as JSON data."""
        check_scope(scope)
        return await export_scope(self._turns.journal, scope)

    async def erase(self, scope: str) -> None:
        """Remove all that `export` gives. Turns at work fail, as do those queued in this host."""
        check_scope(scope)
        await self._turns.erase(scope)

    @property
    def _turns(self) -> Turns:
        if self._started is None:
            raise HostClosedError("The host is not running. Use `async with host`, or start().")
        return self._started


def _by_name(agents: Agent | Sequence[Agent]) -> dict[str, Agent]:
    listed = list(agents) if isinstance(agents, Sequence) else [agents]
    if not listed or not all(isinstance(each, Agent) for each in listed):
        raise ConfigurationError("A host needs an Agent, or a list of them.")
    named: dict[str, Agent] = {}
    for agent in listed:
        if named.setdefault(agent.name, agent) is not agent:
            raise ConfigurationError(f"Two agents are named '{agent.name}'. Give each its name=.")
    return named
