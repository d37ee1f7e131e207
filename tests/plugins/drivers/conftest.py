import os
from contextlib import AsyncExitStack

import pytest
from scripted_provider import Provider
from stand_ins import StandIn


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "AWS_")):
            monkeypatch.delenv(name)


@pytest.fixture
async def provider():
    async with Provider().serving() as scripted:
        yield scripted


@pytest.fixture
async def stand_in():
    async with AsyncExitStack() as stack:
        yield lambda name: stack.enter_async_context(StandIn(name).serving())
