import pytest

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import Citation, Message, RuntimeRequest, TokenLogprob, ToolCall
from crewmaster.tools.models import ToolSchema

REASONING = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "whole"}
CALL = {"type": "function_call", "id": "fc", "call_id": "", "name": "f", "arguments": '{"x":1}'}
DELTA = {"type": "response.output_text.delta", "delta": "Wait"}
SAID = {
    "type": "message",
    "role": "assistant",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "Wait"}],
}


async def test_hints_are_renamed_and_lacking_ones_dropped_with_one_warning(server, caplog):
    hints = {"max_tokens": 50, "reasoning_effort": "low", "seed": 1, "service_tier": "flex"}
    driver = server.driver(hosted=True)
    for _ in range(2):
        server.replies.append({"output": [SAID]})
        await driver.execute(RuntimeRequest("Hi", runtime_hints=hints))
    assert server.requests[0].path == "/v1/responses"
    assert server.bodies[0] == {
        "model": "m",
        "store": False,
        "input": [{"type": "message", "role": "user", "content": "Hi"}],
        "max_output_tokens": 50,
        "reasoning": {"effort": "low", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "service_tier": "flex",
    }
    assert caplog.text.count("'seed'") == 1


async def test_the_providers_own_tools_are_offered_beside_the_operations(server):
    hints = {"tools": [{"type": "web_search"}]}
    request = RuntimeRequest("Hi", tools=[ToolSchema("f")], runtime_hints=hints)
    body = await server.sent(request, hosted=True)
    assert [tool["type"] for tool in body["tools"]] == ["web_search", "function"]


async def test_finished_items_go_back_unchanged_with_the_kernels_call_id(server):
    usage = {
        "input_tokens": 5,
        "output_tokens": 9,
        "output_tokens_details": {"reasoning_tokens": 4},
    }
    deltas, response = await server.stream(
        [
            {"type": "response.output_item.added", "item": {**REASONING, "encrypted_content": "w"}},
            {"type": "response.reasoning_summary_text.delta", "delta": "hmm"},
            DELTA,
            *({"type": "response.output_item.done", "item": x} for x in (REASONING, SAID, CALL)),
            {"type": "response.completed", "response": {"output": [], "usage": usage}},
        ],
        api="responses",
    )
    assert (deltas, response.text, response.stop_reason) == (["Wait"], "Wait", "tool_calls")
    assert (response.token_usage.total_tokens, response.token_usage.reasoning_tokens) == (14, 4)

    calls = [ToolCall("made", "f", {"x": 1})]
    history = [
        Message("assistant", "Wait", tool_calls=calls, provider_data=response.provider_data),
        Message("tool", "2", tool_call_id="made"),
    ]
    body = await server.sent(RuntimeRequest("Hi", conversation_history=history), api="responses")
    result = {"type": "function_call_output", "call_id": "made", "output": "2"}
    assert body["input"][1:] == [REASONING, SAID, {**CALL, "call_id": "made"}, result]


@pytest.mark.parametrize(
    ("reply", "stop"),
    [
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "refusal"),
        ({"output": [{**SAID, "content": [{"type": "refusal", "refusal": "No"}]}]}, "refusal"),
    ],
)
async def test_cuts_and_refusals_are_reported(server, reply, stop):
    assert (await server.ask({"output": [CALL], **reply}, api="responses")).stop_reason == stop


@pytest.mark.parametrize(
    ("last", "retryable"),
    [
        (DELTA, True),
        ("data: [DONE]", True),
        ({"type": "error", "code": "server_error", "message": "boom"}, True),
        ({"type": "error", "error": {"code": "insufficient_quota"}}, False),
        ({"type": "response.failed", "response": {"error": {"code": "invalid_prompt"}}}, False),
    ],
)
async def test_a_stream_that_does_not_complete_fails(server, last, retryable):
    with pytest.raises(DriverError) as caught:
        await server.stream([DELTA, last], api="responses")
    assert caught.value.retryable is retryable


def streamed(*messages):
    for message in messages:
        yield {"type": "response.output_item.added", "item": {**message, "content": []}}
        yield {**DELTA, "delta": message["content"][0]["text"]}
        yield {"type": "response.output_item.done", "item": message}
    yield {"type": "response.completed", "response": {"output": list(messages)}}


async def test_commentary_is_reasoning_when_an_answer_follows_and_otherwise_text(server):
    answer = {**SAID, "phase": "final_answer", "content": [{"type": "output_text", "text": "Yes"}]}
    deltas, response = await server.stream([*streamed(SAID, answer)], api="responses")
    assert (deltas, server.reasoning) == (["Yes"], ["Wait"])
    assert (response.text, response.reasoning) == ("Yes", "Wait")
    assert response == await server.ask({"output": [SAID, answer]}, api="responses")
    deltas, response = await server.stream([*streamed(SAID)], api="responses")
    assert (deltas, response.text, response.reasoning) == (["Wait"], "Wait", "")


async def test_summaries_citations_and_logprobs_are_read(server):
    thought = {**REASONING, "summary": [{"text": "First"}, {"text": "Then"}]}
    link = {"type": "url_citation", "url": "https://a.example", "start_index": 0, "end_index": 3}
    parts = [
        {"type": "output_text", "text": "So: ", "logprobs": [{"token": "So: ", "logprob": -1}]},
        {"type": "output_text", "text": "yes", "annotations": [link, {"type": "file_path"}]},
    ]
    request = RuntimeRequest("Hi", runtime_hints={"logprobs": True, "store": True})
    reply = {"output": [thought, {"type": "message", "content": parts}]}
    response = await server.ask(reply, request, hosted=True)
    assert server.bodies[0]["include"] == ["message.output_text.logprobs"]
    assert "logprobs" not in server.bodies[0]
    assert (response.reasoning, response.logprobs) == ("First\n\nThen", [TokenLogprob("So: ", -1)])
    assert response.citations == [Citation(url="https://a.example", start=4, end=7)]


async def test_stored_reasoning_that_lacks_its_content_is_left_out_with_the_ids(server):
    stored = {"openai/responses/127.0.0.1/m": [{**REASONING, "encrypted_content": None}, CALL]}
    said = Message("assistant", tool_calls=[ToolCall("", "f", {"x": 1})], provider_data=stored)
    body = await server.sent(RuntimeRequest("Hi", conversation_history=[said]), hosted=True)
    assert body["input"][1:] == [{name: CALL[name] for name in CALL.keys() - {"id"}}]


async def test_a_reply_without_output_is_a_failed_call(server):
    with pytest.raises(DriverError, match="no content"):
        await server.ask({"output": []}, api="responses")
