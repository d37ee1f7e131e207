"""Providers on loopback that refuse what the real ones refuse, and otherwise follow a script."""

import json
import uuid
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import provider_rules as rules
from aiohttp import web
from anthropic import AsyncAnthropicBedrock
from scripted_provider import Provider, aws_event_stream, chat, event_stream, messages, responses

from crewmaster.plugins import load_driver

CONTEXT = 50_000
"""The characters of a request past which its prompt is too long."""


def openai_error(said):
    return 400, {"error": {"message": said, "type": "invalid_request_error"}}


def mistral_error(said):
    if isinstance(said, list):
        return 422, {"object": "error", "message": {"detail": said}}
    return 400, {"object": "error", "message": said, "code": "3230"}


def gemini_error(said):
    return 400, [{"error": {"code": 400, "message": said, "status": "INVALID_ARGUMENT"}}]


def bedrock_error(said):
    return 400, {"message": said}


@dataclass(frozen=True)
class Kind:
    api: str
    rules: tuple = ()
    too_long: dict = field(default_factory=dict)
    """Its error for a long prompt. The words are from pydantic-ai's _model_errors.py and models/,
    and llama.cpp's from the server itself."""
    error: Callable = openai_error
    hosted: bool = False
    thinks: bool = True


OPENAI = (rules.openai_tool_roots, rules.openai_strict)
RESPONSES = (*OPENAI, rules.reasoning_needs_its_content, rules.reasoning_needs_a_following_item)
CLAUDE = (
    rules.claude_has_no_sampling,
    rules.claude_schemas,
    rules.no_final_thinking,
    rules.cap_exceeds_budget,
    rules.thinking_is_bound,
)
BY_CODE = {"error": {"code": "context_length_exceeded", "message": "Too much."}}
BY_WORDS = {"error": {"message": "This model's maximum context length is 9 tokens."}}

KINDS = {
    "openai": Kind("responses", (*RESPONSES, rules.no_sampling), BY_CODE, hosted=True),
    "openai-plain": Kind(
        "responses", (*RESPONSES, rules.no_encrypted_content), BY_CODE, hosted=True, thinks=False
    ),
    "openai-chat": Kind("chat", (*OPENAI, rules.no_sampling), BY_CODE, hosted=True, thinks=False),
    "azure": Kind(
        "responses", (*RESPONSES, rules.no_sampling, rules.no_summaries), BY_CODE, hosted=True
    ),
    "claude": Kind(
        "messages",
        (*CLAUDE, rules.grammar_has_a_limit, rules.always_thinks),
        openai_error("prompt is too long: 9 tokens > 8 maximum")[1],
        hosted=True,
    ),
    "bedrock": Kind(
        "messages",
        (rules.bedrock_version, rules.bedrock_has_no_grammar, *CLAUDE),
        {"message": "Input is too long for requested model."},
        bedrock_error,
    ),
    "deepseek": Kind(
        "chat", (rules.deepseek_has_no_json_schema, rules.deepseek_has_no_pictures), BY_WORDS
    ),
    "groq": Kind(
        "chat",
        (rules.groq_has_no_json_schema, rules.groq_takes_no_reasoning_back),
        openai_error("Please reduce the length of the messages or completion.")[1],
    ),
    "mistral": Kind(
        "chat",
        (rules.mistral_forbids_extras, rules.mistral_message_order),
        {"type": "invalid_request_prompt_too_long", "code": "3059", "message": "Too much."},
        mistral_error,
        thinks=False,
    ),
    "gemini": Kind(
        "chat",
        (rules.gemini_has_no_seed,),
        gemini_error("The input token count (9) exceeds the maximum number of tokens allowed")[1],
        gemini_error,
        thinks=False,
    ),
    "vllm": Kind("chat", (), BY_WORDS),
    "openrouter": Kind("chat", (), {"error": {**BY_WORDS["error"], "code": 400}}),
    "llama.cpp": Kind("chat", (), {"error": {"type": "exceed_context_size_error", "code": 400}}),
}


class StandIn(Provider):
    """One of `KINDS`. `bodies` holds the requests that it accepted, and `refusals` its errors."""

    def __init__(self, name):
        super().__init__()
        self.name, self.kind, self.refusals = name, KINDS[name], []
        self.model = uuid.uuid4().hex  # so that no test learns from another's refusals
        self._bedrock = None

    def driver(self, through=None, **options):
        kind, where = self.kind, {"base_url": self.url, "api_key": "unused"}
        if through == "pydantic-ai":
            driver = load_driver(f"pydantic-ai:openai-chat:{self.model}", **where, **options)
        elif self._bedrock:
            driver = load_driver(f"anthropic:{self.model}", client=self._bedrock, **options)
        elif kind.api == "messages":
            driver = load_driver(f"anthropic:{self.model}", hosted=True, **where, **options)
        else:
            options |= {"api": kind.api, "hosted": kind.hosted}
            driver = load_driver(f"openai:{self.model}", **where, **options)
        self.drivers.append(driver)
        return driver

    @asynccontextmanager
    async def serving(self):
        async with super().serving():
            if self.name != "bedrock":
                yield self
                return
            keys = {"aws_access_key": "a", "aws_secret_key": "s", "aws_region": "us-east-1"}
            async with AsyncAnthropicBedrock(base_url=self.url, **keys) as self._bedrock:
                yield self

    async def answer(self, request):
        body = await request.json()
        if len(json.dumps(body)) > CONTEXT:
            return web.json_response(self.kind.too_long, status=400)
        for said in (said for rule in self.kind.rules for said in rule(body)):
            self.refusals.append(str(said))
            status, error = self.kind.error(said)
            return web.json_response(error, status=status)
        self.bodies.append(body)
        whole, events = self._reply(body, self.replies[len(self.bodies) - 1])
        if request.path.endswith("invoke-with-response-stream"):
            return aws_event_stream(events)
        return event_stream(events) if body.get("stream") else web.json_response(whole)

    def _reply(self, body, reply):
        if not self.kind.thinks:
            reply.thought = ""
        if self.kind.api == "chat":
            return chat(reply)
        if self.kind.api == "messages":
            return messages(reply, rules.binding(body, len(body["messages"])))
        whole, (*deltas, last) = responses(reply)
        done = []
        for item in whole["output"]:
            early = dict(item)
            if item["type"] == "reasoning":
                if "reasoning.encrypted_content" not in body.get("include", ()):
                    item["encrypted_content"] = None
                # Azure may give the content only in the last event.
                content = None if self.name == "azure" else item["encrypted_content"]
                early["encrypted_content"] = content
            done.append({"type": "response.output_item.done", "item": early})
        return whole, [*deltas, *done, last]
