"""``crewmaster chat``."""

import argparse
import asyncio
import json
import sys
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

from crewmaster import (
    AgentConfig,
    ConfigurationError,
    ExecutionConfig,
    ExecutionError,
    Refusal,
    RunPaused,
)
from crewmaster.conversation.channel import ChannelAgentMessage, ChannelDelta, channel_dispatch
from crewmaster.conversation.dialogue import (
    AgentOutputClarification,
    DialogueComplete,
    DialogueDelta,
    dialogue,
)
from crewmaster.operations.plans import agents_of
from crewmaster.plugins import decode_text, did_you_mean
from crewmaster_cli import answers, terminal
from crewmaster_cli.attempt import new_run_id
from crewmaster_cli.exits import Exit, exit_for
from crewmaster_cli.project import Project, add_pipeline_options, open_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "agents", nargs="*", metavar="AGENT", help="one agent, or several for a channel, in order"
    )
    parser.add_argument("-m", "--message", help="send this one message, and exit")
    parser.add_argument(
        "--history", type=Path, metavar="FILE", help="keep the conversation in this JSON file"
    )
    add_pipeline_options(parser)


def main(args: argparse.Namespace) -> int:
    project = open_project(args)
    project.require()
    is_kept = project.config.journal is not None and project.default_journal is None
    config = project.config if is_kept else project.config.replace(journal="memory")
    chat = _Chat(_agents(project, args.agents), config, args.history)
    code = Exit.OK
    with asyncio.Runner() as runner:
        for message in [args.message] if args.message is not None else _typed_messages():
            try:
                chat.send(message, runner)
            except ExecutionError as error:
                terminal.note(f"error: {error}")
                code = exit_for(error)
    return code


class _Chat:
    def __init__(
        self, agents: Sequence[AgentConfig], config: ExecutionConfig, file: Path | None
    ) -> None:
        self._agents, self._config, self._file = agents, config, file
        self._history: list[Any] = _read_history(file, "role" if len(agents) == 1 else "from")
        self._is_mid_line = False
        self._heard = 0

    def send(self, message: str, runner: asyncio.Runner) -> None:
        """After a pause the same call is made again, and the journal replays what was said."""
        config, self._heard = self._config.replace(run_id=new_run_id()), 0
        turn = self._dialogue if len(self._agents) == 1 else self._channel
        while True:
            try:
                runner.run(turn(message, config))
                break
            except RunPaused as pause:
                self._end_line()
                unanswered = {
                    each.id: Refusal("The person did not answer.") for each in pause.interrupts
                }
                config = config.replace(
                    answers=unanswered | answers.from_terminal(pause.interrupts)
                )
            finally:
                self._end_line()
        if self._file:
            draft = self._file.with_name(f"{self._file.name}.tmp")
            draft.write_text(json.dumps(self._history, indent=2, ensure_ascii=False), "utf-8")
            draft.replace(self._file)

    async def _dialogue(self, message: str, config: ExecutionConfig) -> None:
        (agent,) = self._agents
        events = dialogue(agent, message, self._history, stream=True, config=config)
        async with aclosing(events):
            async for event in events:
                if isinstance(event, DialogueDelta):
                    self._write(agent.name, event.content, restart=event.restart)
                elif isinstance(event, DialogueComplete):
                    self._history = json.loads(event.history_json())
                elif isinstance(event, AgentOutputClarification) and (
                    choices := event.response_schema.get("enum")
                ):
                    self._write(agent.name, f" ({' / '.join(choices)})")

    async def _channel(self, message: str, config: ExecutionConfig) -> None:
        posts, position = [{"from": "the person", "message": message}], 0
        earlier = {"earlier_messages": self._history} if self._history else None
        events: AsyncGenerator[Any, None] = channel_dispatch(
            message, self._agents, self._agents, earlier, stream=True, config=config
        )
        async with aclosing(events):
            async for event in events:
                is_new = position >= self._heard
                if isinstance(event, ChannelDelta):
                    if is_new:
                        self._write(event.agent_name, event.content, restart=event.restart)
                    continue
                self._end_line()
                if isinstance(event, ChannelAgentMessage):
                    posts.append({"from": event.agent_name, "message": event.content})
                elif is_new:
                    terminal.note(f"({event.agent_name} stays silent)")
                position += 1
                self._heard = max(self._heard, position)
        self._history += posts

    def _write(self, agent: str, text: str, *, restart: bool = False) -> None:
        if restart and self._is_mid_line:
            terminal.result(" [withdrawn]", end="")
            self._end_line()
        if text:
            terminal.result(text if self._is_mid_line else f"{agent}: {text}", end="")
            self._is_mid_line = True

    def _end_line(self) -> None:
        if self._is_mid_line:
            terminal.result("")
        self._is_mid_line = False


def _agents(project: Project, names: Sequence[str]) -> list[AgentConfig]:
    known = {name: AgentConfig(name=name) for name in project.config.agents}
    if project.config.pipeline:
        known |= agents_of(project.operation())
    known = known or {"assistant": AgentConfig(name="assistant")}
    listing = f"The agents are: {', '.join(known)}."
    if not names and len(known) > 1:
        raise ConfigurationError(f"Name an agent, or several for a channel. {listing}")
    for name in names:
        if name not in known:
            raise ConfigurationError(
                f"There is no agent named '{name}'.{did_you_mean(name, known)} {listing}"
            )
    return [known[name] for name in names or known]


def _typed_messages() -> Iterator[str]:
    if sys.stdin.isatty():
        terminal.note("To leave, type /exit or press Ctrl-D.")
    while (line := terminal.ask("you: ")) is not None and line.strip() not in ("/exit", "/quit"):
        if line.strip():
            yield line


def _read_history(file: Path | None, key: str) -> list[Any]:
    if file and not file.parent.is_dir():
        raise ConfigurationError(f"The folder of {file} does not exist.")
    if file is None or not file.exists():
        return []
    try:
        history = json.loads(decode_text(file.read_bytes(), str(file)).strip() or "[]")
    except json.JSONDecodeError as error:
        raise ConfigurationError(f"{file}:{error.lineno}: Invalid JSON: {error.msg}.") from None
    if isinstance(history, list) and all(isinstance(e, dict) and key in e for e in history):
        return history
    kind = "one agent" if key == "role" else "a channel"
    raise ConfigurationError(f"{file} is not a conversation with {kind}. Name another file.")
