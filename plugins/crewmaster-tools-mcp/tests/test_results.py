import json
import sys
from pathlib import Path

import pytest

from crewmaster import Attachment
from crewmaster.errors import ToolError
from crewmaster.execution.middleware import ToolResult
from crewmaster_tools_mcp import McpRegistry

SERVER = str(Path(__file__).with_name("raw_server.py"))


def served(*args):
    return McpRegistry({"raw": {"command": sys.executable, "args": [SERVER, *args]}})


def texts(*parts):
    return [{"type": "text", "text": each} for each in parts]


@pytest.mark.parametrize("habit", ["restarts", "refuses"])
async def test_a_server_that_means_the_end_by_an_empty_cursor_is_listed_once(habit):
    async with served(habit) as registry:
        assert [each.name for each in await registry.list_tools("raw")] == ["give"]


async def test_every_page_and_every_part_of_a_result_is_used():
    async with served() as registry:
        tools = await registry.list_tools("raw")
        assert [each.name for each in tools] == ["give", "second"]
        give = tools[0].handler

        told = await give(content=texts("Found one."), structuredContent={"ids": [7]})
        summary, _, data = told.partition("\n")
        assert (summary, json.loads(data)) == ("Found one.", {"ids": [7]})
        for said, same in [
            (['{"ids":[7]}'], {"ids": [7]}),
            (["7"], {"result": "7"}),
            (["1", "2"], {"result": [1, 2]}),
        ]:
            assert await give(content=texts(*said), structuredContent=same) == "\n".join(said)

        image = {"type": "image", "data": "cG5n", "mimeType": "image/png"}
        blob = {"uri": "file:///a/b.pdf", "blob": "cGRm", "mimeType": "application/pdf"}
        content = [*texts("Stuck here."), image, {"type": "resource", "resource": blob}]
        files = (
            Attachment(media_type="image/png", data=b"png"),
            Attachment(media_type="application/pdf", data=b"pdf", name="b.pdf"),
        )
        assert await give(content=content, isError=True) == ToolResult("Stuck here.", True, files)
        with pytest.raises(ToolError, match="image/png content is not base64"):
            await give(content=[image | {"data": "x"}])
