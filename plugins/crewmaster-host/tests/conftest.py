import asyncio
import time

import pytest

from crewmaster import Agent, ToolCall, tool
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.platform import AgentHost
from crewmaster.testing import ScriptedDriver


class Desk:
    """An agent that echoes, refunds when told to, and stalls or fails when the test says so."""

    def __init__(self):
        self.refunds, self.failures = [], []
        self.stalled, self.released = asyncio.Event(), asyncio.Event()

        @tool(needs_approval=True)
        async def refund(amount: int) -> str:
            """Pay a customer back."""
            self.refunds.append(amount)
            return "Paid."

        @tool
        async def gift(amount: int) -> str:
            """Give a customer money."""
            self.refunds.append(amount)
            return "Given."

        self.model = ScriptedDriver(self.reply)
        self.agent = Agent(self.model, "Serve.", tools=[refund, gift], name="desk")

    async def reply(self, request):
        last = request.messages[-1]
        verb, *amounts = last.content.split()
        if last.role == "user" and verb in ("refund", "gift"):
            return [ToolCall(each, verb, {"amount": int(each)}) for each in amounts]
        if self.failures:
            return self.failures.pop()
        if verb == "stall":
            self.stalled.set()
            await self.released.wait()
        return f"re: {last.content}" if request.output_schema in (str, None) else 7


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def journal():
    return MemoryJournal()


@pytest.fixture
async def start(desk, journal):
    """Hosts share nothing but the journal, as those of several processes do."""
    hosts = []

    async def make(agents=desk.agent, **limits):
        hosts.append(AgentHost(agents, journal, **limits))
        await hosts[-1].start()
        return hosts[-1]

    yield make
    for host in hosts:
        await host.aclose(grace=0)


@pytest.fixture
async def host(start):
    return await start()


@pytest.fixture
def skip_ahead(monkeypatch):
    def skip(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)

    return skip
