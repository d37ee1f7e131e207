"""One tool call as an effect. Whatever goes wrong with it, the model gets exactly one result."""

import asyncio
import logging
from dataclasses import dataclass
from traceback import extract_tb
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from crewmaster._secrets import redact
from crewmaster._values import digest, readable, well_formed
from crewmaster.errors import (
    BlockStoreError,
    BudgetExceededError,
    ConfigurationError,
    ContractViolationError,
    JournalError,
    RunChangedError,
    RunPaused,
    ToolError,
)
from crewmaster.execution.interrupts import Interrupt
from crewmaster.execution.runtime import ToolCall
from crewmaster.runner.seam import Effect
from crewmaster.runner.site import Site
from crewmaster.runner.toolbox import OfferedTool
from crewmaster.tools.models import ToolContext
from crewmaster.tools.signature import injected_type, split_arguments
from crewmaster.tools.validation import pydantic_errors, schema_errors

logger = logging.getLogger("crewmaster")

MAX_TOOL_RESULT_BYTES = 2**20
_NOT_THE_MODELS_TO_MEND = (ConfigurationError, BlockStoreError)
_ENDS_THE_RUN = (
    RunPaused,
    BudgetExceededError,
    JournalError,
    ContractViolationError,
    RunChangedError,
)
_YES = {"const": True}


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str
    is_error: bool = False


def failure(reason: str) -> ToolResult:
    return ToolResult(_cut(redact(f"Error: {reason}")), is_error=True)


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Raises `ToolError` unless they are a JSON object."""
    arguments: Any = call.arguments
    try:
        for _ in range(2):  # some models encode the object twice
            arguments = (
                from_json(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
            )
    except ValueError as error:
        raise ToolError(
            f"the arguments are not valid JSON ({error}). Call the tool again."
        ) from None
    if not isinstance(arguments, dict | None):
        raise ToolError("the arguments must be one JSON object. Call the tool again.")
    return arguments or {}


def validated(offered: OfferedTool, arguments: dict[str, Any]) -> dict[str, Any]:
    """The handler's keyword arguments. Raises `ToolError` with what is wrong."""
    try:
        if offered.arguments:
            return offered.arguments.validate(arguments)
        problems = schema_errors(arguments, offered.shown.input_schema)
    except ValidationError as error:
        problems = pydantic_errors(error)
    except Exception as error:  # from a validator
        problems = [f"{type(error).__name__}: {error}"]
    if problems:
        raise ToolError(f"invalid arguments. {'; '.join(problems)}")
    return arguments


class ToolRun:
    """A call with valid arguments, for a handler to run or for the application to answer."""

    def __init__(self, site: Site, offered: OfferedTool, call: ToolCall, effect: Effect) -> None:
        self._site, self._offered, self._effect = site, offered, effect
        self._tool = offered.tool
        self._arguments = arguments_of(call)
        self._values = validated(offered, self._arguments)

    def settled_from_outside(self, purpose: str) -> ToolResult | None:
        """The result if a person or the application decides it. Raises `RunPaused` until then."""
        tool, seam = self._tool, self._site.seam
        if purpose != "run" and seam.journal is None:
            return failure(f"the tool '{tool.name}' is unavailable here. Go on without it.")
        if tool.needs_approval and (result := self._ask("approval", f"Allow {self._shown}?", _YES)):
            return result
        if purpose == "question":
            choices = self._arguments.get("choices")
            schema = {"type": "string", **({"enum": choices} if choices else {})}
            return self._ask("question", self._arguments["question"], schema)
        if purpose == "tool":
            return self._ask("tool", f"What does {self._shown} give?", tool.output_schema or {})
        earlier = seam.stored("tool", self._effect.path)
        if earlier is None or tool.is_repeatable:
            return None
        self._effect.details["attempt"] = earlier.data.get("attempt", 1) + 1
        result_schema = {"type": "object", "required": ["result"], "maxProperties": 1}
        question = f"{self._shown} started, and may or may not have finished. Run it again?"
        return self._ask("unfinished", question, {"anyOf": [_YES, result_schema]})

    async def run(self) -> ToolResult:
        site, tool, path = self._site, self._tool, self._effect.path
        values = dict(self._values)
        for parameter in self._offered.injected:
            kind = injected_type(parameter.annotation)
            values[parameter.name] = (
                site.tool_context(path) if kind is ToolContext else site.lend(kind)
            )
        assert tool.handler is not None
        try:
            async with asyncio.timeout(tool.timeout) as timer:
                args, kwargs = split_arguments(self._offered.parameters, values)
                return _result(await site.call(path, tool.handler, args, kwargs))
        except _ENDS_THE_RUN:
            raise
        except ToolError as error:
            return failure(str(error))
        except Exception as error:
            if tool.delegates and isinstance(error, _NOT_THE_MODELS_TO_MEND):
                raise
            if timer.expired():
                caveat = "" if tool.idempotent else " It may still have taken effect."
                return failure(f"the tool timed out after {tool.timeout:g} s.{caveat}")
            cause, frame = f"{type(error).__name__}: {error}", extract_tb(error.__traceback__)[-1]
            place = f"{frame.filename}:{frame.lineno}"
            logger.warning(
                "%s: the tool %s raised at %s: %s", path, tool.name, place, redact(cause)
            )
            return failure(cause)

    @property
    def _shown(self) -> str:
        return f"{self._tool.name}({readable(self._arguments, None)})"

    def _ask(self, kind: Any, question: str, schema: dict[str, Any]) -> ToolResult | None:
        """None means go ahead."""
        seam, path = self._site.seam, self._effect.path
        attempt = self._effect.details.get("attempt") if kind == "unfinished" else None
        interrupt = Interrupt(
            id=f"{kind}-{digest(seam.run_id, path, attempt)[:10]}",
            kind=kind,
            question=question,
            operation=self._site.step.path,
            path=path,
            tool_name=self._tool.name,
            arguments=self._arguments,
            answer_schema=schema,
        )
        decision = seam.decision(interrupt)
        if "refused" in decision:
            reason = f" Reason: {decision['refused']}" if decision["refused"] else ""
            what = "was interrupted and not run again" if kind == "unfinished" else "was refused"
            return failure(f"the call {what}.{reason}")
        if kind in ("tool", "question"):
            return _result(decision["value"])
        return None if decision["value"] is True else _result(decision["value"]["result"])


def _result(value: Any) -> ToolResult:
    return ToolResult(_cut(value if isinstance(value, str) else readable(value, None)))


def _cut(text: str) -> str:
    text = well_formed(text)
    if (
        len(text) * 4 <= MAX_TOOL_RESULT_BYTES
        or len(data := text.encode()) <= MAX_TOOL_RESULT_BYTES
    ):
        return text
    kept = data[:MAX_TOOL_RESULT_BYTES].decode(errors="ignore")
    return f"{kept}\n[The result was cut at 1 MiB, of {len(data):,} bytes. Ask for less.]"
