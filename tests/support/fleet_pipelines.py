"""The pipelines that worker processes import, and the model that answers them.

The model logs each call's start and end in the fleet's folder. A prompt with "hold" in it gets its
answer only once the file ``go`` is there.
"""

import asyncio
import os
import time
from pathlib import Path

from pydantic import BaseModel

import crewmaster
from crewmaster import AgentConfig, DriverError, Operation, RuntimeStreamChunk, ToolCall, tool
from crewmaster.plugins import load_tool_registry
from crewmaster.testing import ScriptedDriver

FOLDER = Path(os.environ.get("FLEET_FOLDER", ""))
AGENT = AgentConfig("writer")
ERRORS = {
    "fail": DriverError("Overloaded.", retryable=True),
    "oversized": DriverError("Too long.", status=400, reason="prompt_too_long"),
}


def log(event, what):
    with (FOLDER / "calls.log").open("a") as file:
        file.write(f"{event}\t{what}\t{os.getpid()}\t{time.time()}\n")


async def released():
    while not await asyncio.to_thread((FOLDER / "go").exists):  # noqa: ASYNC110
        await asyncio.sleep(0.05)


class Model(ScriptedDriver):
    def __init__(self, model, api_key):
        super().__init__(self._reply)

    async def astream(self, request):
        yield RuntimeStreamChunk("text_delta", content=f"{os.getpid()} thinks. ")
        yield RuntimeStreamChunk("final", output=await self.execute(request))

    async def _reply(self, request):
        prompt, has_results = request.instructions, bool(request.conversation_history)
        log("start", request.path)
        if request.tools and not has_results:
            reply = ToolCall("", request.tools[0].name, {})
        else:
            reply = next((error for word, error in ERRORS.items() if word in prompt), prompt)
            try:
                await (released() if "hold" in prompt else asyncio.sleep("slow" in prompt))
            except asyncio.CancelledError:
                log("cancelled", request.path)
                raise
        log("end", request.path)
        return reply


@crewmaster.hookimpl
def crewmaster_drivers():
    return {"fleet": Model}


def pay() -> str:
    log("end", "pay")
    return "paid"


TOOLS = load_tool_registry("local")
TOOLS.register("till", tool(pay))
TOOLS.register("safe", tool(pay, needs_approval=True))


def ask(name, task, **options):
    return Operation(name, str, agent=AGENT, task=task, **options)


def flow(*children, produces=None):
    return Operation("flow", produces, sub_operations=children)


class Book(BaseModel):
    text: str


def write_book() -> Book:
    return Book(text="".join(f"{n:09}ñ" for n in range(500_000)))


def measure(book: Book, n: int) -> int:
    return len(book.text.encode()) + n


def where() -> int:
    return os.getpid()


def crash() -> int:
    log("start", "crash")
    os._exit(1)


_first = ask("first", "one")
_held = ask("held", "hold {{ deps.first }}", consumes=[_first], tool_scope="till")
relay = flow(_first, _held, ask("last", "end {{ deps.held }}", consumes=[_held]), produces=str)
changed = flow(_first, ask("other", "two"))
approval = ask("work", "paid up", tool_scope="safe")
failing = ask("work", "fail")
many = ask("item", "{{ deps.item }}", for_each=str)
large = flow(
    Operation("book", function=write_book), Operation("size", function=measure, for_each=int)
)
placed = flow(Operation("here", function=where), Operation("there", function=where, queue="gpu"))
deadly = Operation("crash", function=crash)
