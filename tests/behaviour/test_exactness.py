"""A journal changes no result: values come back exactly, on a resume and through reuse."""

import asyncio
import enum
import threading
import warnings
from collections import Counter, defaultdict, deque
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, HttpUrl, PrivateAttr, SecretStr
from stage import Brief, Draft, Score, Tools, call, flow, step, using

from crewmaster import (
    Agent,
    Attachment,
    DriverError,
    ExecutionConfig,
    ExecutionError,
    Operation,
    RunChangedError,
    RunPaused,
    execute,
    run,
    tool,
)
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.testing import ScriptedDriver

DOWN = DriverError("The model is down.")


class Meeting(BaseModel):
    at: datetime
    room: str = "any"
    link: HttpUrl | None = None
    _note: str = PrivateAttr("")


class Price(BaseModel):
    dollars: Annotated[float, BeforeValidator(lambda text: text.strip("$"))]


class Tags(BaseModel):
    names: Annotated[list[str], BeforeValidator(lambda text: text.split(","))]


class Size(enum.Enum):
    SMALL = 1, "s"


def meeting():
    made = Meeting(at=datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Madrid"), fold=1))
    made.link, made._note = HttpUrl("https://example.com/a"), "private"
    return made


def facts(value):
    return repr(value), getattr(value, "_note", None), getattr(value, "model_fields_set", None)


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        (Meeting, meeting),
        (bytes, lambda: b"\x89PNG\x00\xff" * 400),
        (str, lambda: "half an emoji: \ud83d"),
        (dict, lambda: {1: (Decimal("1.10"), {2, 3}), "inf": float("inf")}),
        (dict, lambda: {"a": Counter("aab"), "b": defaultdict(list, x=[1]), "c": Size.SMALL}),
        (
            datetime,
            lambda: datetime(2026, 1, 1, fold=1, tzinfo=timezone(timedelta(hours=1), "CET")),
        ),
        (Tags, lambda: Tags(names="a,b")),
    ],
)
async def test_a_functions_result_is_the_same_when_made_replayed_and_reused(
    durable, run_id, kind, make
):
    calls = []
    work = Operation("f", kind, function=lambda: calls.append(1) or make(), reusable=True)
    for settings in ({"run_id": run_id}, {"run_id": run_id}, {"reuse": True}):
        assert facts(await execute(work, config=durable(None, **settings))) == facts(make())
    assert len(calls) == 1


async def test_a_result_that_cannot_be_stored_fails_only_the_resume():
    class Login(BaseModel):
        token: SecretStr

    work = Operation("f", Login, function=lambda: Login(token="hunter2-hunter2"))
    settings = ExecutionConfig(journal=MemoryJournal(), run_id="run")
    assert (await execute(work, config=settings)).token.get_secret_value() == "hunter2-hunter2"
    assert "hunter2" not in repr(await settings.journal.records("run"))
    with pytest.raises(RunChangedError, match="cannot be had again"):
        await execute(work, config=settings)


async def test_what_comes_back_only_as_an_equal_value_is_named():
    def last_two(numbers: deque[int]) -> deque:
        return deque(numbers, maxlen=2)

    work = Operation("f", function=last_two)
    settings = ExecutionConfig(journal=MemoryJournal(), run_id="run")
    await execute(work, inputs={deque[int]: deque([1, 2, 3])}, config=settings)
    with pytest.warns(RuntimeWarning, match="as JSON gives it back"):
        result = await run(work, config=settings)
    assert (result.output, len(result.warnings)) == (deque([2, 3]), 2)


async def test_a_validator_never_runs_on_its_own_output(durable, run_id):
    def total(price: Price, tags: Tags) -> tuple:
        return price.dollars, tags.names

    pipeline = flow(step("price", Price), Operation("total", function=total), produces=tuple)
    driver = ScriptedDriver(['{"dollars": "$5"}'])
    for settings in ({"run_id": run_id}, {"run_id": run_id}, {"reuse": True}):
        made = await execute(
            pipeline, inputs=[Tags(names="a,b")], config=durable(driver, **settings)
        )
        assert made == (5.0, ["a", "b"])


async def test_an_edited_validator_reads_the_raw_reply_anew(durable):
    def naming(rule):
        return step("name", Annotated[str, AfterValidator(rule)])

    driver = ScriptedDriver(['"mcDonald"'])
    for rule, name in ((lambda text: text.upper(), "MCDONALD"), (lambda text: text, "mcDonald")):
        assert await execute(naming(rule), config=durable(driver, reuse=True)) == name


async def test_a_resume_with_other_inputs_says_so(durable, run_id):
    say, driver = step("say", str, consumes=[Brief]), ScriptedDriver(["ok"])
    settings = durable(driver, run_id=run_id, cfg={"tone": "calm"})
    await run(say, inputs=[Brief(topic="tea")], config=settings)
    with warnings.catch_warnings(action="error"):
        assert (await run(say, inputs=[Brief(topic="tea")], config=settings)).warnings == ()
    with pytest.warns(RuntimeWarning, match="Brief, cfg.tone"):
        result = await run(
            say, inputs=[Brief(topic="gin")], config=settings.replace(cfg={"tone": 1})
        )
    assert "Brief, cfg.tone" in result.warnings[0]


@pytest.mark.parametrize(
    "other", [{"attachments": [Attachment(media_type="image/png", data=b"2")]}, {"state": {"a": 2}}]
)
async def test_an_agent_refuses_a_known_run_id_for_another_message(other):
    agent = Agent(
        ScriptedDriver(["A cat."]), config=ExecutionConfig(journal=MemoryJournal(), run_id="r")
    )
    first = {"attachments": [Attachment(media_type="image/png", data=b"1")], "state": {"a": 1}}
    assert [(await agent.run("What is it?", **first)).text for _ in range(2)] == ["A cat."] * 2
    with pytest.raises(RunChangedError, match="another message"):
        await agent.run("What is it?", **first | other)


RESTART = tool(lambda: "Restarted.", name="restart", needs_approval=True)


async def test_a_password_that_is_an_ordinary_word_does_not_strand_a_pause(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    settings = ExecutionConfig(journal=MemoryJournal(), run_id="run")
    agent = Agent(ScriptedDriver(using(call("restart"))), tools=[RESTART], config=settings)
    (approval,) = (await agent.run("Please restart postgres.")).interrupts
    answers = ExecutionConfig(answers={approval.id: True})
    assert (await agent.run(None, config=answers)).text == "Done."


async def test_an_input_that_holds_a_password_is_stored_without_it(durable, run_id, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "postgres")
    say = step("say", int, "{{ deps.brief.topic | length }}", consumes=[Brief])
    settings = durable(ScriptedDriver([DOWN, lambda request: request.instructions]), run_id=run_id)
    await run(say, inputs=[Brief(topic="Restart postgres.")], config=settings)
    assert "postgres" not in repr(await settings.journal.records(run_id))
    monkeypatch.setenv("PGPASSWORD", "rotated-by-now")
    with pytest.raises(ValueError, match="Pass it again"):
        await execute(say, config=settings)
    monkeypatch.setenv("PGPASSWORD", "postgres")
    assert await execute(say, config=settings) == len("Restart postgres.")


async def test_a_composites_failed_check_names_a_way_on(durable):
    checked = flow(step("a", Score), produces=Score, checks=[lambda score: score.points > 1])
    driver = ScriptedDriver([Score(points=1), Score(points=2)])
    with pytest.raises(ExecutionError, match="reuse=True and force='flow'"):
        await execute(checked, config=durable(driver))
    assert await execute(checked, config=durable(driver, reuse=True, force="flow")) == Score(
        points=2
    )


async def test_calls_in_flight_land_when_an_item_fails():
    everyone, failed = asyncio.Barrier(37), asyncio.Event()

    async def model(request):
        await everyone.wait()
        if request.instructions == "0":
            asyncio.get_running_loop().call_later(0.01, failed.set)
            return DOWN
        await failed.wait()
        return "ok"

    each = step("each", str, "{{ deps.item }}", for_each=int)
    settings = ExecutionConfig(journal=MemoryJournal(), run_id="run", max_concurrency=37)
    result = await run(each, None, ScriptedDriver(model), inputs=[[*range(50)]], config=settings)
    assert (result.status, len(result.errors), result.usage.calls) == ("failed", 1, 36)
    driver = ScriptedDriver({str: "ok"})
    await execute(each, None, driver, config=settings)
    assert len(driver.requests) == 50 - 36


@pytest.mark.parametrize("streams", [False, True])
async def test_an_agent_that_pauses_inside_a_tool_pauses_the_run(durable, run_id, streams):
    inner = Agent(ScriptedDriver(using(call("restart"), then="Up.")), tools=[RESTART])

    async def consult() -> str:
        if streams:
            return [event async for event in inner.stream("Restart it.")][-1].result.text
        return (await inner.run("Restart it.")).text

    driver = ScriptedDriver(
        lambda r: r.conversation_history[-1].content if r.conversation_history else call("consult")
    )
    work = step("work", str, tool_scope="own")
    settings = durable(driver, run_id=run_id, tools=Tools(own=[tool(consult, idempotent=True)]))
    with pytest.raises(RunPaused) as pause:
        await execute(work, config=settings)
    answers = {pause.value.interrupts[0].id: True}
    assert await execute(work, config=settings.replace(answers=answers)) == "Up."


async def test_a_private_lock_is_made_anew(durable, run_id):
    class Guarded(Draft):
        _lock: object = PrivateAttr(default_factory=threading.Lock)

    work = Operation("f", Guarded, function=lambda: Guarded(text="a"))
    for _ in range(2):
        made = await execute(work, config=durable(None, run_id=run_id))
        assert (made.text, made._lock.locked()) == ("a", False)
