"""A request as a chat for llama.cpp, and its reply as a response.

Small models' chat templates drop tools, so tools are described in the prompt and called through a
schema. That works with any template.
"""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import (
    Message,
    RuntimeRequest,
    RuntimeResponse,
    TokenUsage,
    ToolCall,
)
from crewmaster.execution.schemas import schema_instruction
from crewmaster.plugins import readable
from crewmaster_driver_local.grammar import answer_schema, choice_schema, prompted_schema

__all__ = ["chat_body", "response_from"]

_CONTROL_TOKEN = re.compile(r"<(?=[|｜][^\s<>]+>|/?s>|(?:start|end)_of_turn>)")


def chat_body(request: RuntimeRequest) -> dict[str, Any]:
    """The messages, and the schema that the reply must fit."""
    schema, guidance = request.json_schema, ""
    if request.tools:
        schema, guidance = choice_schema(request.tools, schema), _tool_guidance(request)
    elif schema is not None:
        schema, guidance = answer_schema(schema), schema_instruction(prompted_schema(schema))
    turns = list(_turns(request.messages))
    if request.conversation_history and request.conversation_history[-1].role == "tool":
        turns.append(("user", "Answer from the results above, in your own words."))
    body: dict[str, Any] = {
        "messages": _merged([*turns, ("user", guidance)] if guidance else turns)
    }
    if schema is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    return body


def response_from(
    request: RuntimeRequest, text: str, finish_reason: str, usage: TokenUsage
) -> RuntimeResponse:
    if finish_reason == "length":
        return RuntimeResponse(text=text, token_usage=usage, stop_reason="length")
    if not request.tools:
        return RuntimeResponse(text=text, token_usage=usage)
    try:
        choice = json.loads(text, strict=False)
    except ValueError as error:
        raise DriverError(
            f"The local model ended in the middle of its reply ({error}). A 'stop' hint can "
            "cause that.",
            retryable=True,
        ) from None
    if "tool_calls" in choice:
        calls = [ToolCall("", each["name"], each["arguments"]) for each in choice["tool_calls"]]
        return RuntimeResponse(tool_calls=calls, token_usage=usage, stop_reason="tool_calls")
    answer = choice["answer"]
    return RuntimeResponse(
        text=answer if isinstance(answer, str) else readable(answer, None), token_usage=usage
    )


def _tool_guidance(request: RuntimeRequest) -> str:
    tools = "\n".join(
        f"- {tool.name}: {tool.description} Arguments: {readable(tool.input_schema, None)}"
        for tool in request.tools
    )
    schema = request.json_schema
    answer = "your text" if schema is None else f"JSON with the schema {readable(schema, None)}"
    return (
        f"You have these tools:\n{tools}\n"
        'To use them, reply {"tool_calls": [{"name": NAME, "arguments": ARGUMENTS}]}.\n'
        f'Once you know the answer, reply {{"answer": ANSWER}}, where ANSWER is {answer}.'
    )


def _turns(messages: list[Message]) -> Iterator[tuple[str, str]]:
    """A call is told with its result. Shown as the model's own turn, it is copied as the answer."""
    arguments: dict[str | None, Any] = {}
    for message in messages:
        if message.attachments:
            raise DriverError(
                "The local driver reads text only. Use a runtime that takes attachments, or pass "
                "the document's text."
            )
        arguments.update({call.id: call.arguments for call in message.tool_calls})
        if message.role == "tool":
            given = readable(arguments.get(message.tool_call_id, {}), None)
            outcome = "Error from" if message.is_error else "Result of"
            yield "user", f"{outcome} {message.name}({given}): {message.content}"
        elif message.content or not message.tool_calls:
            yield message.role, message.content


def _merged(turns: list[tuple[str, str]]) -> list[dict[str, str]]:
    """One message for each run of a role, since many templates insist that roles alternate."""
    return [
        {"role": role, "content": _inert("\n\n".join(text for _, text in run))}
        for role, run in itertools.groupby(turns, key=lambda turn: turn[0])
    ]


def _inert(text: str) -> str:
    """llama.cpp would read ``<|im_end|>`` in data as the end of a message: split such tokens."""
    return _CONTROL_TOKEN.sub("<\u200b", text)
