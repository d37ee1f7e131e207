"""One model call as an effect: its budget, rate limit, timeout, retries and fallbacks."""

import asyncio
import logging
import random
from collections.abc import Sequence
from typing import Any

from crewmaster._secrets import redact_data
from crewmaster._values import digest, dump, plain, well_formed
from crewmaster.errors import (
    ConfigurationError,
    ContractViolationError,
    CrewMasterError,
    DriverError,
    LimitExceededError,
    ModelCallError,
)
from crewmaster.execution.runtime import (
    MAX_REPLY_BYTES,
    RuntimeDriver,
    RuntimeRequest,
    RuntimeResponse,
    RuntimeStreamChunk,
    TokenUsage,
)
from crewmaster.operations.nodes import Role
from crewmaster.runner.ledger import Spending
from crewmaster.runner.output import PartialOutput
from crewmaster.runner.runtimes import Runtime, runtimes_of
from crewmaster.runner.seam import Effect
from crewmaster.runner.site import Site
from crewmaster.runner.throttle import NO_LIMIT, throttle_for

logger = logging.getLogger("crewmaster")

LONGEST_WAIT = 120.0
"""A provider that asks for a longer pause is treated as down, so that a fallback gets its turn."""


async def call_model(
    site: Site, role: Role, request: RuntimeRequest, turn: str, problems: Sequence[str] = ()
) -> RuntimeResponse:
    """`problems` is what was wrong with the reply before, for the record."""
    runtimes = runtimes_of(role)
    effect = Effect(
        "model",
        request.path,
        turn,
        runtimes[0].label,
        asked=lambda: _question(request),
        dump=lambda response: response.model_dump(mode="json"),
        load=RuntimeResponse.model_validate,
    )
    if site.seam.recording:
        tools = [tool.name for tool in request.tools]
        effect.details.update(
            agent=role.agent.name, hints=redact_data(plain(role.hints)), tools=tools
        )
        effect.details.update(runtimes[0].details(), problems=list(problems))
    try:
        response = await site.seam.perform(
            effect, _Call(site, role, request, runtimes, effect).make
        )
    except ModelCallError as error:
        error.effects = (request.path,)
        raise
    for tally in site.tallies:
        tally.append(response.token_usage)
    return response


class _Call:
    def __init__(
        self,
        site: Site,
        role: Role,
        request: RuntimeRequest,
        runtimes: list[Runtime],
        effect: Effect,
    ) -> None:
        self._site, self._request, self._runtimes = site, request, runtimes
        self._agent, self._details = role.agent.name, effect.details
        self._text_was_sent = self._is_counted = False

    async def make(self) -> RuntimeResponse:
        seam = self._site.seam
        async with seam.calls_in_flight:
            try:
                runtime, response = await self._first_success()
            except Exception:
                if self._is_counted:
                    await self._site.ledger.change(Spending(calls=-1, in_flight=-1))
                raise
            response, charge = self._settled(runtime, response)
            seam.ledger.usages.append(response.token_usage)
            await self._site.ledger.change(charge)
        return response

    async def _first_success(self) -> tuple[Runtime, RuntimeResponse]:
        failures: list[tuple[Runtime, Exception]] = []
        for runtime in self._runtimes:
            try:
                return runtime, await self._with_retries(runtime)
            except (DriverError, ConfigurationError) as error:
                failures.append((runtime, error))
            except CrewMasterError:
                raise
            except Exception as error:
                failures.append((runtime, error))
            if runtime is not self._runtimes[-1]:
                await self._note_retry(runtime, failures[-1][1], 0)
        causes = "; ".join(f"{runtime.label}: {_cause(error)}" for runtime, error in failures)
        raise ModelCallError(f"The model call failed. {causes}") from failures[-1][1]

    async def _with_retries(self, runtime: Runtime) -> RuntimeResponse:
        config, request = self._site.config, self._request
        if runtime.is_fallback and "model" in request.runtime_hints:
            hints = {
                name: value for name, value in request.runtime_hints.items() if name != "model"
            }
            request = request.model_copy(update={"runtime_hints": hints})
        throttle = throttle_for(runtime.driver, runtime.model)
        limit = runtime.entry(self._site.seam.config.rate_limits) or NO_LIMIT
        estimate = _estimated_input(request) if limit.tokens_per_minute else 0
        if limit is not NO_LIMIT and not self._is_counted:  # rather than wait to be refused
            await self._site.ledger.change(Spending(), if_within_budget=True)
        retries = 0
        while True:
            await throttle.enter(limit, estimate)
            try:
                await self._count()
                response = await self._once(runtime.driver, request)
                throttle.correct(limit, estimate, response.token_usage.total_tokens or estimate)
                return response
            except DriverError as error:
                backoff = min(config.retry_delay * 2**retries, 30) * random.uniform(0.75, 1.25)
                wait = max(backoff, error.retry_after or 0)
                if not error.retryable or wait > LONGEST_WAIT:
                    raise
                if error.status == 429 or error.retry_after:
                    throttle.pause(error.retry_after or backoff)
                if retries == config.max_retries:
                    raise
                failure = error
            finally:
                throttle.leave()
            retries += 1
            await self._note_retry(runtime, failure, wait)
            await asyncio.sleep(wait)

    async def _count(self) -> None:
        """Only after any wait, during which other calls may have spent the budget."""
        if not self._is_counted:
            await self._site.ledger.change(Spending(calls=1, in_flight=1), if_within_budget=True)
            self._is_counted = True

    async def _once(self, driver: RuntimeDriver, request: RuntimeRequest) -> RuntimeResponse:
        seconds = self._site.config.timeout
        try:
            async with asyncio.timeout(seconds) as timer:
                if self._site.channels and hasattr(driver, "astream"):
                    response = await self._streamed(driver, request, timer)
                else:
                    response = await driver.execute(request)
        except TimeoutError as error:
            reason = (
                f"No reply within {seconds:g} s (timeout)." if timer.expired() else "Timed out."
            )
            raise DriverError(reason, retryable=True) from error
        except ConnectionError as error:
            raise DriverError(_cause(error), retryable=True) from error
        if not isinstance(response, RuntimeResponse):
            raise ContractViolationError(
                f"{type(driver).__name__}.execute returned {type(response).__name__}, "
                "not a RuntimeResponse."
            )
        _refuse_past_limit(len(response.text))
        if response.text and self._site.channels and not self._text_was_sent:
            await self._site.emit(
                "text_delta", content=well_formed(response.text), agent=self._agent
            )
        return response

    async def _streamed(
        self, driver: Any, request: RuntimeRequest, timer: asyncio.Timeout
    ) -> RuntimeResponse:
        site, pieces, size, final = self._site, [], 0, None
        wants_partial = request.json_schema is not None and site.wants_detail
        partial = PartialOutput(request.output_schema) if wants_partial else None
        about: dict[str, Any] = {"node_name": site.step.node.name, "path": site.step.path}
        about["agent"] = self._agent
        chunks = driver.astream(request)
        try:
            async for chunk in chunks:
                if chunk.kind == "final":
                    final = chunk
                elif chunk.kind == "text_delta" and chunk.content:
                    pieces.append(delta := well_formed(chunk.content))
                    _refuse_past_limit(size := size + len(delta))
                    self._text_was_sent = True
                    await self._relay(
                        timer, RuntimeStreamChunk(kind="text_delta", content=delta, **about)
                    )
                    if partial and (sketch := partial.add(delta)) is not None:
                        await self._relay(
                            timer, RuntimeStreamChunk("partial", output=sketch, **about)
                        )
        finally:
            if hasattr(chunks, "aclose"):
                await chunks.aclose()
        if final is None:
            raise ContractViolationError(f"{type(driver).__name__}.astream gave no 'final' chunk.")
        if isinstance(final.output, RuntimeResponse):
            return final.output
        return RuntimeResponse(output=final.output, text="".join(pieces))

    async def _relay(self, timer: asyncio.Timeout, chunk: RuntimeStreamChunk) -> None:
        """Time spent waiting for a slow consumer is not the model's."""
        for channel in self._site.channels:
            if channel.offer(chunk):
                continue
            deadline, clock = timer.when(), asyncio.get_running_loop().time
            if deadline is None or timer.expired():
                await channel.put(chunk)
                continue
            left = deadline - clock()
            timer.reschedule(None)
            await channel.put(chunk)
            timer.reschedule(clock() + left)

    async def _note_retry(self, runtime: Runtime, error: Exception, wait: float) -> None:
        cause = DriverError(_cause(error)).message
        logger.info("%s: %s failed, trying again: %s", self._request.path, runtime.label, cause)
        retry = {"model": runtime.label, "error": cause, "wait": round(wait, 3)}
        self._details.setdefault("retries", []).append(retry)
        if self._text_was_sent:
            self._text_was_sent = False
            await self._site.emit("retry", content=cause, agent=self._agent)

    def _settled(
        self, runtime: Runtime, reply: RuntimeResponse
    ) -> tuple[RuntimeResponse, Spending]:
        """The reply in the form that is stored, with its cost, and what the budget is charged."""
        usage = counted = reply.token_usage
        if is_unknown := usage.total_tokens is None:
            counted = TokenUsage(
                input_tokens=_estimated_input(self._request), output_tokens=len(reply.text) // 4
            )
        price = runtime.entry(self._site.config.prices)
        money = price.of(counted) if price else 0.0
        charge = Spending(0, counted.total_tokens or 0, money, in_flight=-1)
        cost = charge.money if price and not is_unknown else usage.cost
        changes: dict[str, Any] = {"calls": 1, "unreported_calls": int(is_unknown), "cost": cost}
        usage = TokenUsage(**usage.__dict__ | changes)
        changes = {"token_usage": usage, "text": well_formed(reply.text)}
        if reply.output is not None:
            changes["output"] = dump(reply.output, Any, fallback=repr)
        if reply.tool_calls:
            changes["tool_calls"] = _with_ids(reply, self._request.path)
        if self._site.seam.recording:
            self._details.update(runtime.details(), charged=[charge.tokens, charge.money])
        return RuntimeResponse(**reply.__dict__ | changes), charge


def _with_ids(reply: RuntimeResponse, path: str) -> list[Any]:
    calls, seen = [], {""}
    for index, call in enumerate(reply.tool_calls):
        call_id = f"call_{digest(path, index)[:12]}" if call.id in seen else call.id
        calls.append(call.model_copy(update={"id": call_id}))
        seen.add(call_id)
    return calls


def _question(request: RuntimeRequest) -> Any:
    said = [(m.role, m.content, len(m.attachments)) for m in request.conversation_history]
    return request.instructions, said, len(request.attachments), request.json_schema


def _estimated_input(request: RuntimeRequest) -> int:
    history = sum(len(message.content) for message in request.conversation_history)
    return (len(request.instructions) + history) // 4 + 1


def _cause(error: Exception) -> str:
    ours = isinstance(error, CrewMasterError)
    return well_formed(str(error) if ours else f"{type(error).__name__}: {error}")


def _refuse_past_limit(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise LimitExceededError(
            "The reply is over the limit of 32 MiB (MAX_REPLY_BYTES). Set the max_tokens hint."
        )
