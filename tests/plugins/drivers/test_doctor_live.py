"""``crewmaster doctor`` against the stand-ins."""

import asyncio
import json

import pytest

from crewmaster_cli import main


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("crewmaster_cli.commands.doctor._plugins", list)  # which imports them all

    async def check(settings, *flags):
        (tmp_path / "crewmaster.yaml").write_text(json.dumps(settings))
        code = await asyncio.to_thread(main, ["doctor", "--json", *flags])
        return code, json.loads(capsys.readouterr().out)["checks"]

    return check


def setting(provider):
    where = {"base_url": provider.url, "api_key": "unused", "hosted": provider.kind.hosted}
    if provider.kind.api == "messages":
        return {"use": f"anthropic:{provider.model}", **where}
    return {"use": f"openai:{provider.model}", **where}


def able(provider):
    provider.say("Hello.").say("Hello.").say('{"colour": "white"}')
    return provider.say(calls=[("a", "temperature", '{"city": "Oslo"}')]).say("7 degrees.")


def outcomes(checks, provider):
    live = (each for each in checks if each["check"].startswith("live "))
    return {
        each["check"][5:]: (each["status"], each["message"].partition("): ")[2])
        for each in live
        if provider.model in each["message"]
    }


async def test_the_default_its_fallback_and_an_agents_own_runtime_are_tried(stand_in, doctor):
    first, fallback, own = [able(await stand_in(n)) for n in ("openai", "deepseek", "claude")]
    settings = {
        "runtime": [setting(first), setting(fallback)],
        "runtime_hints": {"temperature": 0},
        "agents": {"critic": {"runtime": setting(own)}, "writer": {}},
    }
    assert (await doctor(settings))[0] == 0
    assert first.bodies == fallback.bodies == own.bodies == []

    code, checks = await doctor(settings, "--live")
    works = dict.fromkeys(("text", "stream", "type", "tool"), ("ok", "It works."))
    cold = dict.fromkeys(works, ("warning", "It works. Dropped: temperature."))
    assert outcomes(checks, first) == outcomes(checks, own) == cold
    stated = ("warning", "It works. Dropped: response_format.")
    assert outcomes(checks, fallback) == works | {"type": stated}
    assert (code, [len(each.bodies) for each in (first, fallback, own)]) == (0, [5, 5, 5])
    assert [bool(body.get("stream")) for body in first.bodies] == [False, True, False, False, False]


async def test_a_model_that_ignores_types_and_tools_is_found_out(stand_in, doctor):
    provider = await stand_in("vllm")
    for _ in range(5):
        provider.say("Hello.")
    code, checks = await doctor({"runtime": setting(provider)}, "--live")
    found = [status for status, _ in outcomes(checks, provider).values()]
    assert (code, found) == (1, ["ok", "ok", "error", "warning"])


async def test_a_runtime_that_is_down_gets_one_call_and_the_next_is_tried(
    provider, stand_in, doctor
):
    provider.say(status=503)
    down, up = {"use": "openai:down", "base_url": provider.url}, able(await stand_in("vllm"))
    code, checks = await doctor({"runtime": [down, setting(up)]}, "--live")
    (fault,) = [each for each in checks if each["status"] == "error"]
    assert (code, fault["check"], "Not now" in fault["message"]) == (1, "live text", True)
    assert (len(provider.bodies), len(outcomes(checks, up))) == (1, 4)


async def test_a_stream_that_breaks_is_an_error(provider, doctor):
    provider.say("Hello.").say("Hel", stop="broken").say('{"colour": "white"}')
    _, checks = await doctor({"runtime": {"use": "openai:m", "base_url": provider.url}}, "--live")
    assert [each["check"] for each in checks if each["status"] == "error"] == ["live stream"]


async def test_a_model_with_no_list_price_is_named_unless_the_user_priced_it(doctor):
    runtime = [
        {"use": "openai:gpt-4o", "api_key": "unused"},
        *({"use": f"openai:{name}", "base_url": "http://127.0.0.1:1"} for name in ("o3", "mine")),
    ]
    prices = {"*": "auto", "mine": {"input": 1, "output": 1}}
    _, checks = await doctor({"runtime": runtime, "prices": prices})
    said = [each["message"] for each in checks if each["check"] == "prices"]
    assert said == ["Loaded ListPrices.", "'auto' has no price for openai:o3."]
