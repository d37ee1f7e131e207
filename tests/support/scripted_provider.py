"""A provider on loopback that gives one scripted conversation in any of three wire formats."""

import asyncio
import base64
import json
import struct
import zlib
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from crewmaster_driver_anthropic import AnthropicDriver
from crewmaster_driver_openai import OpenAIDriver
from crewmaster_driver_pydantic_ai import PydanticAIDriver


@dataclass
class Reply:
    text: str = ""
    calls: tuple = ()  # of (id, name, arguments as text)
    stop: str = "stop"  # or length, refusal, or broken: the stream lacks its end
    thought: str = ""
    status: int = 200  # 0 resets the connection
    code: str = ""
    source: str = ""  # a URL that the whole text cites

    @property
    def cited(self):
        return {
            "url": self.source,
            "title": "Source",
            "start_index": 0,
            "end_index": len(self.text),
        }


def chat(reply):
    message = {"role": "assistant", "content": reply.text}
    if reply.thought:
        message["reasoning_content"] = reply.thought
    if reply.source:
        message["annotations"] = [{"type": "url_citation", "url_citation": reply.cited}]
    message["tool_calls"] = [
        {"index": i, "id": id_, "type": "function", "function": {"name": name, "arguments": given}}
        for i, (id_, name, given) in enumerate(reply.calls)
    ]
    head = {"id": "1", "created": 1, "model": "m", "object": "chat.completion"}
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}
    end = {"index": 0, "finish_reason": reply.stop.replace("refusal", "content_filter")}
    whole = {**head, "choices": [{**end, "message": message}], "usage": usage}
    last = {**head, "choices": [{**end, "delta": {}}], "usage": usage}
    return whole, [{**head, "choices": [{"index": 0, "delta": message}]}, last]


def responses(reply):
    thought = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": reply.thought}
    parts = [{"type": "output_text", "text": reply.text, "annotations": []}]
    if reply.source:  # only such a reply sums up its thought: others keep theirs sealed
        parts[0]["annotations"] = [{"type": "url_citation", **reply.cited}]
        thought["summary"] = [{"type": "summary_text", "text": reply.thought}]
    said = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    output = [thought] * bool(reply.thought) + [{**said, "content": parts}] * bool(reply.text)
    for id_, name, given in reply.calls:
        output.append({"type": "function_call", "call_id": id_, "name": name, "arguments": given})
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.stop)
    whole = {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason},
        "output": output,
        "usage": {"input_tokens": 5, "output_tokens": 2},
    }
    delta = {"type": "response.output_text.delta", "delta": reply.text}
    return whole, [delta, {"type": f"response.{whole['status']}", "response": whole}]


def messages(reply, signature="s"):
    thinking = {"type": "thinking", "thinking": reply.thought, "signature": signature}
    blocks = [thinking] * bool(reply.thought)
    blocks += [{"type": "text", "text": reply.text}] * bool(reply.text)
    if reply.source:
        blocks[-1]["citations"] = [{"type": "web_search_result_location", "url": reply.source}]
    blocks += [{"type": "tool_use", "id": id_, "name": name} for id_, name, _ in reply.calls]
    events = [
        {"type": "content_block_start", "index": index, "content_block": dict(block)}
        for index, block in enumerate(blocks)
    ]
    for index, (_, _, given) in enumerate(reply.calls, len(blocks) - len(reply.calls)):
        delta = {"type": "input_json_delta", "partial_json": given}
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        blocks[index]["input"] = json.loads(given) if given.endswith("}") else given
    end = {"stop_reason": {"stop": "end_turn", "length": "max_tokens"}.get(reply.stop, reply.stop)}
    usage = {"input_tokens": 5, "output_tokens": 2}
    events.append({"type": "message_delta", "delta": end, "usage": usage})
    return {"type": "message", "content": blocks, "usage": usage, **end}, events


def event_stream(events):
    text = "".join(f"event: {e.get('type', '')}\ndata: {json.dumps(e)}\n\n" for e in events)
    return web.Response(text=text, content_type="text/event-stream")


def aws_event_stream(events):
    """The same events in Bedrock's binary frames."""
    headers = b"\x0d:message-type\x07\x00\x05event\x0b:event-type\x07\x00\x05chunk"
    body = b""
    for event in events:
        payload = b'{"bytes":"%b"}' % base64.b64encode(json.dumps(event).encode())
        frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
        for part in (headers + payload, b""):
            frame += struct.pack(">I", zlib.crc32(frame)) + part
        body += frame
    return web.Response(body=body, content_type="application/vnd.amazon.eventstream")


class Provider:
    """Gives the queued replies in order, and then the last one for ever."""

    def __init__(self):
        self.replies, self.bodies, self.drivers = [], [], []

    def say(self, *args, **fields):
        self.replies.append(Reply(*args, **fields))
        return self

    def driver(self, kind):
        options = {"base_url": self.url, "api_key": "unused"}
        if kind == "pydantic-ai":
            driver = PydanticAIDriver("openai-chat:gpt-4o", **options)
        elif kind == "anthropic":
            driver = AnthropicDriver("m", hosted=True, **options)
        else:
            api = "responses" if kind == "responses" else "chat"
            driver = OpenAIDriver("m", api=api, hosted=kind != "compatible", **options)
        self.drivers.append(driver)
        return driver

    async def answer(self, request):
        self.bodies.append(await request.json())
        reply = self.replies[min(len(self.bodies), len(self.replies)) - 1]
        if reply.status == 0:
            request.transport.abort()
            return web.Response()
        if reply.status != 200 or reply.code:
            error = {"error": {"message": "Not now", "code": reply.code}}
            return web.json_response(error, status=reply.status, headers={"Retry-After": "0.01"})
        formats = {"completions": chat, "responses": responses, "messages": messages}
        whole, events = formats[request.url.name](reply)
        if reply.stop == "broken":
            events.pop()
        return event_stream(events) if self.bodies[-1].get("stream") else web.json_response(whole)

    @asynccontextmanager
    async def serving(self):
        async with RawTestServer(self.answer, host="127.0.0.1") as server:
            self.url, self.loop = str(server.make_url("")), asyncio.get_running_loop()
            try:
                yield self
            finally:
                for driver in self.drivers:
                    await driver.aclose()
