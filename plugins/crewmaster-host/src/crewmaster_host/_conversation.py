"""A conversation: what names it, what is stored of it, and what an application sees."""

import hashlib
import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from crewmaster import ConfigurationError, Interrupt, JournalError, Message
from crewmaster.execution.journal import Document
from crewmaster.plugins import Definition
from crewmaster_host._errors import UnstorableError

__all__ = [
    "PREFIX",
    "Address",
    "Conversation",
    "OpenTurn",
    "Stored",
    "Waiting",
    "check_scope",
    "check_whole",
]

PREFIX = "conversation:"
_LONGEST_NAME = 200
_SURROGATE = re.compile("[\ud800-\udfff]")


class Conversation(Definition):
    """A conversation as it stands. `interrupts` can be answered until `expires`."""

    session_id: str
    agent: str
    messages: list[Message]
    """Of the turns that have finished, within the host's bounds."""
    interrupts: tuple[Interrupt, ...] = ()
    expires: float | None = None
    """Seconds since the epoch."""


def check_scope(scope: str) -> None:
    _check_name("scope", scope)
    if scope.startswith("run:"):
        raise ConfigurationError(
            "A scope cannot start with 'run:', which the journal keeps for its own documents. "
            "Put a prefix such as 'tenant:' before names that your users choose."
        )


def _check_name(what: str, name: object) -> None:
    if not isinstance(name, str):
        raise ConfigurationError(f"The {what} must be text, not {type(name).__name__}.")
    if not 0 < len(name) <= _LONGEST_NAME:
        raise ConfigurationError(
            f"The {what} must have 1 to {_LONGEST_NAME} characters, and has {len(name)}."
        )
    check_whole(what, name)


def check_whole(what: str, text: str) -> None:
    if _SURROGATE.search(text):
        raise ConfigurationError(f"The {what} has half a character: a lone UTF-16 surrogate.")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Address:
    scope: str
    session_id: str

    def __post_init__(self) -> None:
        check_scope(self.scope)
        _check_name("session_id", self.session_id)

    @property
    def name(self) -> str:
        """Name the conversation's document, and the run whose claim is its lock."""
        return PREFIX + digest(self.scope, self.session_id)


class Waiting(BaseModel):
    """An open interrupt. `ticket` names the one continuation that may answer it."""

    interrupt: Interrupt
    expires: float
    ticket: str = ""
    held_until: float = 0.0


class OpenTurn(BaseModel):
    """A turn that has not finished. With nothing `waiting`, it is at work or has broken off."""

    run_id: str
    asked: str
    """A digest of the call, by which a repetition of it is known."""
    output_type: str
    waiting: dict[str, Waiting] = {}

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        return tuple(each.interrupt for each in self.waiting.values())

    @property
    def expires(self) -> float | None:
        return min((each.expires for each in self.waiting.values()), default=None)

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()

    def pause(self, interrupts: Sequence[Interrupt], ttl: float) -> None:
        """Store the open interrupts. One that was open before keeps its expiry and ticket."""
        expires = time.time() + ttl
        self.waiting = {
            each.id: self.waiting.get(each.id) or Waiting(interrupt=each, expires=expires)
            for each in interrupts
        }


class Stored(BaseModel):
    """The document. History is kept by the turn, so that no cut parts a call from its result."""

    format: Literal[1] = 1
    session_id: str
    agent: str
    turns: list[list[Message]] = []
    open_turn: OpenTurn | None = None

    @classmethod
    def read(cls, document: Document) -> "Stored":
        try:  # only from JSON text are attachments' bytes read as base64
            return cls.model_validate_json(json.dumps(document.value))
        except ValidationError as error:
            is_newer = error.errors()[0]["loc"] == ("format",)
            raise JournalError(
                "The conversation is in a format that this release does not know. Upgrade "
                "crewmaster-host."
                if is_newer
                else "The stored conversation is damaged. Restore the journal from a backup."
            ) from error

    def dump(self) -> Any:
        """Return the document's value. Raises if `read`, which is stricter, would refuse it."""
        try:
            value = self.model_dump(mode="json")
            self.model_validate_json(json.dumps(value))
        except ValueError as error:
            raise UnstorableError from error
        return value

    def add_turn(self, messages: Sequence[Message]) -> None:
        self.turns.append([_storable(each) if each.tool_calls else each for each in messages])

    @property
    def messages(self) -> list[Message]:
        return [message for turn in self.turns for message in turn]

    def trim(self, max_turns: int, max_bytes: int) -> None:
        """Drop the oldest turns. The newest stays, whatever its size."""
        kept: list[list[Message]] = []
        for turn in reversed(self.turns[-max_turns:]):
            try:
                max_bytes -= sum(len(message.model_dump_json().encode()) for message in turn)
            except ValueError as error:
                raise UnstorableError from error
            if kept and max_bytes < 0:
                break
            kept.append(turn)
        self.turns = kept[::-1]

    def view(self) -> Conversation:
        turn = self.open_turn if self.open_turn and not self.open_turn.has_expired else None
        return Conversation(
            session_id=self.session_id,
            agent=self.agent,
            messages=self.messages,
            interrupts=turn.interrupts if turn else (),
            expires=turn.expires if turn else None,
        )


def _storable(message: Message) -> Message:
    """Turn arguments that nest too deeply, or hold a lone surrogate, into JSON text."""
    calls = []
    for call in message.tool_calls:
        try:
            Stored(
                session_id="", agent="", turns=[[Message("assistant", tool_calls=(call,))]]
            ).dump()
            calls.append(call)
        except UnstorableError:
            calls.append(call.model_copy(update={"arguments": json.dumps(call.arguments)}))
    return message.model_copy(update={"tool_calls": tuple(calls)})
