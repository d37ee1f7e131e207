"""Types, stand-ins and shorthands that the kernel's tests share. They need no plugin."""

import json

from pydantic import BaseModel

from crewmaster import AgentConfig, BlockNotFoundError, Operation, PromptBlock, ToolCall
from crewmaster.agents.prompts.block import block_names
from crewmaster.runner.remote import Outpost

AGENT = AgentConfig("writer")


class Brief(BaseModel):
    topic: str


class Draft(BaseModel):
    text: str


class Score(BaseModel):
    points: int


class Chapter(BaseModel):
    title: str


class Outline(BaseModel):
    chapters: list[Chapter]


def step(name, produces=Draft, task=None, **options):
    """An operation that an agent answers."""
    return Operation(name, produces, **{"agent": AGENT, "task": task or f"Do {name}.", **options})


def flow(*children, produces=None, name="flow", **options):
    return Operation(name, produces, sub_operations=children, **options)


def call(name, /, **arguments):
    return ToolCall("", name, arguments)


def tool_results(request):
    return [m.content for m in request.conversation_history if m.role == "tool"]


def using(*calls, then="Done."):
    """A model that makes these calls, and answers once it has their results."""
    return lambda request: then if tool_results(request) else list(calls)


class Blocks:
    def __init__(self, files):
        self.files, self.reads = dict(files), []

    def resolve(self, uri):
        self.reads.append(uri)
        for name in block_names(uri):
            if name in self.files:
                return PromptBlock.parse(uri, self.files[name], file=f"prompts/{name}")
        raise BlockNotFoundError(f"There is no block '{uri}'.")

    def list(self):
        return sorted(f"blocks://{name}" for name in self.files)


class Tools:
    def __init__(self, **scopes):
        self._scopes = scopes

    def scopes(self):
        return self._scopes

    def retrieve(self, scope):
        return self._scopes.get(scope, [])

    async def list_tools(self, scope):
        return self.retrieve(scope)

    async def search_tools(self, text, scopes, k):
        words = set(text.lower().split())
        tools = [tool for scope in scopes for tool in self.retrieve(scope)]
        return [tool for tool in tools if words & set(tool.description.lower().split())][:k]


class RelayEngine:
    """The least that an engine does: it carries JSON between the parts of a run."""

    async def run(self, job):
        outpost = Outpost(job.plan.sources.operation, job.config)

        async def listen(chunk):
            await job.emit(as_json(chunk))

        async def dispatch(task):
            return as_json(
                await outpost.perform(as_json(task), listen if job.is_streamed else None)
            )

        course = outpost.course(as_json(await outpost.brief(job.run_id)), dispatch)
        verdict = course.verdict("cancelled")
        try:
            verdict = await course.run()
        finally:
            ending = await outpost.conclude(as_json(verdict))
        return await job.result(as_json(ending))


def as_json(value):
    return json.loads(json.dumps(value, allow_nan=False))
