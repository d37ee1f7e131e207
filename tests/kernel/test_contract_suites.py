"""Sound plugins pass the suites, and each broken one fails the test that is meant for it."""

import asyncio
import random
from dataclasses import replace

import pytest
from stage import Blocks, Brief, Tools

from crewmaster import (
    CollaborationResult,
    DriverError,
    PromptBlock,
    RuntimeResponse,
    RuntimeStreamChunk,
    TokenUsage,
    ToolCall,
    ToolSchema,
    TurnError,
    testing,
)
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.testing import ScriptedDriver, sample_reply

FILES = testing.BlockStoreContract.FILES
SCOPES = {"a": [ToolSchema("rain", "the weather")], "b": [ToolSchema("drop", "erase it")]}


class Topic:
    @classmethod
    def from_domain(cls, data: Brief):
        projector = cls()
        projector.data = data
        return projector

    def to_context(self):
        return {"topic": self.data.topic}


class Vote:
    def __init__(self, participants, max_rounds):
        self.participants = participants

    async def run(self, context):
        asks = (context.ask(each, "Answer.", context.produces) for each in self.participants)
        return CollaborationResult((await asyncio.gather(*asks))[0], "voted", rounds=1)


class TestScriptedDriver(testing.DriverContract):
    @pytest.fixture
    def driver(self):
        return ScriptedDriver(sample_reply)

    @pytest.fixture
    def failing_driver(self):
        return failing(ScriptedDriver)

    @pytest.fixture
    def tool_calling_driver(self):
        return ScriptedDriver([ToolCall("1", "look")])


def failing(kind):
    driver = kind(lambda request: DriverError("Overloaded.", retryable=True))
    return driver, lambda: len(driver.requests)


class PassesOn:
    async def model_call(self, call, call_next):
        return await call_next(call)


class TestPassesOn(testing.MiddlewareContract):
    @pytest.fixture
    def middleware(self):
        return PassesOn()


class TestMemoryJournal(testing.JournalContract):
    @pytest.fixture
    def journal(self):
        return MemoryJournal()


class TestBlocks(testing.BlockStoreContract):
    @pytest.fixture
    def block_store(self):
        return Blocks(self.FILES)


class TestTopic(testing.ProjectorContract):
    @pytest.fixture
    def projection(self):
        return Topic, Brief(topic="tea")


class TestTools(testing.ToolRegistryContract):
    @pytest.fixture
    def tool_registry(self):
        return Tools(**SCOPES)


class TestVote(testing.ProtocolContract):
    @pytest.fixture
    def protocol(self):
        return Vote


class RunsTools(ScriptedDriver):
    async def execute(self, request):
        for tool in request.tools:
            tool.handler()
        return RuntimeResponse(text="ok", token_usage=TokenUsage(0, 0))

    async def astream(self, request):
        yield RuntimeStreamChunk("text_delta", content="no final follows")


class Retries(ScriptedDriver):
    async def execute(self, request):
        try:
            return await super().execute(request)
        except DriverError:
            return await super().execute(request)


class NeverRaises(ScriptedDriver):
    async def execute(self, request):
        try:
            return await super().execute(request)
        except DriverError:
            return RuntimeResponse(text="Sorry.")


class RunsCalledTools(ScriptedDriver):
    async def execute(self, request):
        if (await super().execute(request)).tool_calls:
            request.tools[0].handler()
        return RuntimeResponse(text="It is white.")


class Careless:
    last = None

    async def model_call(self, call, call_next):
        call.request.runtime_hints["seed"] = 1
        try:
            self.last = self.last or await call_next(call)
        except TurnError:
            return RuntimeResponse(text="Sorry.")
        return self.last


class RunsToolsTwice:
    async def tool_call(self, call, call_next):
        await call_next(call)
        return await call_next(call)


class RawBlocks(Blocks):
    def resolve(self, uri):
        text = self.files.get(uri.removeprefix("blocks://"), b"")
        return PromptBlock(uri, text.decode())


class Spoiler(Topic):
    def to_context(self):
        self.data.topic += "!"
        return {"luck": random.random()}


class LeakyTools(Tools):
    async def search_tools(self, text, scopes, k):
        return [tool for tools in SCOPES.values() for tool in tools]


class Race(Vote):
    async def run(self, context):
        answers = []

        async def ask(agent):
            answers.append(await context.ask(agent, "Answer.", context.produces))

        await asyncio.gather(*map(ask, self.participants))
        return CollaborationResult(answers[0], "max_rounds", agreed=True)


class Bluff(Vote):
    async def run(self, context):
        try:
            return await super().run(context)
        except TurnError:
            return CollaborationResult(context.produces(text="made up"), "voted")


class CarelessJournal(MemoryJournal):
    def _refuse_claimed(self, run_id):
        pass

    async def records(self, run_id, prefix=""):
        return [replace(each, ended=None) for each in await super().records(run_id)]

    async def write(self, scope, name, value, version):
        return True


class SparesClaimedRuns(MemoryJournal):
    async def erase(self, scope):
        if not self._claimed:
            await super().erase(scope)


class KeepsRunDocuments(MemoryJournal):
    async def erase(self, scope):
        kept = {name: each for name, each in self._documents.items() if name != scope}
        await super().erase(scope)
        self._documents = kept


BROKEN = {
    (testing.DriverContract, lambda: failing(Retries)): ["an_outage"],
    (testing.DriverContract, lambda: failing(NeverRaises)): ["an_outage"],
    (testing.DriverContract, lambda: RunsCalledTools([ToolCall("1", "look")])): ["is_reported"],
    (testing.MiddlewareContract, Careless): [
        "own_replies",
        "given_alone",
        "a_failure",
        "one_scope",
    ],
    (testing.MiddlewareContract, RunsToolsTwice): ["runs_once"],
    (testing.DriverContract, lambda: RunsTools([])): ["runs_no_tool", "usage_is", "a_stream_if"],
    (testing.BlockStoreContract, lambda: RawBlocks(FILES)): [
        "frontmatter",
        "on_windows",
        "compose",
    ],
    (testing.ProjectorContract, lambda: (Spoiler, Brief(topic="t"))): ["same_data", "data_alone"],
    (testing.ToolRegistryContract, lambda: LeakyTools(**SCOPES)): ["keeps_to", "unrelated"],
    (testing.ProtocolContract, lambda: Race): ["finishes_first", "nobody_agrees"],
    (testing.ProtocolContract, lambda: Bluff): ["no_agent_can"],
    (testing.JournalContract, CarelessJournal): ["whole_and", "prefix", "one_holder", "one_wins"],
    (testing.JournalContract, SparesClaimedRuns): ["claimed_run"],
    (testing.JournalContract, KeepsRunDocuments): ["erasing_a_scope"],
}


@pytest.mark.parametrize(
    ("suite", "make", "words"), [(*key, words) for key, each in BROKEN.items() for words in each]
)
def test_a_broken_plugin_fails(suite, make, words):
    (name,) = [name for name in vars(suite) if words in name]
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        getattr(suite(), name)(make())
