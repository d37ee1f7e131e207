from functools import cache

from agents import (
    Agent,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    Runner,
    Usage,
    set_tracing_disabled,
)
from by_hand import compose
from openai import AsyncOpenAI
from openai.types.responses import ResponseOutputMessage, ResponseOutputText
from work import IN_PROCESS, URL, Step, answer

set_tracing_disabled(True)


class InProcess(Model):
    async def get_response(self, system_instructions, input, *args, **options):
        text = ResponseOutputText(
            type="output_text", text=answer(input[-1]["content"]), annotations=[]
        )
        message = ResponseOutputMessage(
            id="1", type="message", role="assistant", status="completed", content=[text]
        )
        return ModelResponse([message], Usage(), None)

    stream_response = None


@cache
def model_named(name):
    if name == IN_PROCESS:
        return InProcess()
    return OpenAIChatCompletionsModel(name, AsyncOpenAI(base_url=URL, api_key="-"))


def one_step(model):
    agent = Agent("counter", model=model_named(model), output_type=Step)

    async def step(value):
        return (await Runner.run(agent, value.model_dump_json())).final_output

    return step


chain, fan_out, branches = compose(one_step)


def stream(model):
    agent = Agent("talker", model=model_named(model))

    async def run():
        async for event in Runner.run_streamed(agent, "Talk.").stream_events():
            if (
                event.type == "raw_response_event"
                and event.data.type == "response.output_text.delta"
            ):
                yield event.data.delta

    return run
