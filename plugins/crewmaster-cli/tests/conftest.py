import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from crewmaster import BlockNotFoundError, PromptBlock, hookimpl
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.plugins import register, unregister
from crewmaster.testing import ScriptedDriver
from crewmaster_cli import main

PIPELINE = '''
from pydantic import BaseModel
from crewmaster import AgentConfig, Attachment, Operation, ask_person, tool

class Brief(BaseModel):
    topic: str
    tone: str = "calm"
    pictures: list[Attachment] = []

class Outline(BaseModel):
    chapters: list[str]

class Text(BaseModel):
    body: str

writer, critic = AgentConfig("writer"), AgentConfig("critic")
outline = Operation("outline", Outline, agent=writer, consumes=[Brief],
                    task="Outline {{ deps.brief.topic }}, {{ deps.brief.tone }}.")
text = Operation("text", Text, agent=critic, consumes=[Outline],
                 task="Write {{ deps.outline.chapters[0] }} in {{ cfg.language }}.")
book = Operation("book", Text, sub_operations=[outline, text])

paid = []

@tool(needs_approval=True)
def pay(amount: int) -> str:
    """Pay."""
    paid.append(amount)
    return "paid"

class Tools:
    def scopes(self): return ["shop"]
    async def list_tools(self, scope): return [pay, ask_person]
    async def search_tools(self, text, scopes, k): return []

tools = Tools()
buyer = AgentConfig("buyer", default_tool_scope="shop")
shop = Operation("shop", str, agent=buyer, task="Buy.")
'''
CONFIG = "pipeline: story:book\nruntime: scripted\njournal: kept://runs\ncfg:\n  language: en\n"


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Shelf:
    """A block store with no source text, history or push."""

    def __init__(self, texts):
        self.texts = texts

    def resolve(self, uri):
        if uri not in self.texts:
            raise BlockNotFoundError(f"There is no block '{uri}'.")
        return PromptBlock.parse(uri, self.texts[uri], file=uri.removeprefix("blocks://"))

    def list(self):
        return sorted(self.texts)


class Workshop:
    """A project in the working folder, with plugins that the test can look into."""

    def __init__(self, capsys, monkeypatch):
        self._capsys, self._monkeypatch = capsys, monkeypatch
        self.journal, self.blocks, self.drivers = MemoryJournal(), {}, []
        self.script({"outline": {"chapters": ["Tides", "Waves"]}, "text": {"body": "Año 日本"}})

    def script(self, script):
        self.driver = ScriptedDriver(script)

    @property
    def prompts(self):
        return [request.instructions for request in self.driver.requests]

    def write(self, name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def append(self, name, text):
        self.write(name, Path(name).read_text() + text)

    def __call__(self, *arguments, typed="", terminal=False):
        stdin = io.TextIOWrapper(io.BytesIO(typed.encode()), encoding="utf-8")
        stdin.isatty = lambda: terminal
        self._monkeypatch.setattr(sys, "stdin", stdin)
        ended = Ended(main(arguments), *self._capsys.readouterr())
        assert "Traceback" not in ended.err
        return ended

    @hookimpl
    def crewmaster_drivers(self):
        workshop = self

        class Driver:
            def __init__(self, model, api_key=None):
                self.model = model or "plain"

            async def execute(self, request):
                return await workshop.driver.execute(request)

            def astream(self, request):
                workshop.drivers.append(self.model)
                return workshop.driver.astream(request)

        return {"scripted": Driver}

    @hookimpl
    def crewmaster_journals(self):
        return {"kept": lambda url: self.journal}

    @hookimpl
    def crewmaster_block_stores(self):
        return {"shelf": lambda url: Shelf(self.blocks)}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    workshop = Workshop(capsys, monkeypatch)
    workshop.write("story.py", PIPELINE)
    workshop.write("crewmaster.yaml", CONFIG)
    workshop.write("brief.yaml", "topic: the sea\n")
    register(workshop)
    yield workshop
    unregister(workshop)
    sys.modules.pop("story", None)
