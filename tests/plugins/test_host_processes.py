"""Hosts in several real processes that share one database."""

import asyncio
import json
import sys

import pytest

from crewmaster.plugins import load_journal

WORKER = '''
import asyncio, json, sys
from crewmaster import Agent, CrewMasterError, ToolCall, tool
from crewmaster.platform import AgentHost
from crewmaster.testing import ScriptedDriver

AT = {"scope": "acme", "session_id": "s1"}

@tool(needs_approval=True)
def refund() -> str:
    """Pay."""
    with open("refunds", "a") as file:
        file.write("paid\\n")
    return "Paid."

async def reply(request):
    said = request.messages[-1].content
    if said == "stall":
        print('"stalled"', flush=True)
        await asyncio.Event().wait()
    return ToolCall("1", "refund") if said == "refund" else "Yes."

async def obey(host, order):
    if isinstance(order, str):
        return await host.run(order, **AT)
    return await host.agents["agent"].continue_recovered(await host.recover(order, **AT))

async def main():
    async with AgentHost(Agent(ScriptedDriver(reply), tools=[refund]), sys.argv[1]) as host:
        print('"ready"', flush=True)
        for line in sys.stdin:
            try:
                print((await obey(host, json.loads(line))).model_dump_json(), flush=True)
            except CrewMasterError as error:
                print(json.dumps(error.code), flush=True)

asyncio.run(main())
'''


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/runs.db"
        return
    from fleet import postgres

    with postgres() as url:
        yield url


@pytest.fixture
async def workers(url, tmp_path):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "cwd": tmp_path}
    command = sys.executable, "-c", WORKER, url
    both = [await asyncio.create_subprocess_exec(*command, **pipes) for _ in range(2)]
    try:
        assert [json.loads(await each.stdout.readline()) for each in both] == ["ready"] * 2
        yield both
    finally:
        for each in both:
            if each.returncode is None:
                each.kill()
            await each.communicate()


async def order(worker, *orders):
    worker.stdin.write("".join(f"{json.dumps(each)}\n" for each in orders).encode())
    return [json.loads(await worker.stdout.readline()) for _ in orders]


async def test_processes_take_turns_answer_once_and_outlive_each_other(workers, url, tmp_path):
    first, second = workers
    ours, theirs = await asyncio.gather(order(first, *"abcdef"), order(second, *"uvwxyz"))
    assert sorted(len(each["messages"]) for each in ours + theirs) == list(range(2, 26, 2))

    (paused,) = await order(first, "refund")
    answer = {paused["interrupts"][0]["id"]: True}
    outcomes = await asyncio.gather(order(first, answer), order(second, answer))
    assert outcomes.count(["continuation"]) == 1
    assert (tmp_path / "refunds").read_text() == "paid\n"

    assert await order(first, "stall") == ["stalled"]
    waiting = asyncio.create_task(order(second, "next"))
    first.kill()
    await first.wait()
    (result,) = await waiting
    assert [each["content"] for each in result["messages"][-4:]] == [
        "Paid.",
        "Yes.",
        "next",
        "Yes.",
    ]

    journal = load_journal(url)
    assert {run.name for run in await journal.runs()} == {"agent"}
    await journal.aclose()
