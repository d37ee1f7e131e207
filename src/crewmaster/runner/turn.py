"""The one turn: call the model, run its tools, validate, re-ask, and stop at a limit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from crewmaster._loops import together
from crewmaster._names import did_you_mean, type_name
from crewmaster._values import plain
from crewmaster.errors import (
    BudgetExceededError,
    ModelRefusalError,
    OutputTruncatedError,
    OutputValidationError,
    RoundLimitError,
    RunPaused,
    ToolError,
    TurnError,
)
from crewmaster.execution.runtime import Message, RuntimeRequest, RuntimeResponse, ToolCall
from crewmaster.execution.schemas import output_json_schema
from crewmaster.operations.nodes import Role
from crewmaster.runner.model_call import call_model, runtimes_of
from crewmaster.runner.output import InvalidOutput, parse_output
from crewmaster.runner.prompt import Prompt
from crewmaster.runner.reuse import Memo
from crewmaster.runner.seam import Effect, describe_failure
from crewmaster.runner.site import Site
from crewmaster.runner.tool_call import ToolResult, ToolRun, arguments_of, failure, validated
from crewmaster.runner.toolbox import SEARCH, OfferedTool, Toolbox
from crewmaster.tools.signature import injected_type


@dataclass(frozen=True, slots=True)
class Answer:
    value: Any
    text: str
    reused: bool = False


class Turn:
    """One agent answering one prompt. Between its effects it uses no clock, chance or I/O."""

    def __init__(
        self, site: Site, toolbox: Toolbox, role: Role, prompt: Prompt, produces: Any, path: str
    ) -> None:
        self._site, self._toolbox, self._role = site, toolbox, role
        self._prompt, self._produces, self.path = prompt, produces, path
        self._identity, self._instructions = prompt.texts()
        self._history = list(prompt.history)
        self._tools: Mapping[str, OfferedTool] = {}
        self._available: dict[str, OfferedTool] = {}
        self._searches_left = site.step.node.operation.max_retrieval_rounds
        self._reasks_left = site.config.max_reasks
        self._last_call = ""

    @property
    def messages(self) -> list[Message]:
        """The conversation so far, without the identity."""
        request = self.request(0, with_tools=False)
        return request.messages[1 if request.identity else 0 :]

    async def open(self) -> None:
        self._tools = await self._toolbox.offer(self._role.scopes, self._site.step.path)
        self._available = {name: t for name, t in self._tools.items() if not t.tool.deferred}
        if self._searches_left:
            self._available[SEARCH.shown.name] = SEARCH

    def request(self, number: int, *, with_tools: bool) -> RuntimeRequest:
        tools = [offered.shown for offered in self._available.values()]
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
        data = {"output": plain(answer.value), "reused": answer.reused}
        fields = memo.record_fields(answer.text, **data) if memo else {"data": data}
        seam.mark("turn", self.path, "done", **about, **fields)
        return answer

    async def _converse(self) -> Answer:
        rounds, with_tools, carried = self._site.config.max_model_rounds, True, ""
        for number in range(rounds):
            is_last = number == rounds - 1
            request = self.request(number, with_tools=with_tools and not is_last)
            reply = await self._ask(request)
            if reply.tool_calls:
                delivers = all(self._purpose(call) == "deliver" for call in reply.tool_calls)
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
                await self._site.emit("retry", content="; ".join(problems), agent=self._agent)
        raise self._error(
            RoundLimitError,
            f"The model had not answered after {rounds} rounds (max_model_rounds). Raise the "
            "limit, or tell it when to stop calling tools.",
        )

    async def _ask(self, request: RuntimeRequest) -> RuntimeResponse:
        self._last_call = request.path
        reply = await call_model(self._site, self._role, request, self.path)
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
        node = self._site.step.node
        if not node.checks or self._produces != node.operation.produces:
            return value, [], True
        path = f"{self.path}#check.{label}"
        return value, await self._site.broken_rules(value, path, self.path), True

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
        """Run a round's calls concurrently. Returns the answer if one of them delivers it."""
        calls = [(call, f"{number}.{index}") for index, call in enumerate(reply.tool_calls)]
        for call, label in calls:
            if not self._is_stored(label):
                await self._site.emit("tool_call", tool_args=call.arguments, **self._about(call))
        may_search = self._searches_left > 0
        self._searches_left -= any(self._purpose(call) == "search" for call, _ in calls)
        outcomes = await together(self._use(call, label, may_search) for call, label in calls)
        if halts := [each for each in outcomes if isinstance(each, Exception)]:
            pauses = [each for each in halts if isinstance(each, RunPaused)]
            if len(pauses) < len(halts):
                raise next(each for each in halts if each not in pauses)
            raise RunPaused(pauses[0].run_id, [i for pause in pauses for i in pause.interrupts])
        answer = None
        for (call, _), outcome in zip(calls, outcomes, strict=True):
            assert not isinstance(outcome, Exception)
            result, delivered, found = outcome
            about = {"tool_call_id": call.id, "name": call.name, "is_error": result.is_error}
            self._history.append(Message("tool", result.text, **about))  # type: ignore[arg-type]
            self._available.update(
                (name, self._tools[name]) for name in found if name in self._tools
            )
            answer = answer or delivered
        for call, outcome in zip(reply.tool_calls, outcomes, strict=True):
            if not answer and self._purpose(call) == "deliver" and isinstance(outcome, tuple):
                self._spend_reask([outcome[0].text], str(call.arguments))
                break
        return answer

    async def _use(
        self, call: ToolCall, label: str, may_search: bool
    ) -> tuple[ToolResult, Answer | None, list[str]] | Exception:
        """A pause is returned, not raised, so that the other calls of the round can finish."""
        purpose, answer, found = self._purpose(call), None, []
        is_new = not self._is_stored(label)
        try:
            if purpose == "deliver":
                text = to_json(arguments_of(call)).decode()
                value, problems, _ = await self._judge(text, label)
                answer = None if problems else Answer(value, text)
                result = failure(_complaint(problems)) if problems else ToolResult("Accepted.")
            elif purpose == "search":
                result, found = await self._search(call, label, may_search)
            else:
                result = await self._run(call, label, purpose)
        except ToolError as error:
            result = failure(str(error))
        except (RunPaused, BudgetExceededError) as halt:
            return halt
        if is_new:
            outcome = {"tool_output": result.text, "is_error": result.is_error}
            await self._site.emit("tool_result", **outcome, **self._about(call))
        return result, answer, found

    async def _run(self, call: ToolCall, label: str, purpose: str | None) -> ToolResult:
        offered = self._available.get(call.name)
        effect = Effect(
            "tool",
            f"{self.path}#tool.{label}",
            self.path,
            call.name,
            dump=lambda result: {"text": result.text, "is_error": result.is_error},
            load=lambda data: ToolResult(**data),
            details={"call_id": call.id, "arguments": call.arguments},
        )
        settled: ToolResult | None = None
        try:
            if offered is None or purpose is None:
                known = ", ".join(self._available) or "none"
                hint = did_you_mean(call.name, self._available)
                raise ToolError(f"there is no tool '{call.name}'. Your tools: {known}.{hint}")
            if not self._is_stored(label):
                work = ToolRun(self._site, offered, call, effect)
                settled = work.settled_from_outside(purpose)
                effect.repeatable = settled is not None or offered.tool.idempotent
        except ToolError as error:
            settled = failure(str(error))

        async def action() -> ToolResult:
            return settled or await work.run()

        return await self._site.seam.perform(effect, action)

    async def _search(
        self, call: ToolCall, label: str, allowed: bool
    ) -> tuple[ToolResult, list[str]]:
        text = validated(SEARCH, arguments_of(call))["description"]
        if not allowed:
            raise ToolError("you may ask for no more tools. Go on with those that you have.")
        effect = Effect("search", f"{self.path}#search.{label}", self.path, call.name)
        effect.details["arguments"] = call.arguments
        scopes = self._role.scopes
        found = await self._site.seam.perform(effect, lambda: self._toolbox.search(text, scopes))
        if not found:
            return ToolResult("No tool matches. Try other words, or go on without one."), []
        return ToolResult(f"You can now call: {', '.join(found)}."), found

    async def _accept_again(self, text: str) -> Answer | None:
        value, problems, _ = await self._judge(text, "reused")
        if problems:
            return None
        self._history.append(Message(role="assistant", content=text))
        return Answer(value, text, reused=True)

    def _memo(self) -> Memo:
        prompt, store = self._prompt, self._site.plan.store
        risky = [
            name
            for name, offered in self._tools.items()
            if not offered.tool.idempotent and offered.purpose(self._produces) != "deliver"
        ]
        tools = [
            (name, offered.shown.description, offered.shown.input_schema, offered.tool.deferred)
            for name, offered in self._tools.items()
        ]
        lent = (injected_type(p.annotation) for t in self._tools.values() for p in t.injected)
        parts = {
            "prompt": (
                self._identity,
                self._instructions,
                plain([prompt.history, prompt.attachments]),
            ),
            "schema": output_json_schema(self._produces),
            "model": [(each.endpoint, each.model) for each in runtimes_of(self._role)],
            "hints": sorted(plain(self._role.hints).items()),
            "tools": (tools, self._searches_left, [plain(store.data.get(kind)) for kind in lent]),
        }
        obstacle = f"its tool {risky[0]} may have side effects" if risky else None
        return Memo(self._site, self.path, parts, obstacle)

    def _description(self) -> dict[str, Any]:
        prompt = self._prompt
        return {
            "prompt": prompt.parts(),
            "history": [{"role": each.role, "content": each.content} for each in prompt.history],
            "attachments": [each.name or each.media_type for each in prompt.attachments],
            "produces": type_name(self._produces),
        }

    @property
    def _agent(self) -> str:
        return self._role.agent.name

    def _about(self, call: ToolCall) -> dict[str, Any]:
        return {"tool_name": call.name, "tool_call_id": call.id, "agent": self._agent}

    def _purpose(self, call: ToolCall) -> str | None:
        offered = self._available.get(call.name)
        return offered.purpose(self._produces) if offered else None

    def _is_stored(self, label: str) -> bool:
        record = self._site.seam.stored("tool", f"{self.path}#tool.{label}")
        return record is not None and record.status == "done"

    def _error(self, kind: type[TurnError], message: str, reply: str = "") -> TurnError:
        shown = reply if len(reply) <= 600 else f"{reply[:400]} ... {reply[-200:]}"
        error = kind(f"{message}\nThe last reply was: {shown}" if reply else message, reply=reply)
        error.effects = (self._last_call,)
        return error


def _complaint(problems: list[str]) -> str:
    listing = "".join(f"\n- {problem}" for problem in problems)
    return f"That answer cannot be accepted:{listing}\nGive the whole answer again, corrected."
