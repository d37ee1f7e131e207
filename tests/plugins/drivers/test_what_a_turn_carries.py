"""Pictures, reasoning, citations and limits, from a tool or a provider through a whole turn."""

import json
import sys
import time
from pathlib import Path

import pytest
from aiohttp import web
from scripted_provider import Provider, chat
from stand_ins import CONTEXT

from crewmaster import (
    Agent,
    AgentConfig,
    Attachment,
    ExecutionConfig,
    Operation,
    execute,
    execute_stream,
    run,
    tool,
)
from crewmaster.errors import ModelCallError, PromptTooLongError
from crewmaster.execution.middleware import ToolResult
from crewmaster.plugins import load_journal
from crewmaster_tools_local import ToolRegistry
from crewmaster_tools_mcp import McpRegistry

APIS = [("openai", None), ("vllm", None), ("claude", None), ("vllm", "pydantic-ai")]
each_api = pytest.mark.parametrize(("name", "through"), APIS)
PICTURE = Attachment(media_type="image/png", data=b"picture")
TASK = Operation("task", str, agent=AgentConfig("a"), task="Look.")
WITH_TOOLS = TASK.replace(tool_scope="camera")


def camera(returned, looks):
    def look():
        """Take a picture."""
        looks.append(1)
        return returned

    registry = ToolRegistry()
    registry.register("camera", tool(look))
    return registry


async def look_fail_and_resume(provider, through, registry, folder):
    """The call after the tool fails, so the resumed run has the picture from its journal alone."""
    provider.say(calls=[("a", "look", "{}")]).say("A cat", stop="length").say("A cat.")
    driver = provider.driver(through)
    for status in ("failed", "completed"):
        journal = load_journal(f"sqlite:///{folder}/{provider.model}.db")
        config = ExecutionConfig(journal=journal, run_id="one", max_retries=0)
        result = await run(
            WITH_TOOLS, default_runtime=driver, tool_registry=registry, config=config
        )
        await journal.aclose()
        assert result.status == status, result.errors
    first, *later = (json.dumps(body) for body in provider.bodies)
    assert [each.count(PICTURE.base64) for each in (first, *later)] == [0, 1, 1]
    assert (later[0], result.output) == (later[1], "A cat.")


@each_api
@pytest.mark.parametrize(
    "returned",
    [PICTURE, {"shots": [PICTURE]}, ToolResult("Here.", attachments=(PICTURE,))],
    ids=["attachment", "data", "result"],
)
async def test_a_local_tools_picture_is_sent_and_survives_a_resume(
    stand_in, name, through, returned, tmp_path
):
    looks = []
    await look_fail_and_resume(await stand_in(name), through, camera(returned, looks), tmp_path)
    assert looks == [1]


async def test_an_mcp_tools_picture_is_sent_and_survives_a_resume(stand_in, tmp_path):
    server = {"command": sys.executable, "args": [Path(__file__).with_name("picture_server.py")]}
    async with McpRegistry({"camera": server}, tmp_path) as registry:
        for name, through in APIS:
            await look_fail_and_resume(await stand_in(name), through, registry, tmp_path)
    assert (tmp_path / "looks").read_text() == "x" * len(APIS)


@each_api
async def test_a_tools_file_that_the_api_cannot_take_does_not_fail_the_turn(
    stand_in, name, through
):
    provider = (await stand_in(name)).say(calls=[("a", "look", "{}")]).say("Fine.")
    registry = camera(Attachment(media_type="application/x-odd", data=b"\xff", name="a.odd"), [])
    driver = provider.driver(through)
    assert await execute(WITH_TOOLS, default_runtime=driver, tool_registry=registry) == "Fine."
    assert "a.odd" in json.dumps(provider.bodies[-1])


@each_api
async def test_a_long_prompt_has_its_own_error(stand_in, name, through):
    with pytest.raises(PromptTooLongError) as caught:
        await Agent((await stand_in(name)).driver(through)).run("x" * CONTEXT)
    assert (isinstance(caught.value, ModelCallError), caught.value.code) == (
        True,
        "prompt_too_long",
    )


@each_api
async def test_reasoning_and_citations_reach_results_and_detailed_streams(stand_in, name, through):
    provider, source = await stand_in(name), "https://example.org/snow"
    for _ in range(5):
        provider.say("White.", thought="Think of snow.", source=source)
    driver, detailed = provider.driver(through), ExecutionConfig(stream_detail=True)
    expected = ("Think of snow.", [source])

    answer = await Agent(driver).run("Snow?")
    details = (await run(TASK, default_runtime=driver)).details["task"]
    for each in (answer, details):
        assert (each.reasoning, [cited.url for cited in each.citations]) == expected

    chunks = [each async for each in execute_stream(TASK, default_runtime=driver, config=detailed)]
    thought = "".join(each.content for each in chunks if each.kind == "reasoning_delta")
    assert (thought, [each.output.url for each in chunks if each.kind == "citation"]) == expected

    events = [each async for each in Agent(driver, config=detailed).stream("Snow?")]
    thought = "".join(each.text for each in events if each.kind == "reasoning_delta")
    assert (thought, [each.citation.url for each in events if each.citation]) == expected

    kinds = {each.kind async for each in execute_stream(TASK, default_runtime=driver)}
    assert kinds == {"text_delta", "node_complete", "final"}


@each_api
async def test_a_required_tool_binds_only_the_first_round(stand_in, name, through):
    provider, looks = (await stand_in(name)).say(calls=[("a", "look", "{}")]).say("Done."), []
    await execute(
        WITH_TOOLS.replace(runtime_hints={"tool_choice": "required"}),
        default_runtime=provider.driver(through),
        tool_registry=camera("A cat.", looks),
    )
    first, second = (body.get("tool_choice") for body in provider.bodies)
    assert first == ({"type": "any"} if name == "claude" else "required")
    assert (second in (None, "auto"), looks) == (True, [1])


class Paced(Provider):
    """Allows 20 calls in each tenth of a second, and says truly when the next one begins."""

    WINDOW = 0.1
    began, taken, refused = 0.0, 0, 0

    async def answer(self, request):
        body, now = await request.json(), time.monotonic()
        if now - self.began >= self.WINDOW:
            self.began, self.taken = now, 0
        if self.taken == 20:
            self.refused += 1
            wait = {"Retry-After": f"{self.began + self.WINDOW - now + 0.001:.3f}"}
            return web.json_response({"error": {"message": "Slow down."}}, status=429, headers=wait)
        self.taken += 1
        self.say(body["messages"][-1]["content"])
        return web.json_response(chat(self.replies[-1])[0])


async def test_a_provider_that_only_paces_fails_no_item():
    each = Operation("each", str, agent=AgentConfig("a"), for_each=int, task="{{ deps.int }}")
    async with Paced().serving() as provider:
        driver, config = provider.driver("compatible"), ExecutionConfig(retry_delay=0.05)
        said = await execute(each, default_runtime=driver, inputs=[[*range(200)]], config=config)
    assert said == [str(n) for n in range(200)]
    assert (len(provider.replies), provider.refused > 0) == (200, True)
