import re
from typing import Any, get_origin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, create_model
from stage import Blocks, Brief, Draft, Score, flow, step

from crewmaster import (
    AgentConfig,
    Attachment,
    BlockError,
    BlockStoreError,
    ContextStore,
    ExecutionConfig,
    PromptBlock,
    PromptEngine,
    execute,
)
from crewmaster.testing import ScriptedDriver

CLEAN = "---\nkind: task\nrequires:\n  - ctx.role\n---\nOne\n---\nTwo"


def compose(text, files=(), **ctx):
    return PromptEngine(Blocks({"t.j2": text, **dict(files)})).compose(["blocks://t"], {"ctx": ctx})


async def request_for(operation, **arguments):
    driver = ScriptedDriver({Draft: Draft(text="drafted"), str: "ok"})
    await execute(operation, default_runtime=driver, **arguments)
    return driver.requests[-1]


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        "\n" + CLEAN + "\n\n",
        CLEAN.replace("---\n", "---  \n", 2),
        CLEAN.replace("\n  - ctx.role", " ctx.role"),
    ],
)
def test_a_block_as_people_save_it_reads_like_the_clean_one(saved):
    block = PromptBlock.parse("blocks://t.j2", saved)
    assert (block.kind, block.requires, block.content) == ("task", ("ctx.role",), "One\n---\nTwo")


@pytest.mark.parametrize(
    ("saved", "line", "cause"),
    [
        ("---\nkind: task\nBody", 1, "never closes"),
        ("---\nkind: task\ntitle: Part 1: Intro\n---\nBody", 3, "Quote the value"),
        ("---\nrequire: ctx.a\n---\nBody", 2, "Did you mean 'requires'"),
        ("One\nAño".encode("latin-1"), 2, "UTF-8"),
    ],
)
def test_a_broken_block_names_its_file_line_and_cause(saved, line, cause):
    with pytest.raises(BlockError, match=cause) as caught:
        PromptBlock.parse("blocks://t.j2", saved, file="prompts/t.j2")
    assert (caught.value.file, caught.value.line) == ("prompts/t.j2", line)


PIECES = ["---", "\n", "\r\n", " ", "\t", "\ufeff", "requires", "kind", ": ", "- ", "[", "]", "{"]
PIECES += [
    "&a ",
    "*a",
    "!!",
    "!!python/object:os.system ",
    "<<",
    "? ",
    '"',
    "|",
    "#",
    "\0",
    "é",
    "1",
]


@settings(max_examples=600)
@given(
    st.lists(st.sampled_from(PIECES), max_size=20).map("".join) | st.text(), st.binary(max_size=3)
)
def test_any_frontmatter_is_read_or_refused_and_never_leaks(header, tail):
    saved = f"---\n{header}\nmarker: 1\n---\nBody".encode(errors="replace") + tail
    try:
        block = PromptBlock.parse("blocks://t.j2", saved)
    except BlockError as error:
        line = error.line
        assert line is None or line >= 1
    else:
        assert "marker" not in block.content or "---" in header


@pytest.mark.parametrize(
    "value", ["{{ x }}", '{"ok": true}', "a < b & c", "日本語 ñ 😀", "{% raw %}"]
)
def test_a_value_arrives_exactly_as_given(value):
    assert compose("{{ ctx.value }}|{{ ctx.value | tojson }}", value=value).startswith(f"{value}|")
    assert "\\u" not in compose("{{ ctx | tojson }}", value=value)


def test_a_mappings_keys_beat_its_methods():
    assert compose("{{ ctx.values }} {{ ctx.items }}", values="ours", items="too") == "ours too"


def test_includes_go_through_the_store():
    assert compose("{% include 'blocks://a/b' %}", {"a/b.j2": "Hi {{ ctx.x }}"}, x=1) == "Hi 1"


@pytest.mark.parametrize(
    "text",
    [
        "{% include 'blocks://../x' %}",
        "{% include '/etc/passwd' %}",
        "{{ ctx.__class__ }}",
        "{{ ctx['__cla' ~ 'ss__'] }}",
        "{{ ''|attr('__class__') }}",
        "{% include 'blocks://t' %}",
    ],
)
def test_a_way_out_is_refused(text):
    with pytest.raises(ValueError, match=r"t\.j2:1"):
        compose(text)


def test_a_template_cannot_change_its_data():
    items = [1]
    assert compose("{% do ctx.items.append(2) %}{{ ctx.items | sum }}", items=items) == "3"
    assert items == [1]


def test_an_unmet_requirement_is_a_value_error():
    with pytest.raises(ValueError, match=r"t\.j2:4.*ctx\.role"):
        PromptEngine(Blocks({"t.j2": CLEAN})).validate_blocks(["blocks://t.j2"], {"ctx": {}})


def test_the_first_layer_wins_and_an_unreachable_one_is_not_passed_over():
    class Down:
        def resolve(self, uri):
            raise ConnectionError("postgresql://me:hunter2secret@db/blocks")

    top, base = Blocks({"a.j2": "top"}), Blocks({"a.j2": "base", "b.j2": "base"})
    assert PromptEngine([top, base]).compose(["blocks://a", "blocks://b"], {}) == "top\n\nbase"
    with pytest.raises(BlockStoreError) as caught:
        PromptEngine([Down(), base]).compose(["blocks://a"], {})
    assert "hunter2" not in str(caught.value)


async def test_the_identity_is_the_system_message():
    work = step("a", agent=AgentConfig("critic", ["blocks://me"]))
    request = await request_for(work, block_store=Blocks({"me.j2": "You judge."}))
    assert request.instructions == "You judge.\n\nDo a."
    assert [(m.role, m.content) for m in request.messages] == [
        ("system", "You judge."),
        ("user", "Do a."),
    ]


async def test_only_inputs_that_no_block_mentions_are_appended_and_never_store_data():
    last = step("last", str, "Use {{ deps.first.text }}.", consumes=[Draft, Brief, Score])
    store = ContextStore().register(Score, Score(points=42))
    pipeline = flow(step("first"), last)
    request = await request_for(pipeline, context_store=store, inputs=[Brief(topic="ñ")])
    assert request.instructions == 'Use drafted.\n\nbrief:\n{\n  "topic": "ñ"\n}'


async def test_an_attachment_in_an_input_is_sent_as_one():
    class Scan(BaseModel):
        page: Attachment

    page = Attachment(media_type="image/png", data=b"\x89PNG", name="page.png")
    request = await request_for(step("read", consumes=[Scan]), inputs=[Scan(page=page)])
    assert request.messages[0].attachments == (page,)
    assert page.base64 not in request.instructions


async def test_later_hints_win_and_nothing_is_added():
    agent = AgentConfig("a", runtime_hints={"seed": 2, "top_p": 2})
    config = ExecutionConfig(runtime_hints={"seed": 1, "top_p": 1, "stop": 1})
    request = await request_for(step("a", agent=agent, runtime_hints={"seed": 3}), config=config)
    assert request.runtime_hints == {"seed": 3, "top_p": 2, "stop": 1}


PLAIN = ["{{ ctx.a }}", "{{ctx.b.text}}", "{{ ctx.b }}", "{{ ctx.c }}", "{{ ctx.nope }}", "{", "}"]
PLAIN += ["{{ ctx.b.nope }}", "{{ ctx.items }}", "\n", " ", "x", "%", "#", "é", "\x85", "\u2028"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PLAIN), max_size=8).map("".join))
def test_a_template_of_only_paths_behaves_as_it_does_with_a_statement_in_it(text):
    def outcome(template):
        try:
            return compose(template, a=None, b=Draft(text="t"), c={2, 1}, items=[1.0])
        except ValueError as error:
            return str(error)

    assert outcome(f". {text}") == outcome(f"{{% if true %}}.{{% endif %}} {text}")


@pytest.mark.parametrize("annotation", [set[str], Any, list, list[Any], dict[str, Any], Any | None])
def test_a_set_prints_in_one_order_in_every_process(annotation):
    letters = set("qwertyuiop")
    value = {list: [letters], dict: {"k": letters}}.get(
        get_origin(annotation) or annotation, letters
    )
    text = compose("{{ ctx.box }}", box=create_model("Box", type=(annotation, ...))(type=value))
    assert re.findall(r'"(\w)"(?!:)', text) == sorted(letters)


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("{{ ctx.drafts | map(attribute='text') | tojson }}", '["a"]'),
        ("{{ ctx.counts.values() }}", "[\n  3\n]"),
        ("{{ 'x' ~ ctx.drafts[0] }}", 'x{\n  "text": "a"\n}'),
        ("{{ ctx.drafts[0] | indent(1) }}", '{\n   "text": "a"\n }'),
        ("{% for k, v in ctx.counts.items() %}{{ k }}{{ ctx.counts.items }}{% endfor %}", "items3"),
        ("{{ ctx.odd }}", '{\n  "text": "caf\ufffd"\n}'),
    ],
)
def test_data_never_prints_as_python(text, printed):
    odd = Draft.model_construct(text="caf\udce9")
    assert compose(text, drafts=[Draft(text="a")], counts={"items": 3}, odd=odd) == printed
