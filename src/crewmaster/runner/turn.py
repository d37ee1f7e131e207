"""The one turn: call the model, run its tools, validate, re-ask, and stop at a limit."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from crewmaster._names import type_name
from crewmaster._values import dump, plain
from crewmaster.errors import (
    ModelRefusalError,
    OutputTruncatedError,
    OutputValidationError,
    RoundLimitError,
    TurnError,
)
from crewmaster.execution.runtime import Message, RuntimeRequest, RuntimeResponse
from crewmaster.execution.schemas import output_json_schema
from crewmaster.operations.nodes import Role
from crewmaster.runner.model_call import call_model
from crewmaster.runner.output import InvalidOutput, parse_output
from crewmaster.runner.prompt import Prompt
from crewmaster.runner.reuse import Memo
from crewmaster.runner.runtimes import runtimes_of
from crewmaster.runner.seam import describe_failure
from crewmaster.runner.site import Site
from crewmaster.runner.tool_call import ToolResult, failure
from crewmaster.runner.tool_round import TurnTools
from crewmaster.runner.toolbox import Toolbox


@dataclass(slots=True)
class Answer:
    value: Any
    text: str
    reused: bool = False


class Turn:
    """One agent answering one prompt. Between its effects it uses no clock, chance or I/O."""

    def __init__(
        self,
        site: Site,
        toolbox: Toolbox,
        role: Role,
        prompt: Prompt,
        produces: Any,
        path: str,
        *,
        checked: bool = True,
    ) -> None:
        node = site.step.node
        self._is_checked = checked and bool(node.checks) and produces == node.operation.produces
        self._site, self._role = site, role
        self._prompt, self._produces, self.path = prompt, produces, path
        self._identity, self._instructions = prompt.texts()
        self._history = list(prompt.history)
        self._tools = TurnTools(site, toolbox, role, produces, path)
        self._reasks_left = site.config.max_reasks
        self._last_effects: list[str] = []

    @property
    def messages(self) -> list[Message]:
        """The conversation so far, without the identity."""
        request = self.request(0, with_tools=False)
        return request.messages[1 if request.identity else 0 :]

    async def open(self) -> None:
        await self._tools.open()

    def request(self, number: int, *, with_tools: bool) -> RuntimeRequest:
        tools = self._tools.shown
        return RuntimeRequest(
            instructions=self._instructions,
            identity=self._identity,
            tools=tools if with_tools else [],
            withheld_tools=[] if with_tools else tools,
            context=self._prompt.variables,
            output_schema=self._produces,
            runtime_hints=self._role.hints,
            conversation_history=self._history,
            attachments=list(self._prompt.attachments),
            path=f"{self.path}#model.{number}",
        )

    async def take(self) -> Answer:
        await self.open()
        seam = self._site.seam
        if not seam.recording:
            return await self._converse()
        memo = self._memo() if seam.journal is not None else None
        earlier = await memo.recall() if memo else []
        about: dict[str, Any] = {"parent": self._site.step.path, "name": self._role.agent.name}
        seam.mark("turn", self.path, "started", data=self._description(), **about)
        try:
            answer = await self._accept_again(earlier[0]) if earlier else None
            if memo and earlier and not answer:
                memo.would_run("its earlier result fails a check")
            answer = answer or await self._converse()
        except BaseException as error:
            status, details = describe_failure(error)
            seam.mark("turn", self.path, status, data=details, **about)
            raise
        before = seam.stored("turn", self.path)
        if before and before.status == "done" and "answer" in before.data:
            answer.value = parse_output(before.data["answer"], self._produces)
        data = {"output": plain(answer.value), "reused": answer.reused}
        fields = memo.record_fields(self._exact_text(answer), **data) if memo else {"data": data}
        seam.mark("turn", self.path, "done", **about, **fields)
        return answer

    def _exact_text(self, answer: Answer) -> str:
        """With its defaults, which may be ids or times that the reply would not give again."""
        if self._produces is not str:
            with suppress(InvalidOutput, ValueError):
                text = to_json(dump(answer.value, self._produces)).decode()
                if parse_output(text, self._produces) == answer.value:
                    return text
        return answer.text

    async def _converse(self) -> Answer:
        rounds, with_tools, carried = self._site.config.max_model_rounds, True, ""
        problems: list[str] = []
        for number in range(rounds):
            is_last = number == rounds - 1
            request = self.request(number, with_tools=with_tools and not is_last)
            reply, problems = await self._ask(request, problems), []
            if reply.tool_calls:
                delivers = all(self._tools.purpose(call) == "deliver" for call in reply.tool_calls)
                if (delivers or not is_last) and (answer := await self._use_tools(reply, number)):
                    return answer
            elif reply.stop_reason == "pause":
                carried += reply.text
            else:
                text = self._answer_in(reply, carried)
                value, problems, is_well_formed = await self._judge(text, f"{number}")
                if not problems:
                    return Answer(value, text)
                # Beside tools, a server may have been unable to enforce the schema. Now it can.
                is_free = bool(request.tools) and not is_well_formed
                self._spend_reask(problems, text, free=is_free, possible=not is_last)
                with_tools, carried = is_well_formed, ""
                self._history.append(Message(role="user", content=_complaint(problems)))
                agent = self._role.agent.name
                await self._site.emit("retry", content="; ".join(problems), agent=agent)
        raise self._error(
            RoundLimitError,
            f"The model had not answered after {rounds} rounds (max_model_rounds). Raise the "
            "limit, or tell it when to stop calling tools.",
        )

    async def _ask(self, request: RuntimeRequest, problems: list[str]) -> RuntimeResponse:
        self._last_effects = [request.path]
        reply = await call_model(self._site, self._role, request, self.path, problems)
        if reply.stop_reason == "length":
            message = "The reply was cut off at the token limit. Raise max_tokens, or ask for less."
            raise self._error(OutputTruncatedError, message, reply.text)
        if reply.stop_reason == "refusal":
            raise self._error(ModelRefusalError, "The model refused to answer.", reply.text)
        self._history.append(
            Message(
                role="assistant",
                content=reply.text or ("" if reply.output is None else self._answer_in(reply, "")),
                tool_calls=tuple(reply.tool_calls),
                provider_data=reply.provider_data,
            )
        )
        return reply

    def _answer_in(self, reply: RuntimeResponse, carried: str) -> str:
        if reply.output is None:
            return carried + reply.text
        if isinstance(reply.output, str) and (
            self._produces is str or reply.output.lstrip()[:1] in "{[`<"
        ):
            return reply.output
        if self._produces is str and reply.text:
            return reply.text
        return to_json(reply.output).decode()

    async def _judge(self, text: str, label: str) -> tuple[Any, list[str], bool]:
        """The value, what is wrong with it, and whether it at least has the right type."""
        try:
            value = parse_output(text, self._produces)
        except InvalidOutput as invalid:
            return None, invalid.problems, False
        if not self._is_checked:
            return value, [], True
        path = f"{self.path}#check.{label}"
        self._last_effects += self._site.check_paths(path)
        return value, await self._site.broken_rules(value, path, self.path, text), True

    def _spend_reask(
        self, problems: list[str], text: str, *, free: bool = False, possible: bool = True
    ) -> None:
        self._reasks_left -= not free
        if self._reasks_left < 0 or not possible:
            limit = "max_reasks" if possible else "max_model_rounds"
            message = (
                f"The model gave no valid {type_name(self._produces)} within {limit}: "
                f"{'; '.join(problems)}"
            )
            raise self._error(OutputValidationError, message, text)

    async def _use_tools(self, reply: RuntimeResponse, number: int) -> Answer | None:
        """Returns the answer if one of the calls delivers it."""
        answers: dict[str, Answer] = {}

        async def deliver(text: str, label: str) -> ToolResult:
            value, problems, _ = await self._judge(text, label)
            if problems:
                return failure(_complaint(problems))
            answers[label] = Answer(value, text)
            return ToolResult("Accepted.")

        results = await self._tools.run(reply.tool_calls, number, deliver)
        self._history += results
        if answers:
            return answers[min(answers)]
        # Beside other tools a bad delivery is no failure: that reply could not be withdrawn.
        if all(self._tools.purpose(call) == "deliver" for call in reply.tool_calls):
            self._spend_reask([results[0].content], str(reply.tool_calls[0].arguments))
        return None

    async def _accept_again(self, text: str) -> Answer | None:
        value, problems, _ = await self._judge(text, "reused")
        if problems:
            return None
        self._history.append(Message(role="assistant", content=text))
        return Answer(value, text, reused=True)

    def _memo(self) -> Memo:
        said = plain([self._prompt.history, self._prompt.attachments])
        parts = {
            "prompt": (self._identity, self._instructions, said),
            "schema": output_json_schema(self._produces),
            "model": [
                (each.endpoint, each.model, *each.options()) for each in runtimes_of(self._role)
            ],
            "hints": sorted(plain(self._role.hints).items()),
            "tools": self._tools.fingerprint(),
        }
        return Memo(self._site, self.path, parts, self._tools.obstacle_to_reuse())

    def _description(self) -> dict[str, Any]:
        prompt = self._prompt
        return {
            "prompt": prompt.parts(),
            "history": [{"role": each.role, "content": each.content} for each in prompt.history],
            "attachments": [each.name or each.media_type for each in prompt.attachments],
            "produces": type_name(self._produces),
        }

    def _error(self, kind: type[TurnError], message: str, reply: str = "") -> TurnError:
        shown = reply if len(reply) <= 600 else f"{reply[:400]} ... {reply[-200:]}"
        error = kind(f"{message}\nThe last reply was: {shown}" if reply else message, reply=reply)
        error.effects = tuple(self._last_effects)
        return error


def _complaint(problems: list[str]) -> str:
    listing = "".join(f"\n- {problem}" for problem in problems)
    return f"That answer cannot be accepted:{listing}\nGive the whole answer again, corrected."
