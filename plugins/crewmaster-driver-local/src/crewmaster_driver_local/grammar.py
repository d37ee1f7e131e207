"""The JSON Schemas that constrain llama.cpp's sampling."""

import re
from collections.abc import Sequence
from typing import Any

from crewmaster.execution.schemas import move_to_description, rewrite_schema
from crewmaster.tools.models import ToolSchema

__all__ = ["answer_schema", "choice_schema", "prompted_schema"]

Schema = dict[str, Any]

MAX_PARALLEL_CALLS = 4
_MAX_REPETITIONS = 500  # a grammar spells a bound out, and llama.cpp refuses long ones
_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems")
_CLASSES = {r"\d": "0-9", r"\w": "A-Za-z0-9_", r"\s": " "}
_PIECE = re.compile(r"\[(?:\\.|[^\]])*\]|\\.|.", re.DOTALL)
_UNSUPPORTED = re.compile(r"\\[A-Za-z0-9]|\(\?[^:]|[*+?}]\?|\[\^")


def answer_schema(schema: Schema) -> Schema:
    """The schema without what a grammar cannot express. The kernel still checks all of it."""
    return rewrite_schema(schema, _expressible)


def prompted_schema(schema: Schema) -> Schema:
    """The schema as the model reads it. Patterns that the grammar enforces only distract it."""
    return rewrite_schema(
        answer_schema(schema), lambda node: {k: v for k, v in node.items() if k != "pattern"}
    )


def choice_schema(tools: Sequence[ToolSchema], answer: Schema | None) -> Schema:
    """Either ``{"tool_calls": [{"name": ..., "arguments": ...}]}`` or ``{"answer": ...}``."""
    definitions: Schema = {}
    calls = [
        _object(name={"const": tool.name}, arguments=_embed(tool.input_schema, definitions))
        for tool in tools
    ]
    some = {"minItems": 1, "maxItems": MAX_PARALLEL_CALLS}
    choices = [
        _object(tool_calls={"type": "array", "items": {"anyOf": calls}, **some}),
        _object(answer=_embed({"type": "string"} if answer is None else answer, definitions)),
    ]
    return answer_schema({"anyOf": choices, "$defs": definitions})


def _object(**properties: Schema) -> Schema:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _embed(schema: Schema, definitions: Schema) -> Schema:
    """A reference to the schema, which joins `definitions` with its own references intact."""
    name = f"part{len(definitions)}"

    def rebase(node: Schema) -> Schema:
        if str(node.get("$ref")).startswith("#"):
            node["$ref"] = f"#/$defs/{name}{node['$ref'][1:]}"
        return node

    definitions[name] = rewrite_schema(schema, rebase)
    return {"$ref": f"#/$defs/{name}"}


def _expressible(node: Schema) -> Schema:
    beyond = [bound for bound in _BOUNDS if node.get(bound, 0) > _MAX_REPETITIONS]
    if "pattern" in node:
        if pattern := _plain_pattern(node["pattern"]):
            node["pattern"] = pattern
        else:
            beyond.append("pattern")
    return move_to_description(node, beyond)


def _plain_pattern(pattern: str) -> str | None:
    """An anchored pattern without shorthand classes; None if there is no safe equivalent."""
    pieces = _PIECE.findall(pattern)
    inner = pieces[1:-1]
    # A dot, like a negated class, would match the quote that ends the JSON string.
    if pieces[:1] != ["^"] or pieces[-1:] != ["$"] or {".", "^", "$"} & set(inner):
        return None
    plain = "".join(map(_spelt_out, inner))
    return None if _UNSUPPORTED.search(plain) else f"^{plain}$"


def _spelt_out(piece: str) -> str:
    if piece in _CLASSES:
        return f"[{_CLASSES[piece]}]"
    return re.sub(r"\\.", lambda escape: _CLASSES.get(escape[0], escape[0]), piece)
