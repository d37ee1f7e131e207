import asyncio

import pytest
from temporalio.converter import WorkflowSerializationContext

from crewmaster import JournalError
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster_temporal.chunks import ChunkReader, ChunkWriter
from crewmaster_temporal.payloads import INLINE_BYTES, converter_for


@pytest.fixture
def journal():
    return MemoryJournal()


@pytest.fixture
def converter(journal):
    context = WorkflowSerializationContext(namespace="default", workflow_id="queue/a/run")
    return converter_for(journal, "queue/").with_context(context)


@pytest.mark.parametrize("times", [1, 10_000])
async def test_a_value_comes_back_as_it_was_with_its_keys_in_order(converter, times):
    value = {"z": "ñ\x00\ud800" * times, "a": [None, 1.5, 2**70]}
    (back,) = await converter.decode(await converter.encode([value]))
    assert list(back.items()) == list(value.items())


async def test_many_middling_values_are_bounded_together(converter):
    values = [str(n) * (INLINE_BYTES // 2) for n in range(8)]
    payloads = await converter.encode(values)
    assert sum(len(each.data) for each in payloads) < INLINE_BYTES
    assert await converter.decode(payloads) == values


async def test_a_shared_value_is_stored_once_and_goes_with_its_run(converter, journal):
    sent = [await converter.encode([{"item": n}, "x" * 10_000]) for n in range(3)]
    assert len(await journal.documents("run:a/run")) == 1
    await journal.delete_run("a/run")
    with pytest.raises(JournalError, match="run a/run"):
        await converter.decode(sent[0])


async def read_all(reader):
    chunks, ended = asyncio.Queue(), asyncio.Event()
    ended.set()
    await reader.follow(chunks.put, ended)
    return [chunks.get_nowait() for _ in range(chunks.qsize())]


async def test_chunks_of_several_workers_keep_their_order(journal):
    writers = [ChunkWriter(journal, "run") for _ in range(3)]
    for n in range(40):
        await (writer := writers[n * n % 7 % 3]).put({"n": n})
        await writer.flush()
    assert await read_all(ChunkReader(journal, "run")) == [{"n": n} for n in range(40)]


@pytest.mark.parametrize("earlier", [0, 1, 2, 3, 7, 8, 21])
async def test_a_late_reader_starts_at_the_end(journal, earlier):
    writer, reader = ChunkWriter(journal, "run"), ChunkReader(journal, "run")
    for _ in range(earlier):
        await writer.put({"old": True})
        await writer.flush()
    await reader.skip_to_end()
    await writer.put({"new": True})
    await writer.flush()
    assert await read_all(reader) == [{"new": True}]


async def test_a_chunk_arrives_while_its_task_is_still_at_work(journal):
    chunks, ended = asyncio.Queue(), asyncio.Event()
    following = asyncio.create_task(ChunkReader(journal, "run").follow(chunks.put, ended))
    await ChunkWriter(journal, "run").put({"live": True})
    assert await chunks.get() == {"live": True}
    ended.set()
    await following


async def test_chunks_outlast_a_failed_write(journal, monkeypatch):
    async def fail(*_):
        raise JournalError("Down.")

    writer = ChunkWriter(journal, "run")
    await writer.put({"n": 1})
    with monkeypatch.context() as patch:
        patch.setattr(journal, "write", fail)
        with pytest.raises(JournalError):
            await writer.flush()
    await writer.flush()
    assert await read_all(ChunkReader(journal, "run")) == [{"n": 1}]
