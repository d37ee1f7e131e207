import asyncio
import json

import pytest
from aiohttp import web

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import (
    Attachment,
    Citation,
    Message,
    RuntimeRequest,
    TokenLogprob,
    ToolCall,
)

DONE = "data: [DONE]"
USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 2}}


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def piece(arguments, name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def whole(finish="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish}]}


def follow_up(response):
    said = Message(
        "assistant",
        response.text,
        tool_calls=response.tool_calls,
        provider_data=json.loads(json.dumps(response.provider_data)),
    )
    return RuntimeRequest("Hi", conversation_history=[said])


async def test_nothing_is_sent_that_the_user_did_not_set(server):
    assert await server.sent(RuntimeRequest("Be brief.\n\n¿{{ x }}?", identity="Be brief.")) == {
        "model": "m",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "¿{{ x }}?"},
        ],
    }
    assert server.requests[0].path == "/v1/chat/completions"


@pytest.mark.parametrize(("hosted", "cap"), [(0, "max_tokens"), (1, "max_completion_tokens")])
async def test_hints_reach_the_provider_under_its_names(server, hosted, cap):
    hints = {"model": "other", "max_tokens": 9, "temperature": 0, "top_k": 4, "tool_choice": "auto"}
    body = await server.sent(RuntimeRequest("Hi", runtime_hints=hints), api="chat", hosted=hosted)
    del body["messages"]
    assert body == {"model": "other", cap: 9, "temperature": 0, "top_k": 4}


@pytest.mark.parametrize("index", [{"index": 0}, {}])
async def test_a_new_id_starts_a_new_call(server, index):
    _, response = await server.stream(
        [
            piece('{"x":', "f", id="a", **index),
            piece("1}", **index),
            piece('{"x":', "f", id="b", **index),
            piece("2}", "f", id="b", **index),
            delta("stop"),
        ]
    )
    assert response.tool_calls == [ToolCall("a", "f", {"x": 1}), ToolCall("b", "f", {"x": 2})]
    assert response.stop_reason == "tool_calls"


async def test_calls_without_ids_stay_apart(server):
    events = [piece('{"x":1}', "f", id="", index=0), piece('{"x":2}', "f", id="", index=0), DONE]
    _, response = await server.stream(events)
    assert response.tool_calls == [ToolCall("", "f", {"x": 1}), ToolCall("", "f", {"x": 2})]


async def test_interleaved_calls_are_told_apart_by_index(server):
    starts = [piece("", "f", id="a", index=0), piece("", "g", id="b", index=1)]
    _, response = await server.stream([*starts, piece('{"x":1}', index=0), DONE])
    assert response.tool_calls == [ToolCall("a", "f", {"x": 1}), ToolCall("b", "g", {})]


@pytest.mark.parametrize(
    ("given", "read"),
    [("", {}), (None, {}), ({"x": 1}, {"x": 1}), ('{"x":', '{"x":'), ("[1]", "[1]"), ([1], "[1]")],
)
async def test_odd_arguments_are_read_and_go_back_as_an_object(server, given, read):
    call = {"id": "a", "function": {"name": "f", "arguments": given}}
    response = await server.ask(whole(tool_calls=[call]))
    assert response.tool_calls[0].arguments == read
    (returned,) = (await server.sent(follow_up(response)))["messages"][-1]["tool_calls"]
    assert isinstance(json.loads(returned["function"]["arguments"]), dict)


async def test_a_stream_is_read_leniently_and_usage_counts_once(server):
    deltas, response = await server.stream(
        [
            ": keep-alive",
            {"choices": [], "usage": USAGE},
            {"novelty": 1},
            delta(role="assistant", content=None, tool_calls=None),
            'event: x\r\ndata:{"choices":\r\ndata: [{"delta": {"content": "a"}}]}\r\n\r',
            {**delta("brand_new_reason", content="b"), "usage": USAGE},
            {"choices": [{}], "usage": None},
        ]
    )
    assert (deltas, response.text, response.stop_reason) == (["a", "b"], "ab", "stop")
    usage = response.token_usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == (7, 3, 2)
    assert server.bodies[0]["stream_options"] == {"include_usage": True}


async def test_a_stream_may_be_split_at_any_byte(server):
    async def trickle(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for (
            byte
        ) in f"data: {json.dumps(delta('stop', content='é🙂'), ensure_ascii=False)}".encode():
            await response.write(bytes([byte]))
            await asyncio.sleep(0.001)
        return response

    assert (await server.stream(trickle))[0] == ["é🙂"]


async def test_a_server_that_does_not_stream_still_streams(server):
    deltas, response = await server.stream(whole(content="all"))
    assert deltas == ["all"]
    assert response.token_usage.total_tokens is None


@pytest.mark.parametrize(
    "reply",
    [
        [delta(content="half")],
        [delta(content="half"), 'data: {"choi'],
        [delta(content="half"), {"error": {"message": "boom"}}, DONE],
        [delta("error", content="half"), DONE],
        [DONE],
        ["data: [1]"],
        {"error": "boom"},
        {"choices": []},
    ],
)
async def test_a_broken_reply_is_a_failure_and_never_a_short_success(server, reply):
    with pytest.raises(DriverError) as caught:
        await server.stream(reply)
    assert caught.value.retryable


@pytest.mark.parametrize(
    ("reply", "stop", "text"),
    [
        (whole("length", tool_calls=[{"function": {"name": "f"}}]), "length", ""),
        (whole(refusal="No."), "refusal", "No."),
        (whole("content_filter"), "refusal", ""),
    ],
)
async def test_cuts_and_refusals_are_reported(server, reply, stop, text):
    response = await server.ask(reply)
    assert (response.stop_reason, response.text) == (stop, text)


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
async def test_reasoning_goes_back_to_its_model_and_is_never_text(server, name):
    signature = {"google": {"thought_signature": "sig"}}
    detail = {"type": "reasoning.text", "index": 0}
    deltas, response = await server.stream(
        [
            delta(**{name: "Let me "}, reasoning_details=[{**detail, "text": "Let me "}]),
            delta(**{name: "see"}, reasoning_details=[{**detail, "text": "see", "signature": "s"}]),
            piece("{}", "f", id="a", extra_content=signature),
            DONE,
        ]
    )
    assert (deltas, response.text) == ([], "")
    assert (server.reasoning, response.reasoning) == (["Let me ", "see"], "Let me see")
    said = (await server.sent(follow_up(response)))["messages"][-1]
    assert said[name] == "Let me see"
    assert said["reasoning_details"] == [{**detail, "text": "Let me see", "signature": "s"}]
    assert said["tool_calls"][0]["extra_content"] == signature

    elsewhere = follow_up(response).model_copy(update={"runtime_hints": {"model": "other"}})
    assert "Let me" not in str(await server.sent(elsewhere))


async def test_thinking_parts_of_the_content_are_not_text(server):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Yes"}]
    response = await server.ask(whole(content=parts))
    assert response.text == "Yes"
    assert (await server.sent(follow_up(response)))["messages"][-1]["content"] == parts


async def test_attachments_become_parts(server):
    files = [
        Attachment(media_type="image/png", data=b"png"),
        Attachment(media_type="application/pdf", data=b"pdf", name="a.pdf"),
        Attachment(media_type="text/csv", data="\ufeffa,é\r\n".encode(), name="a.csv"),
    ]
    body = await server.sent(RuntimeRequest("Hi", attachments=files))
    pdf = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,cGRm"}
    assert body["messages"][0]["content"][1:] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}},
        {"type": "file", "file": pdf},
        {"type": "text", "text": "a.csv:\na,é\n"},
    ]


async def test_a_document_by_url_is_refused_with_the_way_out(server):
    link = Attachment(media_type="application/pdf", url=server.url)
    with pytest.raises(DriverError, match="Attach its bytes"):
        await server.sent(RuntimeRequest("Hi", attachments=[link]))


@pytest.mark.parametrize("second", ["f", "g"])
async def test_two_calls_with_one_index_and_one_id_stay_apart(server, second):
    same = {"id": "a", "index": 0}
    events = [piece('{"x":1}', "f", **same), piece("", second, **same), piece('{"x":2}', **same)]
    _, response = await server.stream([*events, piece("", second, **same), DONE])
    assert response.tool_calls == [ToolCall("a", "f", {"x": 1}), ToolCall("a", second, {"x": 2})]


@pytest.mark.parametrize(
    "reply",
    [
        whole("abort", content="half"),
        whole("insufficient_system_resource", content="half"),
        whole(content=None),
        [delta(role="assistant", content=""), delta("stop"), DONE],
    ],
)
async def test_an_aborted_or_empty_reply_is_a_failed_call(server, reply):
    with pytest.raises(DriverError, match=r"ended with|no content") as caught:
        await server.ask(reply)
    assert caught.value.retryable


async def test_a_model_may_say_nothing_after_its_tools_or_before_a_stop_sequence(server):
    history = [Message("assistant", tool_calls=[ToolCall("a", "f")]), Message("tool", "Sent.")]
    for fields in ({"conversation_history": history}, {"runtime_hints": {"stop": "."}}):
        assert (await server.ask(whole(), RuntimeRequest("Hi", **fields))).text == ""


async def test_the_messages_around_an_empty_reply_are_joined(server):
    history = [Message("assistant", " "), Message("user", "Again")]
    body = await server.sent(RuntimeRequest("Hi", conversation_history=history))
    assert body["messages"] == [{"role": "user", "content": "Hi\n\nAgain"}]


async def test_think_tags_are_reasoning_whole_and_streamed(server):
    events = [delta(content=text) for text in ("<thi", "nk>Hm</th", "ink>\n", "Yes")]
    deltas, streamed = await server.stream([*events, DONE])
    assert (deltas, server.reasoning) == (["Yes"], ["Hm"])
    assert streamed == await server.ask(whole(content="<think>Hm</think>\nYes"))
    assert (streamed.text, streamed.reasoning) == ("Yes", "Hm")


async def test_reasoning_that_splits_an_emoji_can_be_stored(server):
    events = [delta(reasoning="\ud83d"), delta(reasoning="\ude42"), delta("stop", content="a")]
    assert "🙂" in (await server.ask(events)).model_dump_json()


@pytest.mark.parametrize(
    ("usage", "counted"),
    [
        ({"total_tokens": 109}, (74, 62, None)),
        ({"total_tokens": 47, "num_cached_tokens": 30}, (12, None, 30)),
        ({"total_tokens": 0, "prompt_cache_hit_tokens": 30}, (12, None, 30)),
    ],
)
async def test_thinking_and_cache_are_counted_wherever_they_are_reported(server, usage, counted):
    usage = {"prompt_tokens": 35, "completion_tokens": 12, **usage}
    used = (await server.ask({**whole(content="a"), "usage": usage})).token_usage
    assert (used.output_tokens, used.reasoning_tokens, used.cached_tokens) == counted


async def test_citations_and_logprobs_are_collected_from_a_stream(server):
    source = {"url": "https://a.example", "title": "A", "start_index": 0, "end_index": 2}
    events = [delta(content="a"), delta(content="b")]
    for event, token in zip(events, "ab", strict=True):
        event["choices"][0]["logprobs"] = {"content": [{"token": token, "logprob": -0.5}]}
    events.append(delta("stop", annotations=[{"type": "url_citation", "url_citation": source}]))
    _, reply = await server.stream(events, RuntimeRequest("Hi", runtime_hints={"logprobs": True}))
    assert server.bodies[0]["logprobs"] is True
    assert reply.logprobs == [TokenLogprob("a", -0.5), TokenLogprob("b", -0.5)]
    assert reply.citations == [Citation(url="https://a.example", title="A", start=0, end=2)]


async def test_a_tool_call_that_groq_refuses_is_the_models_slip(server):
    def refusal(generation):
        return {"error": {"code": "tool_use_failed", "failed_generation": generation}}

    bad = refusal('{"name": "f", "arguments": {"x": "one"}}')
    for reply in (web.json_response(bad, status=400), [bad]):
        assert (await server.ask(reply)).tool_calls == [ToolCall("", "f", {"x": "one"})]
    with pytest.raises(DriverError) as caught:
        await server.ask(web.json_response(refusal("<function=f>"), status=400))
    assert (caught.value.retryable, caught.value.reason) == (True, "invalid_input")


async def test_a_gateway_that_wants_the_caps_newer_name_keeps_the_cap(server):
    said = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    server.replies.append(web.json_response({"error": {"message": said}}, status=400))
    hints = {"model": "behind-a-gateway", "max_tokens": 9}
    reply = await server.ask(whole(content="a"), RuntimeRequest("Hi", runtime_hints=hints))
    assert (server.bodies[-1]["max_completion_tokens"], reply.dropped) == (9, [])


async def test_a_call_is_not_sent_again_once_its_text_was_shown(server):
    late = {"error": {"code": 400, "message": "temperature is not supported"}}
    request = RuntimeRequest("Hi", runtime_hints={"temperature": 0})
    with pytest.raises(DriverError, match="temperature"):
        await server.stream([delta(content="half"), late], request)
    assert len(server.bodies) == 1
