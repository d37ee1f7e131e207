"""Starts, pauses, resumes and ends turns. Every change is made under the conversation's lock."""

import asyncio
import contextlib
import secrets
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from crewmaster import (
    Agent,
    AgentResult,
    Attachment,
    ConfigurationError,
    ContextStore,
    ContinuationError,
    ExecutionConfig,
    InvalidAnswerError,
    JournalError,
    RunChangedError,
)
from crewmaster.execution.journal import Journal
from crewmaster.plugins import Definition, did_you_mean, plain, type_name
from crewmaster_host._conversation import Address, OpenTurn, Stored, check_whole, digest
from crewmaster_host._errors import ConversationPausedError, UnstorableError
from crewmaster_host._locks import Locks

__all__ = ["Answer", "Call", "Limits", "Reservation", "Turns"]

Answer = Callable[..., Awaitable[AgentResult[Any]]]
"""`Agent.run`, or something that takes the same arguments, the agent first."""

_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_THE_HOSTS_OWN = frozenset({"run_id", "journal", "scope", "answers"})


class Limits(Definition):
    max_turns: PositiveInt
    max_bytes: PositiveInt
    max_wait: _Seconds
    pause_ttl: _Seconds
    hold: _Seconds


@dataclass(frozen=True, slots=True)
class Call:
    """What an application asks of a conversation. A continuation has no prompt."""

    address: Address
    state: Any
    output_type: Any
    config: ExecutionConfig | None
    prompt: str | None = None
    attachments: Sequence[Attachment] | None = None
    agent: str | None = None

    def __post_init__(self) -> None:
        if self.config and (taken := sorted(_THE_HOSTS_OWN & self.config.model_fields_set)):
            raise ConfigurationError(f"The host sets {', '.join(taken)}: leave it out of config.")

    @property
    def output_name(self) -> str:
        return type_name(self.output_type or str)

    @property
    def fingerprint(self) -> str:
        state = (
            list(self.state.data.values()) if isinstance(self.state, ContextStore) else self.state
        )
        return digest(plain([self.prompt, self.attachments or (), state]), self.output_name)


@dataclass(frozen=True, slots=True)
class Reservation:
    """Checked answers, and the ticket under which their interrupts are held for them."""

    agent: Agent
    answers: dict[str, Any]
    ticket: str


class Turns:
    def __init__(self, agents: Mapping[str, Agent], journal: Journal, limits: Limits) -> None:
        self.journal, self._agents, self._limits = journal, agents, limits
        self._locks = Locks(journal, limits.max_wait)
        self._erasures = weakref.WeakValueDictionary[str, asyncio.Event]()
        """For each scope with messages in hand, what its next erasure sets."""

    async def take(self, call: Call, answer: Answer) -> AgentResult[Any]:
        if not isinstance(call.prompt, str):
            raise ConfigurationError(f"The prompt must be text, not {type(call.prompt).__name__}.")
        check_whole("prompt", call.prompt)
        address, asked = call.address, call.fingerprint
        erasure = self._erasures.setdefault(address.scope, asyncio.Event())
        async with self._locks.hold(address):
            stored, version = await self.read(address)
            if erasure.is_set():
                raise JournalError(
                    "The conversation was erased while this message waited for its turn. Send it "
                    "again to start a new one."
                )
            agent = self._agent(call.agent, stored)
            stored = stored or Stored(session_id=address.session_id, agent=agent.name)
            turn = stored.open_turn
            if turn and turn.waiting and await self._can_resume(turn):
                raise ConversationPausedError(turn.interrupts)
            if turn is None or turn.waiting or turn.asked != asked:
                run_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(8)}"
                turn = OpenTurn(run_id=run_id, asked=asked, output_type=call.output_name)
            stored.open_turn = turn
            await self._write(address, stored, version)
            return await self._run_agent(call, agent, stored, answer, {})

    async def reserve(self, call: Call, answers: Mapping[str, Any]) -> Reservation:
        if not isinstance(answers, Mapping) or not answers:
            raise InvalidAnswerError("Give at least one answer, as {interrupt id: answer}.")
        async with self._locks.hold(call.address):
            stored, turn, version = await self._paused(call.address, answers)
            if turn.output_type != call.output_name:
                raise ConfigurationError(
                    f"The turn began with the output_type {turn.output_type}, not "
                    f"{call.output_name}. Pass the same one."
                )
            reservation = Reservation(self._agent(None, stored), {}, secrets.token_hex(16))
            for key, answer in answers.items():
                waiting = turn.waiting[key]
                if waiting.held_until > time.time():
                    raise ContinuationError(f"{key} has been recovered already.")
                decision = waiting.interrupt.decision(answer)
                reservation.answers[key] = decision.get("value", decision)
                waiting.ticket, waiting.held_until = (
                    reservation.ticket,
                    time.time() + self._limits.hold,
                )
            await self._write(call.address, stored, version)
            return reservation

    async def resume(self, call: Call, reservation: Reservation) -> AgentResult[Any]:
        async with self._locks.hold(call.address):
            stored, turn, version = await self._paused(call.address, reservation.answers)
            for key in reservation.answers:
                waiting = turn.waiting[key]
                if waiting.ticket != reservation.ticket:
                    raise ContinuationError(f"{key} has been recovered again since.")
                # From here the lock keeps others out. If this fails or dies, they may try at once.
                waiting.ticket, waiting.held_until = "", 0.0
            await self._write(call.address, stored, version)
            return await self._run_agent(
                call, reservation.agent, stored, Agent.run, reservation.answers
            )

    async def abandon(self, address: Address) -> bool:
        async with self._locks.hold(address):
            stored, version = await self.read(address)
            if stored is None or stored.open_turn is None:
                return False
            stored.open_turn = None
            await self._write(address, stored, version)
            return True

    async def erase(self, scope: str) -> None:
        if erasure := self._erasures.pop(scope, None):
            erasure.set()
        await self.journal.erase(scope)

    async def read(self, address: Address) -> tuple[Stored | None, int]:
        document = await self.journal.read(address.scope, address.name)
        return (Stored.read(document), document.version) if document else (None, 0)

    async def _run_agent(
        self, call: Call, agent: Agent, stored: Stored, answer: Answer, answers: dict[str, Any]
    ) -> AgentResult[Any]:
        address, turn, history = call.address, stored.open_turn, stored.messages
        assert turn is not None
        config = (call.config or ExecutionConfig()).replace(
            run_id=turn.run_id, journal=self.journal, scope=address.scope, answers=answers
        )
        arguments = call.prompt, call.attachments, history, call.state, address.session_id
        try:
            result = await answer(agent, *arguments, call.output_type, config=config)
        except BaseException as error:
            with contextlib.suppress(JournalError):
                _, version = await self._still_open(address, turn)
                if isinstance(error, RunChangedError) and not turn.waiting:
                    stored.open_turn = None  # or every repetition of the message would fail
                    await self._write(address, stored, version)
            raise
        if result.stop_reason == "paused":
            turn.pause(result.interrupts, self._limits.pause_ttl)
        else:
            stored.add_turn(result.messages[len(history) :])
            stored.open_turn = None
        await self._end(address, stored, turn)
        return result

    async def _end(self, address: Address, stored: Stored, turn: OpenTurn) -> None:
        """Store the outcome of a turn that has finished or paused."""
        before, version = await self._still_open(address, turn)
        try:
            stored.trim(self._limits.max_turns, self._limits.max_bytes)
            await self._write(address, stored, version)
        except UnstorableError:
            before.open_turn = None  # or every repetition of the message would fail
            await self._write(address, before, version)
            raise

    async def _still_open(self, address: Address, turn: OpenTurn) -> tuple[Stored, int]:
        """Return the document and its version, if this is still its turn."""
        stored, version = await self.read(address)
        if stored and stored.open_turn and stored.open_turn.run_id == turn.run_id:
            return stored, version
        if stored is None:  # a run that opened just after the erasure holds the erased history
            await self.journal.delete_run(turn.run_id)
        raise _lost()

    async def _write(self, address: Address, stored: Stored, version: int) -> None:
        if not await self.journal.write(address.scope, address.name, stored.dump(), version):
            raise _lost()

    async def _paused(
        self, address: Address, answers: Mapping[str, Any]
    ) -> tuple[Stored, OpenTurn, int]:
        """Another scope's interrupt gets the same error as one that never was."""
        stored, version = await self.read(address)
        turn = stored.open_turn if stored else None
        for key in answers:
            if turn is None or key not in turn.waiting:
                raise ContinuationError(f"The conversation has no open interrupt {key!r}.")
        assert stored is not None
        assert turn is not None
        if not await self._can_resume(turn):
            raise ContinuationError("The paused turn has expired. Send its message again.")
        return stored, turn, version

    async def _can_resume(self, turn: OpenTurn) -> bool:
        return not turn.has_expired and await self.journal.get_run(turn.run_id) is not None

    def _agent(self, name: str | None, stored: Stored | None) -> Agent:
        if stored and name not in (None, stored.agent):
            raise ConfigurationError(
                f"The conversation is with the agent '{stored.agent}'. Use another session_id "
                f"for '{name}'."
            )
        name = stored.agent if stored else next(iter(self._agents)) if name is None else name
        if name not in self._agents:
            hint = did_you_mean(str(name), self._agents)
            raise ConfigurationError(f"The host has no agent '{name}'.{hint}")
        return self._agents[name]


def _lost() -> JournalError:
    return JournalError(
        "The conversation was erased, or taken over by another process, during this turn. The "
        "turn is not in its history."
    )
