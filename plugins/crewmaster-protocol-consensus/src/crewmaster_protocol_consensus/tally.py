"""Counts which answers are the same."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from crewmaster import ConfigurationError
from crewmaster.collaboration.protocol import Contribution

Key = str | Callable[[Any], Any] | None


@dataclasses.dataclass(frozen=True)
class Proposal:
    number: int
    answer: Any
    """As its first backer gave it."""
    backers: list[str]


def tally(ballots: Sequence[Contribution], key: Key) -> list[Proposal]:
    """The distinct answers, in the order of their first backers. They need not be hashable."""
    proposals: list[Proposal] = []
    seen: list[Any] = []
    for ballot in (each for each in ballots if each.error is None):
        if (compared := _compared(ballot.output, key)) not in seen:
            seen.append(compared)
            proposals.append(Proposal(len(seen), ballot.output, []))
        proposals[seen.index(compared)].backers.append(ballot.agent)
    return proposals


def check_key(key: Key, produces: Any) -> None:
    """Refuse a misspelt field before any call is paid for, where the type lists its fields."""
    fields = getattr(produces, "model_fields", getattr(produces, "__dataclass_fields__", None))
    if isinstance(key, str) and produces in (str, int, float, bool):
        raise _no_field(key, produces.__name__, ())
    if (
        isinstance(key, str)
        and fields is not None
        and not (key in fields or hasattr(produces, key))
    ):
        raise _no_field(key, produces.__name__, fields)


def _compared(answer: Any, key: Key) -> Any:
    if callable(key):
        return key(answer)
    if key is not None and answer is not None:
        try:
            answer = answer[key] if isinstance(answer, Mapping) else getattr(answer, key)
        except (KeyError, AttributeError):
            fields = answer if isinstance(answer, Mapping) else getattr(answer, "__dict__", {})
            raise _no_field(key, type(answer).__name__, fields) from None
    return answer.strip() if isinstance(answer, str) else answer


def _no_field(key: str, kind: str, fields: Collection[Any]) -> ConfigurationError:
    known = ", ".join(map(str, fields)) or "none"
    return ConfigurationError(
        f"The consensus key '{key}' is not a field of {kind}. Its fields: {known}."
    )
