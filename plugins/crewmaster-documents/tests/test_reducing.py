import re

import pytest
from pydantic import BaseModel

from crewmaster import (
    AgentConfig,
    ConfigurationError,
    ExecutionConfig,
    Operation,
    PlanBuildError,
    resolve_plan,
    run,
)
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.testing import ScriptedDriver
from crewmaster_documents import tree_reduce


class Note(BaseModel):
    text: str


TASK = "Merge: {% for note in deps.note_list %}<{{ note.text }}>{% endfor %}"
merge = Operation("merge", Note, agent=AgentConfig("editor"), consumes=[list[Note]], task=TASK)


def texts_in(request):
    return re.findall(r"<([^<>]*)>", request.instructions)


def joined(request):
    return Note(text=f"({' '.join(texts_in(request))})")


async def reduced(texts, model, settings=None, **options):
    config = ExecutionConfig(runtime=model, **(settings or {}))
    notes = {list[Note]: [Note(text=text) for text in texts]}
    return await run(tree_reduce("all", merge, **options), inputs=notes, config=config)


@pytest.mark.parametrize(
    ("texts", "tree", "calls"),
    [("a", "a", 0), ("abc", "(a b c)", 1), ("abcdefg", "((a b c) (d e f) g)", 3)],
)
async def test_items_are_combined_in_order_as_a_tree(texts, tree, calls):
    result = await reduced(texts, ScriptedDriver(joined), fan_in=3)
    assert (result.output.text, result.usage.calls) == (tree, calls)


async def test_many_items_all_count():
    model = ScriptedDriver(lambda request: Note(text=str(sum(map(int, texts_in(request))))))
    result = await reduced(map(str, range(1000)), model, fan_in=10)
    assert (result.output.text, result.usage.calls) == ("499500", 111)


async def test_no_items_give_the_empty_value_or_an_error():
    assert (await reduced([], ScriptedDriver([]), empty=Note(text="-"))).output == Note(text="-")
    assert "no Note to reduce" in str((await reduced([], ScriptedDriver([]))).errors)


async def test_a_group_stays_within_its_tokens():
    model = ScriptedDriver(lambda _: Note(text="-"))
    options = {"max_tokens": 10, "count_tokens": lambda text: text.count("q")}
    await reduced(["qqqq"] * 5, model, **options)
    assert [len(texts_in(request)) for request in model.requests] == [2, 2, 3]
    result = await reduced(["word " * 30] * 2, model, max_tokens=50)
    assert "No two of the 2 items fit" in str(result.errors)


async def test_reuse_pays_only_for_the_branch_that_changed():
    model, settings = ScriptedDriver(joined), {"journal": MemoryJournal(), "reuse": True}
    await reduced("abcdefgh", model, settings, fan_in=2)
    result = await reduced("abcdefgX", model, settings, fan_in=2)
    assert (result.output.text, len(model.requests)) == ("(((a b) (c d)) ((e f) (g X)))", 7 + 3)


async def test_a_resume_pays_only_for_the_calls_that_are_left():
    def fails_at_the_top(request):
        if "(" in request.instructions:
            raise RuntimeError("away")
        return joined(request)

    settings = {"journal": MemoryJournal(), "run_id": "r"}
    first = await reduced("abcd", ScriptedDriver(fails_at_the_top), settings, fan_in=2)
    result = await reduced("abcd", model := ScriptedDriver(joined), settings, fan_in=2)
    assert (first.status, result.output.text, len(model.requests)) == ("failed", "((a b) (c d))", 1)


def test_the_prompt_is_checked_with_the_plan():
    misspelt = merge.replace(task=TASK.replace("note.text", "note.txet"))
    with pytest.raises(PlanBuildError, match=r"txet.*Did you mean 'text'"):
        resolve_plan(tree_reduce("all", misspelt))


@pytest.mark.parametrize(
    ("combine", "fan_in", "cause"),
    [(merge.replace(consumes=[Note]), 2, r"must consume list\[Note\]"), (merge, 1, "fan_in")],
)
def test_a_reduce_that_could_not_work_is_refused(combine, fan_in, cause):
    with pytest.raises(ConfigurationError, match=cause):
        tree_reduce("all", combine, fan_in=fan_in)
