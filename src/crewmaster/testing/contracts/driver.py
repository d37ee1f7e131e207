"""The suite for drivers."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

import pytest
from pydantic import BaseModel

from crewmaster._secrets import redact
from crewmaster.errors import DriverError
from crewmaster.execution.runtime import (
    Message,
    RuntimeDriver,
    RuntimeRequest,
    RuntimeResponse,
    ToolCall,
)
from crewmaster.tools.models import ToolSchema


class Verdict(BaseModel):
    is_true: bool


def _request(**fields: Any) -> RuntimeRequest:
    hints = {"max_tokens": 24, **fields.pop("runtime_hints", {})}
    prompt = "Be brief.\n\nIs snow white?"
    return RuntimeRequest(prompt, identity="Be brief.", runtime_hints=hints, **fields)


def _answer(driver: RuntimeDriver, request: RuntimeRequest) -> RuntimeResponse:
    response = asyncio.run(driver.execute(request))
    assert isinstance(response, RuntimeResponse)
    assert response.text or response.output is not None or response.tool_calls
    return response


async def _whole(driver: RuntimeDriver) -> RuntimeResponse:
    return await driver.execute(_request())


async def _streamed(driver: Any) -> list[Any]:
    return [chunk async for chunk in driver.astream(_request())]


class DriverContract:
    """Give it a fixture `driver` that answers every request, from a model or from a stand-in.

    What it answers is not judged. Two more fixtures put the provider in a state that the suite
    cannot, and their tests are skipped without them.
    """

    @pytest.fixture
    def failing_driver(self) -> tuple[RuntimeDriver, Callable[[], int]]:
        """A driver whose provider is overloaded, as by a 503, and the count of requests it got."""
        pytest.skip("Give the suite a failing_driver, to test errors and retries.")

    @pytest.fixture
    def tool_calling_driver(self) -> RuntimeDriver:
        """A driver whose provider answers by calling the tool ``look``, with no arguments."""
        pytest.skip("Give the suite a tool_calling_driver, to test tool calls.")

    def test_an_outage_is_a_retryable_error_after_one_request(self, failing_driver: Any) -> None:
        driver, count_requests = failing_driver
        for tries, ask in enumerate((_whole, _streamed)[: 1 + hasattr(driver, "astream")], 1):
            with pytest.raises(DriverError) as caught:
                asyncio.run(ask(driver))
            assert caught.value.retryable, "An overloaded provider is worth trying again."
            assert count_requests() == tries, "The kernel retries. A driver makes one request."

    def test_a_tool_call_is_reported_and_not_run(self, tool_calling_driver: RuntimeDriver) -> None:
        ran = []
        look = ToolSchema("look", "Look at the snow.", handler=lambda: ran.append(True))
        response = _answer(tool_calling_driver, _request(tools=[look]))
        assert not ran, "The kernel runs tools. A driver only reports the calls."
        assert [call.name for call in response.tool_calls] == ["look"]

    def test_a_reply_can_be_stored_as_json(self, driver: RuntimeDriver) -> None:
        response = _answer(driver, _request())
        stored = RuntimeResponse.model_validate_json(response.model_dump_json())
        assert (stored.text, stored.provider_data) == (response.text, response.provider_data)

    def test_usage_is_unknown_or_real(self, driver: RuntimeDriver) -> None:
        usage = _answer(driver, _request()).token_usage
        assert usage.input_tokens is None or usage.input_tokens > 0, "Unknown usage is None."

    def test_it_takes_an_output_type_and_leaves_the_request_alone(
        self, driver: RuntimeDriver
    ) -> None:
        request = _request(output_schema=Verdict, runtime_hints={"temperature": 0})
        before = repr((request, request.json_schema))
        _answer(driver, request)
        assert repr((request, request.json_schema)) == before

    def test_it_runs_no_tool(self, driver: RuntimeDriver) -> None:
        ran = []
        look = ToolSchema("look", "Look at the snow.", handler=lambda: ran.append(True))
        _answer(driver, _request(tools=[look]))
        assert not ran, "The kernel runs tools. A driver only reports the calls."

    def test_it_takes_a_history_that_another_driver_began(self, driver: RuntimeDriver) -> None:
        foreign = {"another-driver": [{"signature": "opaque"}]}
        history = [
            Message("assistant", tool_calls=(ToolCall("a1", "look"),), provider_data=foreign),
            Message("tool", "It is white.", tool_call_id="a1", name="look"),
        ]
        _answer(driver, _request(conversation_history=history, withheld_tools=[ToolSchema("look")]))

    def test_it_serves_one_event_loop_after_another(self, driver: RuntimeDriver) -> None:
        _answer(driver, _request())
        _answer(driver, _request())

    def test_it_takes_calls_at_once(self, driver: RuntimeDriver) -> None:
        async def three() -> list[RuntimeResponse]:
            return await asyncio.gather(*(driver.execute(_request()) for _ in range(3)))

        assert all(isinstance(response, RuntimeResponse) for response in asyncio.run(three()))

    def test_a_stream_if_any_is_its_text_and_then_one_final(self, driver: Any) -> None:
        if hasattr(driver, "astream"):
            *deltas, final = asyncio.run(_streamed(driver))
            assert {chunk.kind for chunk in deltas} <= {"text_delta", "reasoning_delta"}
            deltas = [chunk for chunk in deltas if chunk.kind == "text_delta"]
            assert final.kind == "final"
            if deltas and isinstance(final.output, RuntimeResponse):
                assert "".join(chunk.content for chunk in deltas) == final.output.text

    def test_it_works_after_a_stream_was_left_and_after_closing(self, driver: Any) -> None:
        async def leave_and_close() -> RuntimeResponse:
            if hasattr(driver, "astream"):
                async with aclosing(driver.astream(_request())) as chunks:
                    await anext(chunks)
            for _ in range(2 if hasattr(driver, "aclose") else 0):
                await driver.aclose()
            response: RuntimeResponse = await driver.execute(_request())
            return response

        assert isinstance(asyncio.run(leave_and_close()), RuntimeResponse)

    def test_its_endpoint_holds_no_credentials(self, driver: RuntimeDriver) -> None:
        endpoint = str(getattr(driver, "endpoint", ""))
        assert redact(endpoint) == endpoint, "The endpoint is stored in the journal."
