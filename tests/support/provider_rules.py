"""What providers refuse. A rule takes a request's body, and yields the messages of its refusals.

None was tried on a provider. Each names its source: a file of pydantic-ai 2.82 or of an SDK, a
GitHub thread, or "quoted" for an error whose words are quoted in several public repositories.
"""

import hashlib
import json
import re

BRANCHING = {"oneOf", "anyOf", "allOf"}


def subschemas(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    inner += [each for keyword in BRANCHING for each in schema.get(keyword, ())]
    for each in (*inner, *filter(None, [schema.get("items")])):
        yield from subschemas(each)


def tools_of(body):
    """Each tool's name and schema, and whether it is strict."""
    tools = [tool.get("function", tool) for tool in body.get("tools", ())]
    return [(t["name"], t.get("parameters") or t["input_schema"], t.get("strict")) for t in tools]


def format_of(body):
    holder = body.get("response_format") or body.get("text") or body.get("output_config") or {}
    return holder.get("json_schema") or holder.get("format")


def strict_nodes(body):
    schemas = [schema for _, schema, strict in tools_of(body) if strict]
    if (output := format_of(body)) and output.get("strict", True):
        schemas.append(output["schema"])
    return [node for schema in schemas for node in subschemas(schema)]


def no_sampling(body):
    """OpenAI's models that reason. ai-christianson/RA.Aid#70"""
    for name in sorted(body.keys() & {"temperature", "top_p"}):
        yield f"Unsupported parameter: '{name}' is not supported with this model."


def no_encrypted_content(body):
    """OpenAI's models that do not reason. Quoted."""
    if "reasoning.encrypted_content" in body.get("include", ()):
        yield "Encrypted content is not supported with this model."


def no_summaries(body):
    """An organisation that is not verified. pydantic-ai, settings.py; quoted."""
    if "summary" in body.get("reasoning", {}):
        yield "Your organization must be verified to generate reasoning summaries."


def reasoning_needs_its_content(body):
    """vercel/ai#7543"""
    for item in body["input"]:
        if item["type"] == "reasoning" and not (item["encrypted_content"] or body["store"]):
            yield "Item not found. Items are not persisted when `store` is set to false."


def reasoning_needs_a_following_item(body):
    """A reply in pydantic-ai's recordings."""
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        said = following.get("role") == "assistant" or following.get("type") == "function_call"
        if item["type"] == "reasoning" and not said:
            yield "Item of type 'reasoning' was provided without its required following item."


def openai_tool_roots(body):
    """Quoted."""
    for name, schema, _ in tools_of(body):
        if schema.get("type") != "object" or schema.keys() & BRANCHING:
            yield (
                f"Invalid schema for function '{name}': schema must have type 'object' and not "
                "have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level."
            )


def openai_strict(body):
    """Closed objects: pydantic-ai, profiles/openai.py. The literals: quoted."""
    for node in strict_nodes(body):
        closed = node.get("additionalProperties") is False
        complete = set(node.get("required", ())) == set(node.get("properties", ()))
        if "oneOf" in node or (node.get("type") == "object" and not (closed and complete)):
            yield "Invalid schema: an object must be closed, and every key required."
        if any(re.search('["\n]', str(x)) for x in [*node.get("enum", ()), node.get("const")]):
            yield 'Invalid schema: " is not allowed in string literals for structured outputs.'


def binding(body, before):
    """The signature of thinking that follows the first `before` messages of a request."""
    prefix = [body.get("system"), body.get("tools"), body["messages"][:before]]
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()


def thinking_is_bound(body):
    """pydantic-ai, models/anthropic/_thinking_binding.py"""
    for index, message in enumerate(body["messages"]):
        for block in message["content"]:
            if block["type"] == "thinking" and block["signature"] != binding(body, index):
                yield (
                    f"messages.{index}.content.0: Invalid `signature` in `thinking` block. "
                    "The block is bound to a different conversation."
                )


def no_final_thinking(body):
    """tailcallhq/forgecode#2107"""
    for message in body["messages"]:
        if not message["content"] or "thinking" in message["content"][-1]["type"]:
            yield "The final block in an assistant message cannot be `thinking`."


def cap_exceeds_budget(body):
    """anthropic 2.25, _cloud_clients/bedrock/_client.py"""
    if body["max_tokens"] <= body.get("thinking", {}).get("budget_tokens", 0):
        yield "`max_tokens` must be greater than `thinking.budget_tokens`."


def always_thinks(body):
    """pydantic-ai, profiles/anthropic.py"""
    if body.get("thinking") == {"type": "disabled"}:
        yield '"thinking.type.disabled" is not supported for this model.'


def claude_has_no_sampling(body):
    """anthropic 2.25, types/message_create_params.py"""
    for name in sorted(body.keys() & {"temperature", "top_p", "seed", "logprobs"}):
        yield f"{name}: Extra inputs are not permitted"


def claude_schemas(body):
    """The root and the enum: quoted. The bounds: BerriAI/litellm#39115."""
    if any(schema.keys() & BRANCHING for _, schema, _ in tools_of(body)):
        yield "input_schema does not support oneOf, allOf, or anyOf at the top level"
    for node in strict_nodes(body):
        if "enum" in node and isinstance(node.get("type"), list):
            yield f"Invalid schema: Enum value does not match declared type '{node['type']}'"
        for keyword in sorted(node.keys() & {"oneOf", "maximum", "maxLength", "maxItems"}):
            yield f"Invalid schema: property '{keyword}' is not supported"


def grammar_has_a_limit(body):
    """The real limit is not published. alphaXiv/agents#49"""
    if len(strict_nodes(body)) > 25:
        yield "The compiled grammar is too large, which would cause performance issues."


def bedrock_version(body):
    """pydantic-ai, models/anthropic/_request_params.py"""
    if body.get("anthropic_version") != "bedrock-2023-05-31":
        yield "Invalid API version"


def bedrock_has_no_grammar(body):
    """lobehub/lobehub#19876; vectorize-io/hindsight#3300"""
    if any(strict for *_, strict in tools_of(body)):
        yield "tools.0.custom.strict: Extra inputs are not permitted"
    if format_of(body):
        yield "output_config.format: Extra inputs are not permitted"


def deepseek_has_no_json_schema(body):
    """pydantic-ai, providers/deepseek.py"""
    if format_of(body):
        yield "This response_format type is unavailable now"


def deepseek_has_no_pictures(body):
    """Quoted."""
    if '"image_url"' in json.dumps(body["messages"]):
        yield "Failed to deserialize the JSON body: unknown variant `image_url`, expected `text`"


def groq_has_no_json_schema(body):
    """Most of its models. Quoted."""
    if format_of(body):
        yield "This model does not support response format `json_schema`."


def groq_takes_no_reasoning_back(body):
    """Quoted."""
    if any("reasoning_content" in message for message in body["messages"]):
        yield "'messages.1' : property 'reasoning_content' is unsupported"


def mistral_forbids_extras(body):
    """mistralai/platform-docs-public#7; `stream_options`: quoted. The input is echoed."""
    for name in sorted(body.keys() & {"seed", "stream_options", "max_completion_tokens"}):
        error = {"type": "extra_forbidden", "loc": ["body", name], "input": body[name]}
        yield [{**error, "msg": "Extra inputs are not permitted"}]


def mistral_message_order(body):
    """The empty message: quoted. The order: datapizza-labs/datapizza-ai#98."""
    for before, message in zip([{}, *body["messages"]], body["messages"], strict=False):
        if message["role"] == "assistant" and not (message["content"] or "tool_calls" in message):
            yield "Assistant message must have either content or tool_calls, but not none."
        if (before.get("role"), message["role"]) == ("tool", "user"):
            yield "Unexpected role 'user' after role 'tool'"


def gemini_has_no_seed(body):
    """Vali-98/ChatterUI#227"""
    if "seed" in body:
        yield 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'
