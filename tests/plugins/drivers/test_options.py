"""A stored result is reused only by a driver object that would answer the same."""

import pytest
from pydantic_ai.models.test import TestModel as Model

from crewmaster import AgentConfig, ExecutionConfig, Operation, execute
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster_driver_anthropic import AnthropicDriver
from crewmaster_driver_local import LocalDriver
from crewmaster_driver_openai import OpenAIDriver
from crewmaster_driver_pydantic_ai import PydanticAIDriver

SECRETS = {"api_key": "unused", "headers": {"X-Team": "hunter2"}}


def test_defaults_secrets_and_what_changes_no_answer_are_no_options():
    drivers = [
        OpenAIDriver("m", api="responses", hosted=True, **SECRETS),
        OpenAIDriver("m", base_url="http://127.0.0.1:1"),
        AnthropicDriver("m", cache=True, **SECRETS),
        LocalDriver(threads=1),
        PydanticAIDriver("openai-chat:m", api_key="unused"),
        PydanticAIDriver(Model(settings={"timeout": 1, "extra_headers": SECRETS["headers"]})),
    ]
    assert [each.options for each in drivers] == [{}] * len(drivers)


def test_a_local_models_sizes_and_a_given_models_settings_are_options():
    sizes = {"context_size": 512, "max_tokens": 9}
    assert LocalDriver(**sizes).options == sizes
    assert PydanticAIDriver(Model(settings={"temperature": 0})).options == {"temperature": 0}


@pytest.mark.parametrize(
    ("name", "through", "other"),
    [
        ("vllm", None, {"enforce_schemas": False}),
        ("vllm", "pydantic-ai", {"learn_from_refusals": False}),
        ("claude", None, {"thinking": False}),
        ("claude", None, {"thinking": 2000}),
    ],
)
async def test_other_options_ask_again_and_the_same_ones_reuse(stand_in, name, through, other):
    provider = (await stand_in(name)).say("First.").say("Second.")
    task = Operation("task", str, agent=AgentConfig("a"), task="Go.")
    config = ExecutionConfig(journal=MemoryJournal(), reuse=True)
    said = [
        await execute(task, default_runtime=provider.driver(through, **options), config=config)
        for options in ({}, {}, other, other)
    ]
    assert said == ["First.", "First.", "Second.", "Second."]
