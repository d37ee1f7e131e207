"""The suite for journals."""

import asyncio

import pytest

from crewmaster.errors import JournalError, RunLockedError
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.journal import Document, Journal, Record
from crewmaster.facade.agent import Agent
from crewmaster.testing.scripted import ScriptedDriver

_ODD = {"text": "a\0b ñ 日本 😀 %_\\ '\"", "numbers": [2**63, 0.1, -0.0], "none": None}


def _record(path: str, *, slot: str = "", key: str = "") -> Record:
    return Record("turn", path, "done", "up", "a", 1.25, 2.5, key, slot, {**_ODD, "path": path})


def _store(journal: Journal, run_id: str, *records: Record, scope: str = "") -> None:
    async def whole_run() -> None:
        await journal.open_run(run_id, "name", scope)
        await journal.append(run_id, records[:1])
        await journal.close_run(run_id, "completed", records[1:])

    asyncio.run(whole_run())


class JournalContract:
    """Give it a fixture `journal`: one that is empty."""

    def test_records_come_back_whole_and_in_order(self, journal: Journal) -> None:
        records = [_record(path) for path in ("b", "a", "b")]
        _store(journal, "run", *records)
        assert asyncio.run(journal.records("run")) == records
        assert asyncio.run(journal.records("other")) == []

    def test_a_prefix_is_text_and_no_pattern(self, journal: Journal) -> None:
        _store(journal, "run", *map(_record, ["a_[1]/x", "ab[1]/x", "A_[1]/x", "a%"]))
        for prefix, paths in {"a_[1]": ["a_[1]/x"], "a%": ["a%"]}.items():
            assert [each.path for each in asyncio.run(journal.records("run", prefix))] == paths

    def test_one_holder_at_a_time_and_then_the_next(self, journal: Journal) -> None:
        async def contend() -> None:
            assert await journal.open_run("run", "name") == []
            with pytest.raises(RunLockedError):
                await journal.open_run("run", "name")
            with pytest.raises(RunLockedError):
                await journal.delete_run("run")
            await journal.close_run("run", "paused", [_record("a")])
            assert await journal.open_run("run", "name") == [_record("a")]
            await journal.close_run("run", "completed")

        asyncio.run(contend())

    def test_a_run_cannot_be_opened_from_another_scope(self, journal: Journal) -> None:
        _store(journal, "run", scope="one")
        with pytest.raises(JournalError):
            _store(journal, "run", scope="two")

    def test_appending_needs_no_claim_but_a_run(self, journal: Journal) -> None:
        async def append_at_once() -> None:
            await asyncio.gather(*(journal.append("run", [_record(f"{n}")]) for n in range(20)))

        with pytest.raises(JournalError):
            asyncio.run(journal.append("run", [_record("a")]))
        _store(journal, "run")
        asyncio.run(append_at_once())
        assert len({each.path for each in asyncio.run(journal.records("run"))}) == 20

    def test_runs_are_listed_newest_first_by_scope(self, journal: Journal) -> None:
        for run_id, scope in (("b", "one"), ("c", "two"), ("a", "one")):
            _store(journal, run_id, scope=scope)
        assert [run.run_id for run in asyncio.run(journal.runs(limit=2))] == ["a", "c"]
        assert [run.run_id for run in asyncio.run(journal.runs("one"))] == ["a", "b"]
        run = asyncio.run(journal.get_run("c"))
        assert run is not None
        assert (run.name, run.status, run.scope) == ("name", "completed", "two")

    def test_recall_finds_the_newest_record_of_a_slot(self, journal: Journal) -> None:
        old, new = _record("old", slot="s", key="1"), _record("new", slot="s", key="2")
        _store(journal, "first", old)
        _store(journal, "second", new)
        assert asyncio.run(journal.recall("s")) == new
        assert asyncio.run(journal.recall("s", "1")) == old
        assert asyncio.run(journal.recall("s", "3")) is None

    def test_of_writers_of_one_version_exactly_one_wins(self, journal: Journal) -> None:
        async def race(version: int) -> list[bool]:
            writes = (journal.write("scope", "name", _ODD, version) for _ in range(5))
            return await asyncio.gather(*writes)

        assert [sum(asyncio.run(race(version))) for version in (0, 1, 1)] == [1, 1, 0]
        assert asyncio.run(journal.read("scope", "name")) == Document(_ODD, 2)
        assert asyncio.run(journal.read("other", "name")) is None

    def test_deleting_a_run_leaves_nothing_of_it(self, journal: Journal) -> None:
        _store(journal, "run", _record("a", slot="s", key="k"))
        asyncio.run(journal.write("run:run", "name", 1, 0))
        for _ in range(2):
            asyncio.run(journal.delete_run("run"))
        assert asyncio.run(journal.get_run("run")) is None
        assert asyncio.run(journal.recall("s")) is None
        assert asyncio.run(journal.documents("run:run")) == {}

    def test_erasing_a_scope_leaves_the_others(self, journal: Journal) -> None:
        for scope in ("one", "one more"):
            _store(journal, scope, _record("a"), scope=scope)
            asyncio.run(journal.write(scope, "name", scope, 0))
            asyncio.run(journal.write(f"run:{scope}", "name", 1, 0))
        asyncio.run(journal.erase("one"))
        assert [run.run_id for run in asyncio.run(journal.runs())] == ["one more"]
        assert asyncio.run(journal.records("one")) == []
        assert asyncio.run(journal.documents("one")) == {}
        assert asyncio.run(journal.documents("one more")) == {"name": Document("one more", 1)}
        assert asyncio.run(journal.documents("run:one")) == {}
        assert asyncio.run(journal.documents("run:one more")) == {"name": Document(1, 1)}

    def test_erasure_does_not_spare_a_claimed_run(self, journal: Journal) -> None:
        async def erase_during_a_run() -> None:
            await journal.open_run("run", "name", "scope")
            await journal.append("run", [_record("a", slot="s")])
            for scope in ("scope", "run:run"):
                await journal.write(scope, "name", 1, 0)
            await journal.erase("scope")
            with pytest.raises(JournalError):
                await journal.append("run", [_record("b")])
            assert await journal.get_run("run") is None
            assert await journal.records("run") == []
            assert await journal.recall("s") is None
            assert [await journal.documents(scope) for scope in ("scope", "run:run")] == [{}, {}]

        asyncio.run(erase_during_a_run())

    def test_a_finished_call_is_not_made_again(self, journal: Journal) -> None:
        config = ExecutionConfig(journal=journal, run_id="run")
        agent = Agent(ScriptedDriver(["Once.", "Twice."]), config=config)
        assert [asyncio.run(agent.run("Speak.")).text for _ in range(2)] == ["Once.", "Once."]
