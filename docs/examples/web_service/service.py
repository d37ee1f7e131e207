"""The routes. Serve them with ``uvicorn --factory service:from_environment``."""

import json
import os
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import failures
import support
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from streams import Streaming
from tenants import Scope, read_tokens

from crewmaster import Agent, Budget, CrewMasterError, ExecutionConfig, execute_stream
from crewmaster.platform import AgentHost
from crewmaster.plugins import load_journal


class Said(BaseModel):
    text: str = Field(min_length=1, max_length=4000)


class Answers(BaseModel):
    answers: dict[str, Any] = {}


async def _host(request: Request) -> Any:
    return request.app.state.host


async def _config(request: Request, scope: Scope) -> Any:
    return request.app.state.config.replace(scope=scope)


Host = Annotated[AgentHost, Depends(_host)]
Config = Annotated[ExecutionConfig, Depends(_config)]
Session = Annotated[str, Path(max_length=200)]
routes = APIRouter()


@routes.post("/runs")
async def start_run(ticket: support.Ticket, config: Config, streams: Streaming) -> Response:
    run_id = uuid.uuid4().hex
    chunks = execute_stream(support.settle, inputs=[ticket], config=config.replace(run_id=run_id))
    response = await streams.send(chunks)
    response.headers["Location"] = f"/runs/{run_id}"
    return response


@routes.post("/runs/{run_id}/resume")
async def resume_run(run_id: str, body: Answers, config: Config, streams: Streaming) -> Response:
    run = await config.journal.get_run(run_id)
    # A chat's turns are runs too, and only the host may go on with those.
    if run is None or (run.scope, run.name) != (config.scope, support.settle.name):
        raise HTTPException(404, "There is no such run.")
    config = config.replace(run_id=run_id, answers=body.answers)
    return await streams.send(execute_stream(support.settle, config=config))


@routes.post("/chats/{session}")
async def say(
    session: Session, body: Said, scope: Scope, host: Host, streams: Streaming
) -> Response:
    return await streams.send(host.stream(body.text, scope=scope, session_id=session))


@routes.get("/chats/{session}")
async def read_chat(session: Session, scope: Scope, host: Host) -> dict[str, Any]:
    conversation = await host.conversation(scope=scope, session_id=session)
    if conversation is None:
        raise HTTPException(404, "There is no such chat.")
    return conversation.model_dump(mode="json")


@routes.post("/chats/{session}/resume")
async def resume_chat(session: Session, body: Answers, scope: Scope, host: Host) -> dict[str, Any]:
    continuation = await host.recover(body.answers, scope=scope, session_id=session)
    result = await host.agents["assistant"].continue_recovered(continuation)
    return result.model_dump(mode="json", exclude={"messages"})


@routes.post("/chats/{session}/abandon")
async def abandon_turn(session: Session, scope: Scope, host: Host) -> dict[str, bool]:
    return {"abandoned": await host.abandon(scope=scope, session_id=session)}


@routes.get("/data")
async def export_data(scope: Scope, host: Host) -> Response:
    # Escaped to ASCII: a record may hold half a character, which UTF-8 cannot.
    return Response(json.dumps(await host.export(scope)), media_type="application/json")


@routes.delete("/data", status_code=204)
async def erase_data(scope: Scope, host: Host) -> None:
    await host.erase(scope)


def create_app(runtime: Any, journal_url: str, tokens: str) -> FastAPI:
    journal, limits = load_journal(journal_url), ExecutionConfig(budget=Budget(calls=10))
    agent = Agent(
        runtime, support.INSTRUCTIONS, tools=[support.refund], name="assistant", config=limits
    )
    host = AgentHost(agent, journal, max_wait=60)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with host:
            yield

    app = FastAPI(title="Support desk", lifespan=lifespan)
    app.state.host, app.state.scopes = host, read_tokens(tokens)
    # With stream_detail, a run's first event comes as it starts, so its id is sent at once.
    app.state.config = limits.replace(
        runtime=runtime, journal=journal, tools=support.tools, stream_detail=True
    )
    app.add_exception_handler(CrewMasterError, failures.respond)
    app.add_exception_handler(RequestValidationError, failures.refuse)
    app.include_router(routes)
    return app


def from_environment() -> FastAPI:
    return create_app(
        os.environ.get("RUNTIME", "local"),
        os.environ.get("JOURNAL", "sqlite:///.crewmaster/runs.db"),
        os.environ.get("TOKENS", ""),
    )
