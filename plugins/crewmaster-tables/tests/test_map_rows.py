import asyncio
import itertools
from collections import Counter
from contextlib import aclosing

import pytest
from pydantic import BaseModel, Field

from crewmaster import (
    AgentConfig,
    Budget,
    BudgetExceededError,
    ConfigurationError,
    DriverError,
    ExecutionConfig,
    InvalidAnswerError,
    ModelCallError,
    Operation,
    PlanBuildError,
    RunPaused,
    RunTimeoutError,
    TokenUsage,
    ToolCall,
    TooManyFailuresError,
    tool,
)
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.execution.runtime import RuntimeResponse
from crewmaster_tables import TableJob, map_rows


class Ticket(BaseModel):
    text: str
    note: str = Field(default="", exclude=True)


class Label(BaseModel):
    team: str


clerk = AgentConfig("clerk")
label = Operation("label", Label, agent=clerk, consumes=[Ticket], task="{{ deps.ticket.text }}")


class Model:
    """Answers with the prompt. A prompt that starts with "bad" gets no valid answer."""

    def __init__(self):
        self.model, self.options = "echo", {}
        self.asked, self.at_once, self.most_at_once = [], 0, 0
        self.refuses, self.usage = set(), TokenUsage(8, 2)
        self.before_answer = lambda text: asyncio.sleep(0)

    async def execute(self, request):
        text = request.instructions
        if text in self.refuses:
            raise DriverError("The key was refused.", status=401)
        self.asked.append(text)
        self.at_once += 1
        self.most_at_once = max(self.most_at_once, self.at_once)
        try:
            await self.before_answer(text)
        finally:
            self.at_once -= 1
        answer = "?" if text.startswith("bad") else Label(team=text).model_dump_json()
        return RuntimeResponse(text=answer, token_usage=self.usage)


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def config(model):
    return ExecutionConfig(runtime=model, journal=MemoryJournal(), max_reasks=0)


def tickets(count, bad=()):
    return [Ticket(text=f"{'bad' if n in bad else 't'}{n}") for n in range(count)]


def mapped(operation, rows, config, **options):
    async def collect():
        items = map_rows(operation, rows, config=config, **options)
        return [item async for item in items]

    return asyncio.run(asyncio.wait_for(collect(), 60))


def teams(items):
    return [item.output and item.output.team for item in items]


def counted(calls, suffix=""):
    """A pipeline whose function is not reusable, and runs before the model."""

    def prepare(ticket: Ticket) -> str:
        calls.append(ticket.text)
        return ticket.text + ticket.note

    first = Operation("prepare", function=prepare)
    task = "{{ deps.prepare }}" + suffix
    second = Operation("label", Label, agent=clerk, consumes=[first], task=task)
    return Operation("both", Label, sub_operations=[first, second])


def test_items_come_in_order_though_an_early_row_ends_last(model, config):
    last = asyncio.Event()

    async def hold_one(text):
        if text == "t99":
            last.set()
        await (last.wait() if text == "t3" else asyncio.sleep(0))

    model.before_answer = hold_one
    items = mapped(label, tickets(100, bad={50}), config)
    assert teams(items) == [None if n == 50 else f"t{n}" for n in range(100)]
    assert (items[50].status, items[50].error.code) == ("failed", "output_validation")
    assert items[50].input == Ticket(text="bad50")


def test_a_second_job_pays_only_for_new_rows_and_equal_rows_are_asked_once(model, config):
    mapped(label, tickets(50, bad={30}) * 2, config)
    assert len(model.asked) == 50
    items = mapped(label, [Ticket(text="new"), *tickets(50, bad={30})], config)
    assert model.asked[50:] == ["new"]
    assert items[31].status == "failed"
    mapped(label, tickets(50, bad={30}), config.replace(retry_failed=True))
    assert model.asked[51:] == ["bad30"]


def test_rows_may_be_mappings_from_an_async_source_and_need_no_journal(model):
    async def rows():
        yield {"Text": "a"}
        yield {"id": "T-2", "note": "no text"}

    first, second = mapped(label, rows(), ExecutionConfig(runtime=model))
    assert first.output == Label(team="a")
    assert (second.error.code, second.input) == ("invalid_row", {"id": "T-2", "note": "no text"})
    assert "T-2" in second.error.message


def test_an_endless_source_is_read_only_a_little_ahead(model, config):
    numbers = itertools.count()

    async def first_hundred():
        rows = (Ticket(text=f"t{n}") for n in numbers)
        async with aclosing(map_rows(label, rows, config=config)) as items:
            taken = [await anext(items) for _ in range(100)]
        return taken, len(asyncio.all_tasks())

    taken, tasks = asyncio.run(first_hundred())
    assert (len(taken), tasks) == (100, 1)
    assert next(numbers) < 1000


@pytest.mark.parametrize("limit", [1, 3, 8])
def test_max_concurrency_holds_over_all_pages(model, config, limit):
    model.before_answer = lambda text: asyncio.sleep(0.002)
    assert len(mapped(label, tickets(130), config.replace(max_concurrency=limit))) == 130
    assert model.most_at_once <= limit


def test_max_concurrency_is_reached(model, config):
    full = asyncio.Event()

    async def wait_for_all(text):
        if model.at_once == 64:
            full.set()
        await (asyncio.sleep(0) if int(text[1:]) < 20 else full.wait())

    model.before_answer = wait_for_all
    assert len(mapped(label, tickets(200), config)) == 200


def test_a_wrong_prompt_is_found_before_any_call(model, config):
    with pytest.raises(PlanBuildError, match="Did you mean 'text'"):
        mapped(label.replace(task="{{ deps.ticket.txt }}"), tickets(3), config)
    assert model.asked == []


def test_the_operation_is_found_in_a_pipeline_over_a_list(model, config):
    each = label.replace(for_each=Ticket)
    total = Operation("total", str, agent=clerk, consumes=[list[Label]], task="Sum up.")
    pipeline = Operation("all", str, sub_operations=[each, total])
    assert teams(mapped(pipeline, tickets(2), config)) == model.asked == ["t0", "t1"]
    two = Operation("two", None, sub_operations=[each, each.replace(name="again")])
    with pytest.raises(ConfigurationError, match="label, again"):
        mapped(two, tickets(2), config)
    assert teams(mapped(two, tickets(1), config.replace(per_row="again"))) == ["t0"]


def test_a_job_whose_first_rows_all_fail_stops_and_says_why(model, config):
    rows = tickets(100, bad=range(30))
    with pytest.raises(TooManyFailuresError, match=r"first 20 rows all failed.*like this: .*JSON"):
        mapped(label, rows, config)
    assert len(model.asked) == 20
    assert teams(mapped(label, rows, config, max_failures=30))[30] == "t30"
    assert len(model.asked) == 100


@pytest.mark.parametrize(("limit", "stops"), [(5, False), (4, True), (0.025, False), (0.02, True)])
def test_max_failures_holds_over_the_whole_table(config, limit, stops):
    limited = label.replace(for_each=Ticket, on_error="collect", max_failures=limit)
    rows = tickets(200, bad=range(10, 200, 40))
    for source in (rows, iter(rows)):
        if stops:
            with pytest.raises(TooManyFailuresError, match=f"5 rows have failed.* is {limit}"):
                mapped(limited, source, config)
        else:
            assert teams(mapped(limited, source, config)).count(None) == 5


@pytest.mark.parametrize("calls", [0, 3, 45, 119])
@pytest.mark.parametrize("has_journal", [True, False])
def test_a_budget_holds_over_the_whole_table(model, config, calls, has_journal):
    config = config.replace(budget=Budget(calls=calls), **{} if has_journal else {"journal": None})
    for _ in range(1 + has_journal):
        with pytest.raises(BudgetExceededError, match=f"calls stands at {calls},"):
            mapped(label, tickets(120), config)
        assert len(model.asked) == calls
    if has_journal:
        assert len(mapped(label, tickets(120), config.replace(budget=Budget(calls=120)))) == 120
        assert len(model.asked) == 120


@pytest.mark.parametrize("budget", [Budget(tokens=500), Budget(money=0.5)])
def test_tokens_and_money_are_held_to_within_the_calls_in_flight(model, config, budget):
    prices = {"*": {"input": 1000, "output": 1000}}
    with pytest.raises(BudgetExceededError):
        mapped(label, tickets(200), config.replace(budget=budget, prices=prices, max_concurrency=4))
    assert 50 <= len(model.asked) <= 54


def test_a_budget_counts_estimates_for_a_model_that_reports_no_usage(model, config):
    model.usage = TokenUsage()
    with pytest.raises(BudgetExceededError):
        mapped(label, tickets(200), config.replace(budget=Budget(tokens=300), max_concurrency=4))
    assert 60 <= len(model.asked) <= 104, "a call is taken for 3 to 5 tokens"


def test_run_timeout_stops_the_job(model, config):
    model.before_answer = lambda text: asyncio.sleep(0 if text != "t50" else 60)
    with pytest.raises(RunTimeoutError):
        mapped(label, tickets(60), config.replace(run_timeout=0.3))


def test_a_jobs_fault_stops_it_and_going_on_repeats_no_call_and_no_function(model, config):
    pipeline, model.refuses = counted(calls := []), {"t70"}
    with pytest.raises(ModelCallError, match="key was refused"):
        mapped(pipeline, tickets(400), config)
    assert len(model.asked) < 300
    model.refuses = set()
    assert teams(mapped(pipeline, tickets(120), config)) == [f"t{n}" for n in range(120)]
    assert {*Counter(model.asked).values()} == {1}
    assert Counter(calls)["t0"] == Counter(calls)["t70"] == 1
    mapped(pipeline, tickets(20), config)
    assert Counter(calls)["t0"] == 2, "a finished job is over, and the function is not reusable"


@pytest.mark.parametrize("change", ["prompt", "model", "row", "code"])
def test_a_stopped_job_does_not_go_on_after_a_change(model, config, change):
    pipeline, rows, model.refuses = counted([]), tickets(40), {"t39"}
    with pytest.raises(ModelCallError):
        mapped(pipeline, rows, config)
    model.refuses, expected = set(), "t25!"
    model.asked.clear()
    if change == "prompt":
        pipeline = counted([], "!")
    elif change == "model":
        model.model, expected = "other", "t25"
    elif change == "row":
        rows[25].note = "!"
    else:

        def prepare(ticket: Ticket) -> str:
            return ticket.text + "!"

        first = Operation("prepare", function=prepare)
        second = pipeline.sub_operations[1].replace(consumes=[first])
        pipeline = pipeline.replace(sub_operations=[first, second])
    assert teams(mapped(pipeline, rows, config))[25] == expected
    assert expected in model.asked


def test_retry_failed_runs_no_function_again_for_the_rows_that_succeeded(model, config):
    pipeline = counted(calls := [])
    mapped(pipeline, tickets(30, bad={25}), config)
    mapped(pipeline, tickets(30, bad={25}), config.replace(retry_failed=True))
    assert (len(calls), model.asked[30:]) == (30, ["bad25"])


def test_a_cancelled_job_gives_every_row_that_had_finished(model, config):
    async def cancel_when_stuck():
        stuck = {"t5", "t30"}
        model.before_answer = lambda text: asyncio.sleep(60 if text in stuck else 0)
        job = TableJob(label, config=config)
        await job.open(tickets(50, bad={7}))
        task = asyncio.ensure_future(anext(job.results()))
        async with asyncio.timeout(30):
            while job.progress().ended < 48:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        return await job.leftovers(), job.progress()

    results, progress = asyncio.run(cancel_when_stuck())
    assert [each.row.position - 1 for each in results] == [n for n in range(50) if n not in (5, 30)]
    assert (results[0].item.output, results[6].item.status) == ({"team": "t0"}, "failed")
    assert (progress.done, progress.failed, progress.usage.calls) == (47, 1, 48)


def test_a_row_that_pauses_holds_up_no_other_and_can_be_answered(config):
    refunds, asked = [], []

    @tool(needs_approval=True)
    def refund(ticket: str) -> str:
        """Refund."""
        refunds.append(ticket)
        return "refunded"

    class Tools:
        def scopes(self):
            return ["desk"]

        async def list_tools(self, scope):
            return [refund]

        async def search_tools(self, text, scopes, k):
            return []

    class Refunder:
        async def execute(self, request):
            asked.append(text := request.instructions)
            if text in ("t3", "t45") and request.messages[-1].role != "tool":
                call = ToolCall(id="1", name="refund", arguments={"ticket": text})
                return RuntimeResponse(text="", tool_calls=[call])
            return RuntimeResponse(text=Label(team=text).model_dump_json())

    async def until_paused(answers):
        results = map_rows(desk, tickets(60), config=config.replace(answers=answers))
        items = [await anext(results) for _ in range(60)]
        with pytest.raises(RunPaused) as pause:
            await anext(results)
        return [n for n, item in enumerate(items) if item.status != "done"], pause.value.interrupts

    desk, config = label.replace(tool_scope="desk"), config.replace(runtime=Refunder())
    config = config.replace(tools=[Tools()])
    paused, (first, second) = asyncio.run(until_paused({}))
    assert (paused, len(asked)) == ([3, 45], 60)
    with pytest.raises(InvalidAnswerError, match="approval-none"):
        mapped(desk, tickets(60), config.replace(answers={"approval-none": True}))
    assert asyncio.run(until_paused({second.id: True})) == ([3], (first,))
    assert None not in teams(mapped(desk, tickets(60), config.replace(answers={first.id: False})))
    assert (refunds, len(asked)) == (["t45"], 62)
