"""Long lists, large values and streams stay inside Temporal's limits, and secrets stay out."""

import asyncio
import json

import fleet_pipelines
import pytest
from fleet import CALLER_KEY, WORKER_KEY

from crewmaster import execute_stream, run

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]


def size_of(history):
    return sum(event.ByteSize() for event in history.events)


def most_pending(history):
    pending = most = 0
    for event in history.events:
        pending += event.HasField("activity_task_scheduled_event_attributes")
        pending -= event.HasField("activity_task_completed_event_attributes")
        most = max(most, pending)
    return most


async def test_five_thousand_items(fleet_for):
    fleet, items = fleet_for("many", heartbeat=10, failover=60), [f"n{n}" for n in range(5000)]
    items[7] = "oversized"  # its own fault: an outage would stop the list
    workers = await asyncio.gather(fleet.worker(), fleet.worker())
    settings = fleet.config(max_concurrency=5000, keep_going=True, max_retries=0)
    result = await run(fleet.operation, inputs=[items], config=settings)
    assert [each.operation for each in result.errors] == ["item[7]"]
    assert result.artifacts == {f"item[{n}]": item for n, item in enumerate(items) if n != 7}
    assert list(fleet.count("start").values()) == [1] * 5000
    assert not any("Traceback" in each.err.read_text() for each in workers)
    histories = await fleet.histories()
    assert len(histories) > 1
    for history in histories:
        assert len(history.events) < 10_240
        assert size_of(history) < 10 * 2**20
        assert most_pending(history) <= 500


async def test_a_five_megabyte_artifact(fleet_for):
    fleet, book = fleet_for("large"), fleet_pipelines.write_book()
    await fleet.worker()
    stream = execute_stream(fleet.operation, inputs=[[0, 1, 2]], config=fleet.config())
    chunks = [chunk async for chunk in stream]
    assert chunks[-1].output == {"book": book, "size": [5_500_000, 5_500_001, 5_500_002]}
    assert chunks[0].artifact == book
    assert size_of(*await fleet.histories()) < 100_000


async def test_history_holds_json_and_neither_keys_nor_chunks(fleet_for):
    fleet = fleet_for("relay")
    fleet.release()
    await fleet.worker()
    chunks = [chunk async for chunk in execute_stream(fleet.operation, config=fleet.config())]
    assert sum("thinks" in chunk.content for chunk in chunks if chunk.kind == "text_delta") == 4
    (history,) = await fleet.histories()
    for event in history.events:
        sent = event.activity_task_scheduled_event_attributes.input.payloads
        for payload in (*sent, *event.activity_task_completed_event_attributes.result.payloads):
            json.loads(payload.data)
    wire = b"".join(event.SerializeToString() for event in history.events).decode("latin-1")
    assert "end hold one" in wire
    assert "thinks" not in wire
    documents = await fleet.journal.documents(f"run:{fleet.run_id}")
    everything = f"{wire} {await fleet.journal.records(fleet.run_id)} {documents}"
    assert WORKER_KEY not in everything
    assert CALLER_KEY not in everything
