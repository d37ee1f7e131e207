"""Serves recorded provider replies on loopback, and compares what the drivers read with `expect`.

    python tests/checks/recorded_replies.py --replies PATH/replies.jsonl [--through pydantic-ai]

Each line holds `id`, `api` (chat, responses or anthropic), `provider`, `status`, `stream`, `body`
and `expect`, which is what the provider's SDK reads. One correction is made to it: output that a
provider counts only in `total_tokens` is expected in `output_tokens`.
"""

import argparse
import asyncio
import json
import sys
from collections import Counter
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import RuntimeRequest
from crewmaster.plugins import load_driver

PYDANTIC_AI_MODELS = {
    "chat": "openai-chat",
    "responses": "openai-responses",
    "anthropic": "anthropic",
}


def driver_for(record, url, through):
    options = {"base_url": url, "api_key": "unused"}
    if through == "pydantic-ai":
        return load_driver(f"pydantic-ai:{PYDANTIC_AI_MODELS[record['api']]}:recorded", **options)
    if record["api"] == "anthropic":
        return load_driver("anthropic:recorded", **options)
    return load_driver("openai:recorded", api=record["api"], **options)


def expected(record):
    if record["api"] != "chat" or record["stream"] or record["status"] != 200:
        return record["expect"]
    usage = json.loads(record["body"]).get("usage") or {}
    if not usage.get("total_tokens"):
        return record["expect"]
    unlisted = usage["total_tokens"] - usage["prompt_tokens"] - usage["completion_tokens"]
    return {**record["expect"], "output_tokens": record["expect"]["output_tokens"] + unlisted}


async def read(driver, record):
    request = RuntimeRequest("Hello", runtime_hints={"max_tokens": 1000})
    try:
        if record["stream"]:
            *deltas, final = [chunk async for chunk in driver.astream(request)]
            response = final.output
            text = "".join(delta.content for delta in deltas if delta.kind == "text_delta")
            if text != response.text:
                return {"streamed": text, "final": response.text}
        else:
            response = await driver.execute(request)
    except DriverError as error:
        return {"error": True if error.status == record["status"] else str(error)}
    finally:
        await driver.aclose()
    return {
        "text": response.text,
        "tool_calls": [{"name": c.name, "arguments": c.arguments} for c in response.tool_calls],
        "output_tokens": response.token_usage.output_tokens,
    }


async def check(records, through):
    """The number of replies of each API that read as expected."""
    matched = Counter()

    async def serve(request):
        await request.read()
        kind = "text/event-stream" if record["stream"] else "application/json"
        return web.Response(text=record["body"], status=record["status"], content_type=kind)

    async with RawTestServer(serve, host="127.0.0.1") as server:
        for record in records:
            found = await read(driver_for(record, str(server.make_url("")), through), record)
            if found == (wanted := expected(record)):
                matched[record["api"]] += 1
            else:
                print(f"{record['id']} ({record['provider']}): read {found}, expected {wanted}")
    return matched


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replies", type=Path, required=True, help="a JSON Lines file")
    parser.add_argument("--through", choices=["own", "pydantic-ai"], default="own")
    options = parser.parse_args()
    with options.replies.open(encoding="utf-8-sig") as lines:
        records = [json.loads(line) for line in lines if line.strip()]
    matched = asyncio.run(check(records, options.through))
    print(f"{matched.total()} of {len(records)} replies read as expected: {dict(matched)}")
    return 0 if records and matched.total() == len(records) else 1


if __name__ == "__main__":
    sys.exit(main())
