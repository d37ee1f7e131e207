import os

import pytest
from scripted_provider import Provider


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "AWS_")):
            monkeypatch.delenv(name)


@pytest.fixture
async def provider():
    async with Provider().serving() as scripted:
        yield scripted
