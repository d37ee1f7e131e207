import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from crewmaster import (
    Agent,
    AgentConfig,
    Attachment,
    Citation,
    ConfigurationError,
    ExecutionConfig,
    Message,
    Operation,
    RuntimeRequest,
    RuntimeResponse,
    RuntimeStreamChunk,
    ToolCall,
    execute,
    execute_stream,
    run,
    tool,
)
from crewmaster.execution.middleware import ModelCall
from crewmaster.testing import ScriptedDriver
from crewmaster_middleware import Redact

MAIL = "ana@example.com"


class Contact(BaseModel):
    name: str


def ask(produces=str):
    return Operation("ask", produces, agent=AgentConfig("clerk"), task="{{ cfg.text }}")


def config(text, redact, **more):
    return ExecutionConfig(cfg={"text": text}, middleware=[redact], **more)


async def through(redact, *messages, reply=None, scope=""):
    """Return the messages that were sent, and the reply. By default it repeats the last one."""
    sent = []

    async def provider(call):
        sent.extend(call.request.messages)
        return reply or RuntimeResponse(text=sent[-1].content)

    history = [Message("user", each) if isinstance(each, str) else each for each in messages]
    call = ModelCall(RuntimeRequest("", conversation_history=history), scope=scope)
    return sent, await redact.model_call(call, provider)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Write to '{MAIL}', or {MAIL}.", "Write to '[EMAIL_1]', or [EMAIL_1]."),
        ("o'neil+x@mail.example.co.uk josé@example.es", "[EMAIL_1] [EMAIL_2]"),
        (f"请发给{MAIL}谢谢", "请发给[EMAIL_1]谢谢"),
        ("+44 20 7946 0958, (415) 555-0132 or 415.555.0199", "[PHONE_1], [PHONE_2] or [PHONE_3]"),
        ("Call 555-123-4567 or 2025550143.", "Call [PHONE_1] or [PHONE_2]."),
        ("[415-555-0132] no4111 - 1111 - 1111 - 1111", "[[PHONE_1]] no[CARD_1]"),
        ("tel:+14155550132", "tel:[PHONE_1]"),
        ("nguyễn@example.com /?to=ana%40example.com&n=1", "[EMAIL_1] /?to=[EMAIL_2]&n=1"),
        ("4111\u202f1111\u202f1111\u202f1111 or 415\u2009555\u20090132", "[CARD_1] or [PHONE_1]"),
        ("4111\u20111111\u20111111\u20131111 or 4111 1111\r\n1111 1111", "[CARD_1] or [CARD_2]"),
        ("I rang +44 20 7946 0958 2 times", "I rang [PHONE_1] 2 times"),
        ("On 03/15/2024 415-555-0132 rang", "On 03/15/2024 [PHONE_1] rang"),
        ("1. 415-555-0132\n2. 415-555-0199", "1. [PHONE_1]\n2. [PHONE_2]"),
        (repr({"to": f"a\n{MAIL}"}), r"{'to': 'a\n[EMAIL_1]'}"),
        ("4111 1111 1111 1111 12/29, 3782-822463-10005", "[CARD_1] 12/29, [CARD_2]"),
        ("In 2024 4111111111111111 expired", "In 2024 [CARD_1] expired"),
        (rf'{{"to": "a\n{MAIL}\t4111111111111111"}}', r'{"to": "a\n[EMAIL_1]\t[CARD_1]"}'),
    ],
)
async def test_values_go_out_as_placeholders_and_come_back(text, expected):
    (sent,), reply = await through(Redact(), text)
    assert (sent.content, reply.text) == (expected, text)


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112 fails the check",
        "A column:\n4111\n1111\n1111\n1111",
        "On 2024-03-15 10:30:00, or 03/15/2024, at 1700000000",
        "It costs $1,234,567.89 or 1234567.891; order 1234567",
        "192.168.100.200 runs pkg@1.2.3, and pi is 3.141592653589793",
    ],
)
async def test_other_numbers_stay(text):
    assert (await through(Redact(), text))[0][0].content == text


async def test_national_numbers_follow_the_regions():
    (sent,), _ = await through(Redact(regions=["GB", "FR"]), "020 7946 0958, 01 99 00 12 34")
    assert sent.content == "[PHONE_1], [PHONE_2]"


async def test_text_that_looks_like_a_placeholder_stays_text():
    sent, reply = await through(Redact(), f"[EMAIL_1] {MAIL}", f"[EMAIL_2] [EMAIL_1] {MAIL}")
    assert [each.content for each in sent] == [
        "[EMAIL_1] [EMAIL_2]",
        "[TEXT_1] [EMAIL_1] [EMAIL_2]",
    ]
    assert reply.text == f"[EMAIL_2] [EMAIL_1] {MAIL}"


PIECES = [MAIL, "b@example.org", "[EMAIL_1]", "[EMAIL_2]", "[TEXT_1]", "[", "]", " ", "é", "\n"]


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(st.sampled_from(PIECES), min_size=1).map("".join), min_size=2, max_size=4))
async def test_a_longer_conversation_starts_as_the_shorter_one_did(texts):
    before, _ = await through(Redact(), *texts[:-1])
    after, reply = await through(Redact(), *texts)
    assert (after[:-1], reply.text) == (before, texts[-1])
    assert not any(MAIL in each.content for each in after)


@pytest.mark.parametrize("secret", [None, "sixteen letters or more"])
async def test_one_users_placeholder_gives_another_nothing(secret):
    redact = Redact(secret=secret)
    (first,), _ = await through(redact, MAIL)
    assert (await through(redact, first.content))[1].text == first.content != MAIL


async def test_a_secret_makes_placeholders_the_same_throughout_a_scope():
    async def last(*texts, scope="a", secret="sixteen letters or more"):
        return (await through(Redact(secret=secret), *texts, scope=scope))[0][-1].content

    assert await last(MAIL) == await last("b@example.org", MAIL)
    others = await last(MAIL, scope="b"), await last(MAIL, secret="another long secret")
    assert len({await last(MAIL), *others}) == 3


async def test_tools_get_the_originals_and_the_provider_never_does():
    got = []

    def send(to: str, card: int) -> dict:
        got.append((to, card))
        return {"log": f"sent\n{to}\ncopy@example.org"}

    call = ToolCall("1", "send", {"to": "[EMAIL_1]", "card": "[CARD_1]"})
    driver = ScriptedDriver([call, "Sent to [EMAIL_1] and [EMAIL_2]."])
    agent = Agent(driver, tools=[send], middleware=["redact"])
    result = await agent.run(f"Bill {MAIL} on 4111111111111111")
    assert got == [(MAIL, 4111111111111111)]
    assert result.text == f"Sent to {MAIL} and copy@example.org."
    *_, asked, answered = driver.requests[1].messages
    assert asked.tool_calls == (call,)
    assert json.loads(answered.content) == {"log": "sent\n[EMAIL_1]\n[EMAIL_2]"}


async def test_a_resumed_run_goes_on_with_the_same_placeholders():
    got = []

    @tool(needs_approval=True)
    def send(to: str) -> str:
        got.append(to)
        return f"Sent to {to}."

    class Desk:
        def scopes(self):
            return ["desk"]

        async def list_tools(self, scope):
            return [send]

    operation, text = ask().model_copy(update={"tool_scope": "desk"}), f"b@example.org, {MAIL}"
    first = ScriptedDriver([ToolCall("1", "send", {"to": "[EMAIL_2]"})])
    settings = config(text, Redact(), journal="memory", tools=[Desk()])
    paused = await run(operation, None, first, config=settings)
    (question,) = paused.interrupts
    second = ScriptedDriver(["Told [EMAIL_2]."])
    again = settings.replace(middleware=Redact(), run_id=paused.run_id, answers={question.id: True})
    assert await execute(operation, None, second, config=again) == f"Told {MAIL}."
    assert (question.arguments, got) == ({"to": MAIL}, [MAIL])
    said = [each.content for each in second.requests[0].messages]
    assert said == ["[EMAIL_1], [EMAIL_2]", "", "Sent to [EMAIL_2]."]


class ByTheLetter(ScriptedDriver):
    async def astream(self, request):
        reply = await self.execute(request)
        for letter in reply.text:
            yield RuntimeStreamChunk("text_delta", content=letter)
        yield RuntimeStreamChunk("final", output=reply)


async def test_a_placeholder_that_is_split_between_deltas_is_restored():
    driver = ByTheLetter(["To [EMAIL_1], [not] [EMAIL_9] [EM"])
    chunks = [c async for c in execute_stream(ask(), None, driver, config=config(MAIL, Redact()))]
    deltas = [each.content for each in chunks if each.kind in ("text_delta", "retry")]
    assert deltas[:4] == ["T", "o", " ", MAIL]
    assert "".join(deltas) == chunks[-1].output == f"To {MAIL}, [not] [EMAIL_9] [EM"


async def test_a_value_is_escaped_in_json_and_hidden_again_when_the_model_is_asked_again():
    name, redact = 'Al "Bo" C:\\new', Redact(patterns={"name": r"(?<=Name: ).+"})
    driver = ByTheLetter(['{"nam": "[NAME_1]"}', '{"name": "[NAME_1]"}'])
    stream = execute_stream(ask(Contact), None, driver, config=config(f"Name: {name}", redact))
    chunks = [each async for each in stream]
    (retry,) = [index for index, each in enumerate(chunks) if each.kind == "retry"]
    shown = "".join(each.content for each in chunks[retry:] if each.kind == "text_delta")
    assert chunks[-1].output == Contact(name=name) == Contact.model_validate_json(shown)
    assert driver.requests[1].messages[1].content == '{"nam": "[NAME_1]"}'
    assert "Bo" not in repr([each.content for each in driver.requests[1].messages])


async def test_every_part_of_a_reply_is_restored():
    reply = RuntimeResponse(
        Contact(name="[EMAIL_1]"),
        text="[EMAIL_1] wrote it.",
        reasoning="Ask [EMAIL_1].",
        tool_calls=[ToolCall("1", "send", '{"to": "[EMAIL_1]"}')],
        citations=[Citation(quote="by [EMAIL_1]", start=10, end=15)],
    )
    _, reply = await through(Redact(), MAIL, reply=reply)
    (citation,) = reply.citations
    assert (reply.output, reply.reasoning) == ({"name": MAIL}, f"Ask {MAIL}.")
    assert json.loads(reply.tool_calls[0].arguments) == {"to": MAIL}
    assert (citation.quote, reply.text[citation.start : citation.end]) == (f"by {MAIL}", "wrote")


async def test_signed_reasoning_goes_back_untouched_while_its_placeholders_hold():
    signed = {"acme": [{"thinking": "Ask [EMAIL_1].", "signature": "x"}]}
    _, reply = await through(Redact(), MAIL, reply=RuntimeResponse(provider_data=signed))
    earlier = Message("assistant", "Yes.", provider_data=reply.provider_data)
    assert (await through(Redact(), MAIL, earlier))[0][1].provider_data == signed
    assert (await through(Redact(), "b@example.org", earlier))[0][1].provider_data is None
    unredacted = Message("assistant", "Yes.", provider_data={"acme": f"Ask\n{MAIL}."})
    assert (await through(Redact(), "Hello", unredacted))[0][1].provider_data is None


async def test_text_files_are_redacted_and_images_are_not():
    table = Attachment(media_type="text/csv", data=b"\xff," + MAIL.encode(), name=f"{MAIL} 1.csv")
    image = Attachment(media_type="image/png", data=MAIL.encode())
    (sent,), _ = await through(Redact(), Message("user", "See", attachments=(table, image)))
    assert [each.data for each in sent.attachments] == [b"\xff,[EMAIL_1]", MAIL.encode()]
    assert sent.attachments[0].name == "[EMAIL_1] 1.csv"


async def test_it_is_set_up_from_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "first_word.py").write_text("def find(text):\n    yield 0, 3, 'first name'")
    (tmp_path / "crewmaster.yaml").write_text(
        "cfg: {text: 'Ana, AC-12 and Ana'}\n"
        "middleware: [{use: redact, detector: 'first_word:find', patterns: {account: 'AC-\\d+'}}]"
    )
    driver = ScriptedDriver(["[ACCOUNT_1]"])
    settings = ExecutionConfig.from_file(tmp_path / "crewmaster.yaml")
    assert await execute(ask(), None, driver, config=settings) == "AC-12"
    assert driver.requests[0].instructions == "[FIRST_NAME_1], [ACCOUNT_1] and [FIRST_NAME_1]"


async def test_reuse_follows_the_settings(tmp_path):
    driver = ScriptedDriver(["one", "two"])
    shared = {"journal": "memory", "reuse": True, "scope": str(tmp_path)}
    choices = Redact(), Redact(), Redact(patterns={"id": "x"})
    said = [await execute(ask(), None, driver, config=config(MAIL, r, **shared)) for r in choices]
    assert said == ["one", "one", "two"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": ["emial"]}, "Did you mean 'email'"),
        ({"regions": ["UK"]}, "no region 'UK'"),
        ({"patterns": {"id": "("}}, "'id' is invalid"),
        ({"patterns": ["a"]}, "must map"),
        ({"detector": "nowhere:find"}, "No module named 'nowhere'"),
        ({"secret": "short"}, "16 characters"),
    ],
)
def test_a_wrong_setting_is_named(options, message):
    with pytest.raises(ConfigurationError, match=message):
        Redact(**options)


async def test_a_detector_that_gives_no_spans_sends_nothing():
    with pytest.raises(ConfigurationError, match="start, end, kind"):
        await through(Redact(detector=str.split), "Ana")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
async def test_a_file_that_windows_saved_is_redacted(encoding):
    table = Attachment(media_type="Text/CSV", data=f"\ufeffé,{MAIL}".encode(encoding))
    (sent,), _ = await through(Redact(), Message("user", "See", attachments=(table,)))
    assert sent.attachments[0].data.decode("utf-16") == "é,[EMAIL_1]"
