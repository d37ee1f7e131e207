"""A Chat Completions server that adds one to the last `n` in a prompt. It prints its URL.

The model's name says how: `wait-50` takes 50 ms, `words-2000` streams 2,000 deltas of text, and
`flaky` fails one call in ten.
"""

import asyncio
import contextlib
import json
import random
import re
import socket
import subprocess
import sys

from aiohttp import web

NUMBER = re.compile(r'\\"n\\":\s*(\d+)')
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "stub"}
USAGE = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}
FAULTS = ("429", "500", "reset", "cut", "garbled", "invalid")
chance = random.Random(0)


def event(delta, finish=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {**HEAD, "object": "chat.completion.chunk", "choices": [choice], **more}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def body_of(pieces, is_stream):
    if is_stream:
        events = [event({"role": "assistant", "content": piece}) for piece in pieces]
        return b"".join([*events, event({}, "stop", usage=USAGE), b"data: [DONE]\n\n"])
    message = {"role": "assistant", "content": "".join(pieces)}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    reply = {**HEAD, "object": "chat.completion", "choices": [choice], "usage": USAGE}
    return json.dumps(reply).encode()


async def complete(request):
    text = await request.text()
    asked = json.loads(text)
    kind, _, amount = asked["model"].partition("-")
    fault = chance.choice(FAULTS) if kind == "flaky" and chance.random() < 0.1 else None
    if kind == "wait":
        await asyncio.sleep(int(amount) / 1000)
    if fault in ("429", "500"):
        return web.json_response({"error": {"message": "Try again."}}, status=int(fault))
    if kind == "words":
        pieces = ["word "] * int(amount)
    else:
        number = int(NUMBER.findall(text)[-1 if kind != "flaky" else 0]) + 1
        pieces = ['{"n": ', "oops" if fault == "invalid" else str(number), ', "note": "one more"}']
    body = b"data: {not json\n\n" if fault == "garbled" else body_of(pieces, asked.get("stream"))
    content_type = "text/event-stream" if asked.get("stream") else "application/json"
    if fault not in ("reset", "cut"):
        return web.Response(body=body, content_type=content_type)
    response = web.StreamResponse(headers={"Content-Type": content_type})
    with contextlib.suppress(ConnectionError):
        if fault == "cut":
            await response.prepare(request)
            await response.write(body[: len(body) // 2])
    if request.transport:
        request.transport.abort()
    return response


@contextlib.contextmanager
def serving():
    """The server in a process of its own, for as long as the block lasts. It gives the URL."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


if __name__ == "__main__":
    import logging

    logging.disable()  # clients that leave mid-request are part of the work
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None)
