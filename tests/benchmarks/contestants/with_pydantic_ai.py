from functools import cache

from by_hand import compose
from pydantic_ai import Agent, ModelResponse, NativeOutput, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from work import IN_PROCESS, URL, Step, answer


async def in_process(messages, info):
    return ModelResponse(parts=[TextPart(answer(messages[-1].parts[-1].content))])


@cache
def model_named(name):
    if name == IN_PROCESS:
        return FunctionModel(in_process)
    return OpenAIChatModel(name, provider=OpenAIProvider(base_url=URL, api_key="-"))


def one_step(model):
    agent = Agent(model_named(model), output_type=NativeOutput(Step))

    async def step(value):
        return (await agent.run(value.model_dump_json())).output

    return step


chain, fan_out, branches = compose(one_step)


def stream(model):
    agent = Agent(model_named(model))

    async def run():
        async with agent.run_stream("Talk.") as result:
            async for delta in result.stream_text(delta=True, debounce_by=None):
                yield delta

    return run
