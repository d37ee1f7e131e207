"""Slips of models, tool authors and template authors, and what must not leak or hang."""

import logging
import sys
import typing
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel
from stage import Blocks, Brief, Draft, Tools, call, flow, step, tool_results, using

from crewmaster import (
    Agent,
    Attachment,
    ConfigurationError,
    ContractViolationError,
    ExecutionConfig,
    Item,
    LimitExceededError,
    Operation,
    PlanBuildError,
    PromptEngine,
    execute,
    hookimpl,
    resolve_plan,
    run,
    tool,
)
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.plugins import read_yaml, register
from crewmaster.testing import ScriptedDriver


class Person(BaseModel):
    title: str = ""
    names: list[Annotated[str, BeforeValidator(lambda text: text.strip())]] = []


@pytest.mark.parametrize(
    "slip", ['{"result": {"names": ["tea"]}}', Person.model_json_schema(), '{"names": [null]}']
)
async def test_an_answer_beside_the_point_is_asked_again(slip):
    driver = ScriptedDriver([slip, '{"names": ["tea"]}'])
    assert await execute(step("a", Person), None, driver) == Person(names=["tea"])


async def test_a_decimal_keeps_every_digit():
    class Bill(BaseModel):
        sums: dict[str, list[Decimal | None]]
        other: typing.Any

    driver = ScriptedDriver(['{"sums": {"a": [1.123456789012345678, 1.10]}, "other": 1.5}', "2.50"])
    bill = await execute(step("a", Bill), None, driver)
    assert ([*map(str, bill.sums["a"])], bill.other) == (["1.123456789012345678", "1.10"], 1.5)
    assert str(await execute(step("a", Decimal), None, driver)) == "2.50"


async def used(function, /, **arguments):
    """What the model is told of one call."""
    driver = ScriptedDriver(using(call("f", **arguments)))
    await Agent(driver, tools=[tool(function, name="f")]).run("Go.")
    return driver.requests[-1].conversation_history[-1]


class Array:
    def tolist(self):
        return [*range(2000)]

    def __repr__(self):
        return "[0 1 ... 1999]"


async def count_up():
    yield 1
    yield 2


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (count_up, "[1,2]"),
        (lambda: (n for n in "ab"), '["a","b"]'),
        (lambda: {"n": Array()}, '{"n":' + str([*range(2000)]).replace(" ", "") + "}"),
        (
            lambda: {"o": object()},
            "Error: TypeError: it returned a object, which has no text or JSON form",
        ),
    ],
    ids=["async generator", "generator", "array", "object"],
)
async def test_a_tools_result_is_whole_or_an_error(function, text):
    assert (await used(function)).content == text


async def test_a_tool_can_return_a_picture():
    picture = Attachment(media_type="image/png", data=b"\x89PNG", name="plot.png")
    told = await used(lambda: {"plot": picture})
    assert (told.content, told.attachments) == ('{"plot":"<attachment: plot.png>"}', (picture,))


class Address(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    post_code: str


def ship(
    origin: Annotated[str, Field(alias="from")], to: Address, boxes: Annotated[int, "How many."] = 1
) -> str:
    return f"{origin}>{to.post_code}"


@pytest.mark.parametrize("to", [{"postCode": "1"}, {"post_code": "1"}, '{"postCode": "1"}'])
async def test_aliases_and_encoded_objects_are_accepted(to):
    assert (await used(ship, **{"from": "a", "to": to})).content == "a>1"
    assert tool(ship).input_schema["properties"]["boxes"]["description"] == "How many."


def test_a_method_is_refused_with_the_cure():
    with pytest.raises(ConfigurationError, match=r"tool\(instance.look\)"):

        class Desk:
            @tool
            def look(self, word: str) -> str: ...


def test_a_typed_dict_works_or_names_the_cure():
    class Place(typing.TypedDict):
        city: str

    def go(place: Place) -> str: ...

    if sys.version_info >= (3, 12):
        assert "place" in tool(go).input_schema["properties"]
    else:
        with pytest.raises(ConfigurationError, match="typing_extensions"):
            tool(go)


async def test_an_agent_has_its_configurations_tools():
    driver = ScriptedDriver(using(call("look")))
    settings = ExecutionConfig(tools=Tools(desk=[tool(lambda: "seen", name="look")]))
    await Agent(driver, config=settings).run("Go.")
    assert tool_results(driver.requests[-1]) == ["seen"]


async def test_a_forced_tool_choice_binds_the_first_round():
    driver, hints = ScriptedDriver(using(call("f"))), {"tool_choice": "required", "seed": 1}
    await Agent(driver, tools=[tool(lambda: 1, name="f")], runtime_hints=hints).run("Go.")
    assert [each.runtime_hints for each in driver.requests] == [hints, {"seed": 1}]


async def test_a_limit_that_matches_no_model_is_named(caplog):
    settings = ExecutionConfig(rate_limits={"scriptd": {"concurrency": 1}})
    with caplog.at_level(logging.WARNING):
        await execute(step("a", str), None, ScriptedDriver(["ok"]), config=settings)
    assert "'scriptd' matches no model of this plan. Did you mean 'scripted'?" in caplog.text


async def test_a_class_that_was_defined_again_is_named():
    def define():
        class Note(BaseModel):
            text: str

        return Note

    old, new = define(), define()
    with pytest.raises(PlanBuildError, match="defined the class again"):
        await execute(step("a", consumes=[old]), None, ScriptedDriver([]), inputs=[new(text="")])


def test_a_wrapper_hook_is_named():
    class Plugin:
        @hookimpl(wrapper=True)
        def crewmaster_drivers(self):
            return (yield)

    with pytest.raises(ContractViolationError, match="is a wrapper"):
        register(Plugin())


@pytest.mark.parametrize(
    ("given", "sums"),
    [({list[list[int]]: [[1, 2], [3]]}, ["[1,2]", "[3]"]), ([[1, 2]], ["1", "2"])],
)
async def test_for_each_over_lists(given, sums):
    each = step("each", str, "{{ deps.item | tojson }}", for_each=list[int])
    echo = ScriptedDriver(lambda request: request.instructions)
    assert await execute(each, None, echo, inputs=given) == sums


def test_items_are_checked_with_the_plan():
    each = step("each", for_each=Brief, on_error="collect")

    def consumer(task, kind=Brief):
        return flow(each, step("sum", str, task, consumes=[list[Item[kind, Draft]]]))

    resolve_plan(consumer("{% for i in deps.each %}{{ i.input.topic }}{{ i.error }}{% endfor %}"))
    with pytest.raises(PlanBuildError, match="Did you mean 'topic'"):
        resolve_plan(consumer("{% for i in deps.each %}{{ i.input.topc }}{% endfor %}"))
    with pytest.raises(PlanBuildError, match="for_each=str and produces Draft"):
        resolve_plan(consumer("Sum.", str))
    for wrong in ({"on_error": "collect"}, {"for_each": str, "max_failures": 1}):
        with pytest.raises(ConfigurationError, match=r"add for_each|needs on_error"):
            step("each", **wrong)


def test_a_declared_inner_plan_is_checked_with_the_outer():
    inner = step("inner", str, "{{ deps.brief.topc }}", consumes=[Brief])
    with pytest.raises(PlanBuildError, match=r"Did you mean 'topic'\? \[outer/inner\]"):
        resolve_plan(Operation("outer", str, function=lambda: "", runs=[inner]))


async def test_a_header_or_a_password_never_reaches_the_journal(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "open-sesame")
    hints = {"extra_headers": {"x-auth-token": "tok-123456789", "x-pin": "77"}}
    settings = ExecutionConfig(journal=MemoryJournal(), run_id="run", runtime_hints=hints)
    driver = ScriptedDriver([RuntimeError("open-sesame, tok-123456789")])
    await run(step("a", str), None, driver, config=settings)
    stored = repr([each.data for each in await settings.journal.records("run")])
    assert [each for each in ("open-sesame", "tok-123456789", "'77'") if each in stored] == []


DOUBLING = "{% set s = namespace(t=START) %}{% for a in 'x' * 99 %}{% set s.t = s.t OP s.t %}"
DOUBLING += "{% endfor %}"


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(cfg.n) %}{% for b in range(cfg.n) %}{% endfor %}{% endfor %}",
        DOUBLING.replace("START", "'ab'").replace("OP", "~"),
        DOUBLING.replace("START", "[1]").replace("OP", "+"),
        "{% set s = [1] %}{% for a in range(99) %}{% do s.extend(s) %}{% endfor %}",
        DOUBLING.replace("START", "3").replace("OP", "*"),
        "{% set t %}{% for a in range(cfg.n) %}{{ 'x' * cfg.n }}{% endfor %}{% endset %}",
        "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}"
        "{{ m(60) }}",
        "{{ [[1] * 9999] * 9999 }}",
        "{{ range(3) | slice(10**7) | list | length }}",
        "{{ 'a'.ljust(10**10) }}",
        "{{ 'a' | center(10**10) }}",
        "{{ '%9999999999d' % 1 }}",
        "{{ '{:>9999999999}'.format(1) }}",
        "{{ ('a' * cfg.n).replace('a', 'b' * cfg.n) }}",
    ],
)
def test_a_rendering_has_one_budget(template, monkeypatch):
    monkeypatch.setattr("crewmaster._templates.allowance.MAX_TEMPLATE_STEPS", 500_000)
    with pytest.raises(LimitExceededError):
        PromptEngine(Blocks({"t.j2": template})).compose(["t"], {"cfg": {"n": 99_999}})


def test_yaml_aliases_cannot_repeat_a_long_text_without_bound():
    text = f"a: &a {'x' * 50_000}\nb: [{', '.join(['*a'] * 10_000)}]"
    with pytest.raises(ConfigurationError, match="16 MiB of text"):
        read_yaml(text, "in.yaml")


@pytest.mark.parametrize(("name", "kind"), [("a.md", "text/markdown"), ("a.WEBP", "image/webp")])
def test_media_types_need_no_table_of_the_systems(tmp_path, monkeypatch, name, kind):
    monkeypatch.setattr("mimetypes.guess_type", lambda name: (None, None))
    (tmp_path / name).write_bytes(b"x")
    assert Attachment.from_path(tmp_path / name).media_type == kind


async def test_running_an_operation_again_sees_every_change():
    blocks, cfg = Blocks({"t.j2": "{{ cfg.a }}"}), {"a": [1]}
    say = step("say", str, "!", task_blocks="blocks://t")
    driver = ScriptedDriver(lambda request: f"{request.instructions[:-3]} {request.runtime_hints}")
    settings = ExecutionConfig(runtime=driver, blocks=blocks, cfg=cfg)
    assert [await execute(say, config=settings) for _ in "ab"] == ["[\n  1\n] {}"] * 2
    blocks.files["t.j2"] = "{{ cfg.a[-1] }}"
    assert await execute(say, config=settings) == "1 {}"
    settings.cfg["a"].append(2)
    assert await execute(say, config=settings) == "2 {}"
    say.runtime_hints["seed"] = 3
    assert await execute(say, config=settings) == "2 {'seed': 3}"
    assert await execute(say, None, ScriptedDriver(["other"]), config=settings) == "other"


async def test_a_validation_error_inside_a_tool_does_not_quote_its_input():
    told = await used(lambda: Address(postCode=["someone@example.com"]))
    assert told.content == "Error: ValidationError: postCode: Input should be a valid string"
