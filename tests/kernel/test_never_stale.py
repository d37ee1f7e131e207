"""Whatever is edited, fails, resumes or is reused, a result is that of a fresh run with no journal.

The only other outcomes allowed are a refusal to resume, and a warning in the result that the run
has kept what it began with.
"""

import asyncio
import warnings
import zlib
from datetime import datetime
from types import ModuleType
from zoneinfo import ZoneInfo

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)
from stage import Tools, call, flow, step, tool_results

from crewmaster import DriverError, ExecutionConfig, Operation, RunChangedError, run, tool
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.runner.effects import function_step
from crewmaster.runner.state import fingerprints, stored_values
from crewmaster.testing import ScriptedDriver

PROJECT = """
import functools
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo
from pydantic import BaseModel, BeforeValidator
from crewmaster import execute
from stage import step

RATE = {rate}

class Text(BaseModel):
    text: Annotated[str, BeforeValidator(lambda text: text + "{suffix}")]

def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

def helper(text):
    return text * {times}

@traced
def scale(given: Text, at: datetime) -> Text:
    return Text(text=helper(f"{{given.text[-9:]}} {{RATE}} {{at.tzinfo}}"))

def clock(zone: str) -> datetime:
    return datetime(2026, 1, 1, tzinfo=ZoneInfo(zone))

def look(word: str) -> str:
    return f"{{word}} {found}"

async def nested(given: Text) -> Text:
    inner = step("inner", Text, "{inner} {{{{ deps.text.text }}}}", consumes=[Text])
    return await execute(inner, inputs=[given])

def number(n: int) -> bytes:
    return f"{{n * RATE}}".encode() + b"\\xff"

def gather(parts: list[bytes], given: Text) -> Text:
    return Text(text=str(parts) + given.text)
"""
KNOBS = ["rate", "suffix", "times", "found", "inner", "task"]
KINDS = ["turn", "function", "tool", "inner plan", "list"]


class Model(ScriptedDriver):
    """Answers with a checksum of all that it was sent, until it is told to go down."""

    def __init__(self, calls_left=1000):
        super().__init__(self._reply)
        self._calls_left = calls_left

    def _reply(self, request):
        self._calls_left -= 1
        if self._calls_left < 0:
            return DriverError("Down.")
        if request.tools and not tool_results(request):
            return call("look", word=request.instructions[-6:])
        return {"text": f"{zlib.crc32(str([m.content for m in request.messages]).encode()):x}"}


class Project(RuleBasedStateMachine):
    @initialize(
        stages=st.lists(st.tuples(st.sampled_from(KINDS), st.booleans()), min_size=1, max_size=3)
    )
    def begin(self, stages):
        self.stages, self.knobs = stages, dict.fromkeys(KNOBS, 1)
        self.zone, self.numbers = "Europe/Madrid", [1, 2]
        self.journal, self.runs = MemoryJournal(), 0
        self.start(reuse=False, calls=1 + len(stages) // 2)

    @rule(knob=st.sampled_from(KNOBS), value=st.integers(1, 2))
    def edit(self, knob, value):
        self.knobs[knob] = value

    @rule(
        zone=st.sampled_from(["Europe/Madrid", "Europe/Paris"]),
        numbers=st.lists(st.integers(1, 2), max_size=3),
    )
    def give(self, zone, numbers):
        self.zone, self.numbers = zone, numbers

    @rule(reuse=st.booleans(), calls=st.sampled_from([0, 1, 2, 1000, 1000]))
    def start(self, reuse, calls):
        self.runs += 1
        self._compare(reuse, calls)

    @rule(reuse=st.booleans(), calls=st.sampled_from([1, 1000, 1000]))
    def resume(self, reuse, calls):
        self._compare(reuse, calls, is_resume=True)

    @rule(knob=st.sampled_from(KNOBS), calls=st.integers(1, 3))
    def fail_then_mend_resume_and_rebuild(self, knob, calls):
        self.start(reuse=False, calls=calls)
        self.knobs[knob] += 1
        self._compare(False, 1000, is_resume=True)
        self.start(reuse=True, calls=1000)

    def _compare(self, reuse, calls, is_resume=False):
        fresh = self._run(Model())
        assert fresh.status == "completed", fresh.errors
        try:
            result = self._run(
                Model(calls), journal=self.journal, run_id=f"{self.runs}", reuse=reuse
            )
        except RunChangedError:
            assert is_resume
            return
        assert is_resume or not result.warnings
        if result.status == "failed":
            assert "Down." in str(result.errors[0])
        elif not result.warnings:
            assert repr(result.output) == repr(fresh.output), "The result differs."

    def _run(self, model, **options):
        """Imports the project anew, as the user's next process would."""
        code = ModuleType("project")
        exec(PROJECT.format(**self.knobs), vars(code))
        tools = Tools(own=[tool(code.look, idempotent=True)])
        config = ExecutionConfig(runtime=model, tools=tools, **options)
        inputs = {str: self.zone, list[int]: self.numbers}
        with warnings.catch_warnings(action="ignore"):
            return asyncio.run(run(self._pipeline(code), inputs=inputs, config=config))

    def _pipeline(self, code):
        def asking(name, **options):
            task = f"{self.knobs['task']} {{{{ deps.text.text }}}}"
            return step(name, code.Text, task, consumes=[code.Text], **options)

        parts = [Operation("clock", function=code.clock), step("first", code.Text, "Begin.")]
        for index, (kind, reusable) in enumerate(self.stages):
            name = f"stage{index}"
            if kind == "list":
                each = Operation("each", function=code.number, for_each=int, reusable=reusable)
                both = each, Operation("gather", function=code.gather, reusable=reusable)
                parts.append(flow(*both, name=name, produces=code.Text))
            elif kind in ("function", "inner plan"):
                function = code.scale if kind == "function" else code.nested
                parts.append(Operation(name, function=function, reusable=reusable))
            else:
                parts.append(asking(name, tool_scope="own" if kind == "tool" else None))
        return flow(*parts, asking("last"))


def explore(**options):
    run_state_machine_as_test(Project, settings=settings(stateful_step_count=8, **options))


def test_no_result_is_stale_or_altered():
    explore(max_examples=30)


def blind_to_what_functions_name(monkeypatch):
    monkeypatch.setattr(fingerprints, "named_values", lambda *args, **options: ())


def filing_replays_under_the_new_key(monkeypatch):
    file = function_step._file

    def careless(context, path, reuse, call):
        file(context, path, reuse, {**call, "parts": {"key": reuse.digest}})

    monkeypatch.setattr(function_step, "_file", careless)


def storing_a_zone_as_an_offset(monkeypatch):
    freeze = stored_values.freeze

    def lossy(value, **options):
        is_zoned = isinstance(value, datetime) and isinstance(value.tzinfo, ZoneInfo)
        return freeze(datetime.fromisoformat(value.isoformat()) if is_zoned else value, **options)

    monkeypatch.setattr(stored_values, "freeze", lossy)


@pytest.mark.parametrize(
    "fault",
    [blind_to_what_functions_name, filing_replays_under_the_new_key, storing_a_zone_as_an_offset],
)
def test_it_catches_a_fault_that_is_put_back(fault, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match="The result differs"):
        explore(max_examples=400, phases=[Phase.generate], report_multiple_bugs=False)
