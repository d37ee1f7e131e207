"""Large values are stored once in a scope, come back whole, and go with their last owner."""

import asyncio
import base64
import json
import random
import tracemalloc

import pytest

from crewmaster.errors import JournalError
from crewmaster.execution.journal import Record

PICTURE = base64.b64encode(random.Random(0).randbytes(30_000)).decode()
sqlite_only = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


def holding(value, **fields):
    return Record("function", "draw", "done", data={"value": value}, **fields)


async def store(journal, run_id, value, scope=""):
    await journal.open_run(run_id, "p", scope)
    await journal.close_run(run_id, "completed", [holding(value)])


def text(rng, size):
    return rng.randbytes(size // 2).hex()


def any_json(rng, depth=4):
    odd = ["$cm", '{"$cm":"00"}', "is", "\0", "\ud800 ñ😀", "", "0" * 32]
    if depth == 0 or rng.random() < 0.25:
        word = rng.choice(odd)
        return rng.choice([None, True, 0, 2**70, 0.1, float("inf"), word, word * 300, PICTURE])
    if rng.random() < 0.5:
        return {rng.choice(odd): any_json(rng, depth - 1) for _ in range(rng.randrange(4))}
    return [any_json(rng, depth - 1) for _ in range(rng.randrange(4))] * rng.choice([1, 1, 1, 12])


def nested(depth):
    value = PICTURE
    for _ in range(depth):
        value = [{"$cm": "x" * 200}] * 6 + [value]
    return value


async def test_any_json_comes_back_as_it_was_and_leaves_nothing_behind(journal, count):
    rng = random.Random(1)
    values = [any_json(rng) for _ in range(60)]
    values += [nested(30), nested(300), list(range(6000)), ["same"] * 6000, [{"$cm": ["00"]}] * 200]
    await journal.open_run("r", "p")
    for version, value in enumerate(values):
        record = holding(value, slot="s", key=str(version))
        await asyncio.gather(journal.append("r", [record]), journal.write("", "n", value, version))
        assert await journal.recall("s", str(version)) == record
        assert json.dumps((await journal.read("", "n")).value) == json.dumps(value)
    assert [record.data["value"] for record in await journal.records("r")] == values
    await journal.erase("")
    assert count("values") == count("links") == 0


async def test_a_long_run_is_read_whole(journal):
    records = [holding([number, "shared " * 40]) for number in range(5100)]
    await journal.open_run("r", "p")
    await journal.close_run("r", "paused", records)
    assert await journal.records("r") == records


async def test_what_is_read_shares_no_list_with_anything_else(journal):
    rows = [{"n": number} for number in range(200)]
    await store(journal, "r", [rows, rows])
    ((first, second),) = [record.data["value"] for record in await journal.records("r")]
    first[0]["n"] = "changed"
    assert second == rows


async def test_a_value_is_stored_once_and_goes_with_its_last_owner(journal, count):
    await store(journal, "one", PICTURE, "acme")
    await store(journal, "two", {"again": [PICTURE, PICTURE]}, "acme")
    await journal.write("acme", "note", [PICTURE], 0)
    assert count("values") == 1
    await journal.delete_run("one")
    assert await journal.records("two") == [holding({"again": [PICTURE, PICTURE]})]
    await journal.delete_run("two")
    assert (await journal.read("acme", "note")).value == [PICTURE]
    await journal.write("acme", "note", "no picture", 1)
    assert count("values") == count("links") == 0


async def test_scopes_share_no_value(journal, count):
    await store(journal, "one", PICTURE, "acme")
    await store(journal, "two", PICTURE, "other")
    await journal.write("run:two", "note", PICTURE, 0)
    assert count("values") == 3
    await journal.erase("acme")
    assert count("values") == 2
    assert await journal.records("two") == [holding(PICTURE)]
    await journal.delete_run("two")
    assert count("values") == 0


async def test_writes_that_share_a_transaction_leave_only_what_is_owned(journal, count, stall, sql):
    await store(journal, "old", PICTURE)
    stall()
    writes = asyncio.gather(
        journal.write("", "note", PICTURE + "first", 0),
        journal.write("", "note", PICTURE + "second", 1),
        journal.write("", "note", PICTURE + "refused", 1),
        journal.delete_run("old"),
        journal.open_run("new", "p"),
        journal.close_run("new", "completed", [holding(PICTURE)]),
    )
    await asyncio.sleep(0)
    sql("COMMIT")
    await writes
    assert (await journal.read("", "note")).value == PICTURE + "second"
    assert await journal.records("new") == [holding(PICTURE)]
    assert count("values") == 2


async def test_a_value_survives_losing_one_owner_while_it_gains_another(connect, count):
    history = [{"picture": PICTURE, "turn": turn} for turn in range(30)]

    async def come_and_go(journal, run_id):
        for _ in range(25):
            await store(journal, run_id, history)
            assert await journal.records(run_id) == [holding(history)]
            await journal.delete_run(run_id)

    await asyncio.gather(*(come_and_go(connect(), run_id) for run_id in "abc"))
    assert count("values") == count("links") == 0


@pytest.mark.parametrize("window", [1000, 100])
async def test_a_conversation_adds_little_more_than_its_new_turn(journal, sql, window):
    def stored():
        return sql("SELECT sum(length(content)) FROM crewmaster_journal_values")[0][0]

    rng = random.Random(2)
    said = [{"role": "user", "content": text(rng, 200)} for _ in range(520)]
    await store(journal, "first", said[:500][-window:])
    before = stored()
    for end in range(501, 521):
        await store(journal, str(end), said[:end][-window:])
    assert (stored() - before) / 20 < 2000


@sqlite_only
async def test_pictures_are_written_and_read_without_copies_of_them_all(journal):
    rng = random.Random(3)
    pictures = [text(rng, 500_000) for _ in range(20)]
    records = [*map(holding, pictures), holding(pictures), holding({"again": pictures})]
    await journal.open_run("r", "p")
    tracemalloc.start()
    try:
        await journal.close_run("r", "completed", records)
        writing = tracemalloc.get_traced_memory()[1]
        assert await journal.records("r") == records
        reading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert writing < 0.3 * 10_000_000
    assert reading < 2 * 10_000_000


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM crewmaster_journal_values",
        "UPDATE crewmaster_journal_values SET content = substr(content, 1, 5000)",
    ],
)
async def test_a_damaged_value_fails_only_those_who_ask_for_it(journal, sql, damage):
    sound = holding("short", slot="s", key="sound")
    await journal.open_run("r", "p")
    await journal.close_run("r", "completed", [holding(PICTURE, slot="s", key="damaged"), sound])
    sql(damage)
    lookups = (journal.recall("s", key) for key in ("damaged", "sound"))
    error, found = await asyncio.gather(*lookups, return_exceptions=True)
    assert isinstance(error, JournalError)
    assert "damaged: a record of run r" in str(error)
    assert found == sound


async def test_lookups_that_wait_together_get_their_own_answers(journal):
    records = [holding(n, slot=f"s{n % 2}", key=str(n % 300)) for n in range(600)]
    await journal.open_run("r", "p")
    await journal.close_run("r", "completed", records)
    lookups = [(f"s{n % 2}", str(n)) for n in range(301)] + [("s0", None), ("s0", "1")]
    found = await asyncio.gather(*(journal.recall(*each) for each in lookups))
    assert found == [*records[300:], None, records[598], None]


@sqlite_only
async def test_a_lookup_takes_the_same_steps_however_long_the_history(journal):
    steps = []

    async def steps_after(more):
        await journal.append("r", [holding(n, slot="s", key=str(n % 2)) for n in range(more)])
        steps.clear()
        for key in ("0", "absent", None):
            await journal.recall("s", key)
        return len(steps)

    await journal.open_run("r", "p")
    await journal._read(lambda db: db.connection.set_progress_handler(lambda: steps.append(1), 1))
    short, long = await steps_after(10), await steps_after(2000)
    assert 0 < long <= short
    await journal.close_run("r", "completed")
