"""`crewmaster map`, with its default SQLite journal: table_crewmaster.py INPUT OUTPUT

Without STUB_URL the model is in this process, and the number of its calls is printed.
"""

import asyncio
import json
import os
import sys

from pydantic import BaseModel

from crewmaster import AgentConfig, Operation, RuntimeResponse, TokenUsage, hookimpl, plugins
from crewmaster_cli import main


class Row(BaseModel):
    n: int
    text: str


class Answer(BaseModel):
    n: int
    note: str


class Model:
    calls = 0

    def __init__(self, model):
        self.model = "in-process"

    async def execute(self, request):
        Model.calls += 1
        await asyncio.sleep(0)
        answer = {"n": request.context["deps"]["row"].n + 1, "note": "one more"}
        return RuntimeResponse(text=json.dumps(answer), token_usage=TokenUsage(20, 10))


@hookimpl
def crewmaster_drivers():
    return {"in-process": Model}


TASK = '{{ deps.row.text }} Add one to {"n": {{ deps.row.n }} }'
add = Operation("add", Answer, agent=AgentConfig("counter"), consumes=[Row], task=TASK)

if __name__ == "__main__":
    plugins.register(sys.modules[__name__])
    url = os.environ.get("STUB_URL")
    runtime = {"use": "openai:stub", "base_url": url} if url else "in-process"
    with open("crewmaster.yaml", "w") as file:
        json.dump({"pipeline": "__main__:add", "runtime": runtime}, file)
    code = main(["map", sys.argv[1], "-o", sys.argv[2]])
    print(Model.calls)
    sys.exit(code)
