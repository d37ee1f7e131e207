"""A request as a chat for llama.cpp.

Small models' chat templates drop tools, so tools are described in the prompt and called through a
schema. That works with any template.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import Message, RuntimeRequest
from crewmaster.execution.schemas import schema_instruction
from crewmaster.plugins import readable
from crewmaster_driver_local.grammar import answer_schema, choice_schema, prompted_schema
from crewmaster_http import OptionalParts, attachment_text, tool_result

__all__ = ["chat_body", "with_results_as_text"]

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


def with_results_as_text(request: RuntimeRequest, parts: OptionalParts) -> RuntimeRequest:
    """Put the text files that tools returned in their results, and a note for any other file."""
    history = []
    for message in request.conversation_history:
        if message.role == "tool" and message.attachments:
            text, files = tool_result(message, parts, attachment_text)
            changes = {"content": "\n".join([text, *files]), "attachments": ()}
            message = message.model_copy(update=changes)
        history.append(message)
    return request.model_copy(update={"conversation_history": history})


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
                "the document's text.",
                reason="invalid_input",
            )
        arguments.update({call.id: call.arguments for call in message.tool_calls})
        if message.role == "tool":
            given = readable(arguments.get(message.tool_call_id, {}), None)
            outcome = "Error from" if message.is_error else "Result of"
            yield "user", f"{outcome} {message.name}({given}): {message.content}"
        elif message.content or message.role != "assistant":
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
