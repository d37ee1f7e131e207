import json
import subprocess
import sys

import pytest

from crewmaster.errors import ConfigurationError, DriverError
from crewmaster.execution.runtime import Attachment, Message, RuntimeRequest, TokenUsage, ToolCall
from crewmaster.plugins import load_driver
from crewmaster.tools.models import ToolSchema
from crewmaster_driver_local import LocalDriver, model_path
from crewmaster_driver_local.chat import chat_body, with_results_as_text
from crewmaster_driver_local.convert import Checkpoint
from crewmaster_driver_local.grammar import answer_schema
from crewmaster_driver_local.reply import Reply, response_from
from crewmaster_http import Refusals

WITH_TOOLS = RuntimeRequest("Go.", tools=[ToolSchema("add", "Adds numbers.")])


def test_making_the_default_driver_loads_nothing_heavy():
    script = (
        "import sys, crewmaster.plugins as p; print(p.load_driver('local').model, "
        "{'xllamacpp', 'huggingface_hub', 'numpy', 'httpx2'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.strip() == "HuggingFaceTB/SmolLM2-360M-Instruct set()"


def test_a_file_on_disk_wins_over_a_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "owner/repo/model.gguf"
    file.parent.mkdir(parents=True)
    file.write_bytes(b"GGUF")
    assert model_path("local:owner/repo/model.gguf") == model_path(str(file)) == file


def test_every_part_of_a_split_hub_file_is_fetched(tmp_path, monkeypatch):
    fetched = []

    def download(repository, name):
        fetched.append((repository, name))
        return str(tmp_path / name)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    parts = [f"q4/m-0000{n}-of-00002.gguf" for n in (1, 2)]
    assert model_path(f"local:acme/big/{parts[1]}") == tmp_path / parts[0]
    assert fetched == [("acme/big", part) for part in parts]


def test_a_failed_download_says_what_to_check(monkeypatch):
    def download(repository, name):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(DriverError, match=r"acme/big/m\.gguf.*network.*no route"):
        model_path("acme/big/m.gguf")


@pytest.mark.parametrize(
    ("spec", "options", "cause"),
    [
        ("local:absent.gguf", {}, "does not exist"),
        ("local:page.gguf", {}, "not a GGUF"),
        ("local:llama3", {}, "names no model"),
        ("local", {"context_size": 0}, "context_size"),
        ("local", {"thread": 2}, "Did you mean 'threads'"),
    ],
)
def test_mistakes_are_reported_before_any_call(tmp_path, monkeypatch, spec, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.gguf").write_text("<html>")
    with pytest.raises(ConfigurationError, match=cause):
        load_driver(spec, **options)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "qwen2"}, "architecture is qwen2"),
        ({"model_type": "llama", "rope_scaling": {"rope_type": "llama3"}}, "rotary"),
        ({"model_type": "llama"}, "tokenizer is not"),
    ],
)
def test_a_checkpoint_that_would_convert_wrongly_is_refused(tmp_path, config, cause):
    for name, data in (("config", config), ("tokenizer", {}), ("tokenizer_config", {})):
        (tmp_path / f"{name}.json").write_text(json.dumps(data))
    with pytest.raises(ConfigurationError, match=rf"{cause}.*FILE\.gguf"):
        Checkpoint(tmp_path, "acme/model")


async def test_an_attachment_is_refused_not_dropped():
    image = Attachment(media_type="image/png", data=b"png")
    with pytest.raises(DriverError, match="text only"):
        await LocalDriver().execute(RuntimeRequest("Look.", attachments=[image]))


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [
        (r"^#[0-9a-f]{6}$", r"^#[0-9a-f]{6}$"),
        (r"^\d+\.[\w-]$", r"^[0-9]+\.[A-Za-z0-9_-]$"),
        *((each, None) for each in ("cat", "^.+$", r"^\S+$", "^(?=a)a$", "^[^a]$", "^a$|^b$")),
    ],
)
def test_a_pattern_is_spelt_out_or_left_to_the_kernel(pattern, kept):
    assert answer_schema({"type": "string", "pattern": pattern}).get("pattern") == kept


def test_roles_alternate_and_tools_are_described():
    history = [
        Message(
            "assistant", "On it.", tool_calls=[ToolCall("a", "add", {"x": 1}), ToolCall("b", "add")]
        ),
        Message("tool", "17", name="add", tool_call_id="a"),
        Message("tool", "x is missing", name="add", is_error=True),
    ]
    body = chat_body(WITH_TOOLS.model_copy(update={"conversation_history": history}))
    assert [each["role"] for each in body["messages"]] == ["user", "assistant", "user"]
    for part in (
        'Result of add({"x":1}): 17',
        "Error from add({}): x is missing",
        "add: Adds numbers.",
    ):
        assert part in body["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("text", "finish", "expected"),
    [
        ('{"answer": "té"}', "stop", ("té", 0, "stop")),
        ('{"answer": {"a": 1}}', "stop", ('{"a":1}', 0, "stop")),
        ('{"tool_calls": [{"name": "add", "arguments": {}}]}', "stop", ("", 1, "tool_calls")),
        ('{"tool_calls": [', "length", ('{"tool_calls": [', 0, "length")),
    ],
)
def test_a_reply_is_an_answer_or_calls_and_a_cut_one_calls_nothing(text, finish, expected):
    reply = response_from(WITH_TOOLS, text, finish, TokenUsage())
    assert (reply.text, len(reply.tool_calls), reply.stop_reason) == expected


def test_the_prompt_has_descriptions_and_only_the_patterns_that_sampling_cannot_enforce():
    fields = {
        "code": {"type": "string", "pattern": "^[xyz]+$", "description": "The postal code"},
        "word": {"type": "string", "pattern": "unanchored"},
    }
    body = chat_body(RuntimeRequest("Go.", output_schema={"type": "object", "properties": fields}))
    prompt = body["messages"][0]["content"]
    assert [each in prompt for each in ("postal", "unanchored", "xyz")] == [True, True, False]
    assert "xyz" in json.dumps(body["response_format"])


def test_a_tools_text_file_is_read_and_its_picture_is_mentioned():
    files = [
        Attachment(media_type="image/png", data=b"png", name="a.png"),
        Attachment(media_type="text/plain", data=b"the notes"),
    ]
    result = Message("tool", "Found", tool_call_id="a", name="look", attachments=files)
    parts = Refusals("local").for_call("m")
    request = with_results_as_text(RuntimeRequest("Hi", conversation_history=[result]), parts)
    (message,) = chat_body(request)["messages"]
    assert "Found\n[a.png (image/png) cannot be shown to you.]\nthe notes" in message["content"]
    assert parts.accept() == ["tool_attachments"]


def test_with_tools_on_offer_only_the_answers_tokens_have_logprobs():
    reply = Reply(RuntimeRequest("Hi", tools=[ToolSchema("f")]))
    assert reply.read({"choices": [{"delta": {"reasoning_content": "Hm"}}]}) == [
        ("reasoning_delta", "Hm")
    ]
    for token in ('{"', "answer", '":', ' "', "Par", "is", '"}'):
        logprobs = {"content": [{"token": token, "logprob": -1.0}]}
        reply.read({"choices": [{"delta": {"content": token}, "logprobs": logprobs}]})
    reply.read({"choices": [{"delta": {}, "finish_reason": "stop"}]})
    response = reply.response()
    assert [each.token for each in response.logprobs] == ["Par", "is"]
    assert (response.text, response.reasoning) == ("Paris", "Hm")
