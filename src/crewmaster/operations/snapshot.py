"""A run's snapshot as JSON: its data, context and blocks, and a fingerprint of its operations."""

import collections
import datetime
import decimal
import enum
import logging
import math
import pathlib
import sys
import uuid
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from pydantic import PydanticUserError, ValidationError

from crewmaster._names import type_name
from crewmaster._secrets import secrets_now
from crewmaster._values import digest, dump, is_record, load, well_formed
from crewmaster.agents.context.store import ContextStore
from crewmaster.agents.prompts.block import PromptBlock
from crewmaster.errors import ConfigurationError, JournalError, RunChangedError
from crewmaster.execution.stable_schemas import schema_digest
from crewmaster.operations.nodes import PlanNode
from crewmaster.operations.tree import type_key
from crewmaster.tools.signature import function_name

logger = logging.getLogger("crewmaster")

FORMAT = 1
_SCALARS = (
    *(datetime.date, datetime.time, datetime.timedelta, decimal.Decimal),
    *(uuid.UUID, pathlib.PurePath, enum.Enum),
)
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_local_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class _Unstorable(Exception):
    """The value would not come back from JSON as it is, so a resumed run takes it live."""


def take_snapshot(
    nodes: Sequence[PlanNode],
    store: ContextStore,
    given: Iterable[Any],
    projections: Mapping[str, Any],
    cfg: Mapping[str, Any],
    blocks: Mapping[str, PromptBlock | None],
) -> dict[str, Any]:
    secrets = secrets_now()
    data = _frozen({_name(kind): value for kind, value in store.data.items()}, secrets)
    return {
        "format": FORMAT,
        "data": data,
        "left_out": sorted({*map(_name, store.data)} - data.keys()),
        "given": sorted(map(_name, given)),
        "projections": _frozen(projections, secrets),
        "cfg": _frozen(cfg, secrets),
        "cfg_keys": list(cfg),
        "blocks": {uri: block and block.model_dump(mode="json") for uri, block in blocks.items()},
        "operations": {node.path: _describe(node) for node in nodes},
    }


class Restored:
    """What a stored snapshot says, in terms of today's types."""

    def __init__(self, snapshot: Mapping[str, Any], kinds: Collection[Any]) -> None:
        if snapshot.get("format") != FORMAT:
            raise JournalError("The run was stored by a newer CrewMaster. Upgrade to resume it.")
        self._snapshot = snapshot
        self._kinds = {_name(kind).rpartition(":")[2]: kind for kind in kinds}
        self._kinds |= {_name(kind): kind for kind in kinds}
        self.blocks = {uri: b and PromptBlock(**b) for uri, b in snapshot["blocks"].items()}
        self.projections = self._thawed(snapshot["projections"])
        self.given = {kind for name in snapshot["given"] if (kind := self._kind(name))}

    def store(self, live: ContextStore) -> ContextStore:
        for name in self._snapshot["left_out"]:
            if self._kind(name) not in live.data:
                raise ConfigurationError(
                    f"The run began with a {name.rpartition(':')[2]} that was not stored, as it "
                    "holds a secret or something that JSON cannot. Pass it again."
                )
        stored = ContextStore()
        for name, value in self._thawed(self._snapshot["data"]).items():
            if kind := self._kind(name):
                stored.register(kind, value)
                if kind in live.data and live.data[kind] != value:
                    if hasattr(value, "refuse_another"):
                        value.refuse_another(live.data[kind])
                    logger.warning("The run resumes with the %s it began with.", type_name(kind))
        return live | stored

    def cfg(self, live: Mapping[str, Any]) -> dict[str, Any]:
        merged = {**live, **self._thawed(self._snapshot["cfg"])}
        return {key: merged[key] for key in self._snapshot["cfg_keys"] if key in merged}

    def refuse_changes(self, nodes: Sequence[PlanNode]) -> None:
        before = self._snapshot["operations"]
        now = {node.path: _fingerprint(node) for node in nodes}
        changes = [f"{path} was removed" for path in before if path not in now]
        for path, parts in now.items():
            if path not in before:
                changes.append(f"{path} is new")
            elif moved := [part for part in parts if parts[part] != before[path]["digests"][part]]:
                changes.append(f"{path} has changed in its {', '.join(moved)}")
        if changes:
            raise RunChangedError(
                f"The operations are not those that the run began with: {'; '.join(changes[:20])}. "
                "Restore them, or start a new run; with reuse=True it keeps what is unchanged."
            )

    def _thawed(self, entries: Mapping[str, Any]) -> dict[str, Any]:
        values = {}
        for name, data in entries.items():
            try:
                values[name] = self._thaw(data)
            except _Unstorable:
                logger.debug("%s is taken live: its class is not imported.", name)
        return values

    def _thaw(self, data: Any) -> Any:
        if isinstance(data, list):
            return [*map(self._thaw, data)]
        if not isinstance(data, dict):
            return data
        name, value = data["type"], data["value"]
        if name == "dict":
            return {self._thaw(key): self._thaw(item) for key, item in value}
        if name in _COLLECTIONS:
            return _COLLECTIONS[name](map(self._thaw, value))
        if (kind := self._kind(name)) is None:
            raise _Unstorable
        try:
            return kind(self._thaw(value)) if data.get("mapping") else load(value, kind)
        except ValidationError as error:
            raise RunChangedError(
                f"The type {type_name(kind)} has changed, and the run's stored value no longer "
                f"fits it ({error.errors()[0]['msg']}). Restore it, or start a new run."
            ) from None

    def _kind(self, name: str) -> Any:
        """A type by name. Nothing is imported: stored text must not choose code to run."""
        module, _, qualified = name.rpartition(":")
        if known := self._kinds.get(name) or self._kinds.get(qualified) or _local_classes.get(name):
            return known
        found = reduce(
            lambda o, a: getattr(o, a, None), qualified.split("."), sys.modules.get(module)
        )
        return found if isinstance(found, type) and _is_data_class(found) else None


def _is_data_class(kind: type) -> bool:
    record = hasattr(kind, "__pydantic_fields__") or hasattr(kind, "__dataclass_fields__")
    return record or issubclass(kind, _SCALARS) or kind in (str, int, float, bool, dict, list)


def _name(kind: Any) -> str:
    return f"{kind.__module__}:{kind.__qualname__}" if isinstance(kind, type) else type_name(kind)


def is_storable(value: Any) -> bool:
    return bool(_frozen({"value": value}, ()))


def _frozen(values: Mapping[str, Any], secrets: Collection[str]) -> dict[str, Any]:
    entries = {}
    for name, value in values.items():
        try:
            data = _freeze(value)
        except (_Unstorable, ValueError, TypeError, PydanticUserError, RecursionError):
            logger.debug("%s is not stored: it has no faithful JSON form.", name)
            continue
        text = str(data) if secrets else ""
        if not any(secret in text for secret in secrets):
            entries[name] = data
    return entries


def _freeze(value: Any) -> Any:
    kind = type(value)
    if kind in (int, bool, type(None)) or (kind is float and math.isfinite(value)):
        return value
    if kind is str:
        return well_formed(value)
    if kind is list:
        return [*map(_freeze, value)]
    if kind in (dict, collections.OrderedDict):
        return {"type": "dict", "value": [[_freeze(k), _freeze(v)] for k, v in value.items()]}
    if kind in _COLLECTIONS.values():
        return {"type": kind.__name__, "value": [*map(_freeze, value)]}
    if not (is_record(value) or isinstance(value, _SCALARS)):
        raise _Unstorable
    _local_classes[_name(kind)] = kind
    if isinstance(value, Mapping) and kind(dict(value)) == value:  # its values keep their types
        return {"type": _name(kind), "value": _freeze(dict(value)), "mapping": True}
    data = dump(value, kind)
    if load(data, kind) != value:  # a SecretStr, for one
        raise _Unstorable
    return {"type": _name(kind), "value": data}


def _describe(node: PlanNode) -> dict[str, Any]:
    """What a report shows of an operation, and what a resumed run compares."""
    return {
        "name": node.name,
        "kind": node.operation.kind,
        "produces": type_name(node.output_type),
        "parent": node.parent and node.parent.path,
        "depends_on": list(node.depends_on),
        "agents": [agent.name for agent in node.roles],
        "protocol": node.protocol and type(node.protocol).__name__,
        "function": node.function and function_name(node.function.function),
        "for_each": node.items is not None,
        "digests": _fingerprint(node),
    }


def _fingerprint(node: PlanNode) -> dict[str, str]:
    """Runtimes, hints and the code of functions are left out: fixing those is why one resumes."""
    operation = node.operation
    bindings = [*node.bindings, *filter(None, [node.items])]
    roles = node.roles.values()
    parts = {
        "output type": schema_digest(type_key(node.output_type)),
        "inputs": [
            (b.origin, schema_digest(b.type), [n.path for n in b.sources]) for b in bindings
        ],
        "task": (operation.task, operation.task_blocks),
        "agents": [(role.agent.name, role.agent.identity_blocks) for role in roles],
        "way of working": (type(node.protocol).__name__, bool(node.function), node.items_field),
    }
    return {name: digest(part)[:12] for name, part in parts.items()}
