"""Payloads are JSON, and the large ones stay in the journal while Temporal carries their name."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    ActivitySerializationContext,
    DataConverter,
    PayloadCodec,
    PayloadConverter,
    SerializationContext,
    WithSerializationContext,
    WorkflowSerializationContext,
)

from crewmaster.errors import JournalError
from crewmaster.execution.journal import Journal

INLINE_BYTES = 4096
"""Of one task or outcome. A workflow sends hundreds of tasks in one message of at most 4 MB."""

_JSON, _STORED = b"json/plain", b"json/crewmaster-journal"


def converter_for(journal: Journal, id_prefix: str) -> DataConverter:
    """Build the converter. `id_prefix` is what a workflow's id has in front of its run's id."""
    return DataConverter(_OrderedJson, _JournalCodec(journal, id_prefix))


class _OrderedJson(PayloadConverter):
    """Writes JSON with its keys in order. The SDK's converter sorts them, which changes prompts."""

    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        return [_payload(_JSON, json.dumps(value, separators=(",", ":"))) for value in values]

    def from_payloads(
        self, payloads: Sequence[Payload], type_hints: list[type] | None = None
    ) -> list[Any]:
        return [json.loads(payload.data or b"null") for payload in payloads]


@dataclass(frozen=True)
class _JournalCodec(PayloadCodec, WithSerializationContext):
    """Keeps large payloads in the journal, named by content, so that each is stored once."""

    journal: Journal
    id_prefix: str
    run_id: str | None = None

    def with_context(self, context: SerializationContext) -> Self:
        if isinstance(context, WorkflowSerializationContext | ActivitySerializationContext):
            return replace(self, run_id=(context.workflow_id or "").removeprefix(self.id_prefix))
        return self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        encoded, room = list(payloads), INLINE_BYTES
        for size, index in sorted((len(each.data), index) for index, each in enumerate(payloads)):
            room -= size
            if room < 0 and self.run_id and payloads[index].metadata["encoding"] == _JSON:
                encoded[index] = await self._store(payloads[index].data)
        return encoded

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [
            await self._fetch(**json.loads(each.data))
            if each.metadata.get("encoding") == _STORED
            else each
            for each in payloads
        ]

    async def _store(self, data: bytes) -> Payload:
        name = f"payload/{hashlib.sha256(data).hexdigest()}"
        await self.journal.write(f"run:{self.run_id}", name, data.decode(), 0)
        return _payload(_STORED, json.dumps({"run_id": self.run_id, "name": name}))

    async def _fetch(self, run_id: str, name: str) -> Payload:
        document = await self.journal.read(f"run:{run_id}", name)
        if document is None:
            raise JournalError(
                f"The journal lacks a value of run {run_id}. The run was deleted, or its callers "
                "and workers do not share one journal."
            )
        return _payload(_JSON, document.value)


def _payload(encoding: bytes, text: str) -> Payload:
    return Payload(metadata={"encoding": encoding}, data=text.encode())
