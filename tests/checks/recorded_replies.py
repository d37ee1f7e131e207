"""Serves recorded provider replies on loopback, and compares what the drivers read with `expect`.

    python tests/checks/recorded_replies.py --replies PATH/replies.jsonl

Each line holds `id`, `api` (chat, responses or anthropic), `status`, `stream`, `body` and `expect`.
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


async def read(driver, record):
    request = RuntimeRequest("Hello")
    try:
        if record["stream"]:
            *deltas, final = [chunk async for chunk in driver.astream(request)]
            response, text = final.output, "".join(delta.content for delta in deltas)
            if text != response.text:
                return {"streamed": text, "final": response.text}
        else:
            response = await driver.execute(request)
    except DriverError as error:
        return {"error": True if error.status == record["status"] else str(error)}
    return {
        "text": response.text,
        "tool_calls": [{"name": c.name, "arguments": c.arguments} for c in response.tool_calls],
        "output_tokens": response.token_usage.output_tokens,
    }


async def check(records):
    """The number of replies of each API that read as expected."""
    waiting, matched = iter(records), Counter()

    async def serve(request):
        await request.read()
        record = next(waiting)
        kind = "text/event-stream" if record["stream"] else "application/json"
        return web.Response(text=record["body"], status=record["status"], content_type=kind)

    async with RawTestServer(serve, host="127.0.0.1") as server:
        options = {"base_url": str(server.make_url("")), "api_key": "unused"}
        for record in records:
            if record["api"] == "anthropic":
                driver = load_driver("anthropic:recorded", **options)
            else:
                driver = load_driver("openai:recorded", api=record["api"], **options)
            if (found := await read(driver, record)) == record["expect"]:
                matched[record["api"]] += 1
            else:
                print(f"{record['id']}: expected {record['expect']}, read {found}")
    return matched


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replies", type=Path, required=True, help="a JSON Lines file")
    with parser.parse_args().replies.open(encoding="utf-8-sig") as lines:
        records = [json.loads(line) for line in lines if line.strip()]
    matched = asyncio.run(check(records))
    print(f"{matched.total()} of {len(records)} replies read as expected: {dict(matched)}")
    return 0 if records and matched.total() == len(records) else 1


if __name__ == "__main__":
    sys.exit(main())
