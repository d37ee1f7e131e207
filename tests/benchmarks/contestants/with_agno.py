from dataclasses import dataclass
from functools import cache

from agno.agent import Agent
from agno.models.base import Model
from agno.models.openai import OpenAIChat
from agno.models.response import ModelResponse
from agno.workflow import Parallel, Steps, Workflow
from agno.workflow import Step as WorkflowStep
from by_hand import compose
from work import IN_PROCESS, URL, Step, answer

OPTIONS = {"base_url": URL, "api_key": "-"}


@dataclass
class InProcess(Model):
    supports_native_structured_outputs: bool = True

    async def ainvoke(self, messages, **options):
        return ModelResponse(role="assistant", content=answer(messages[-1].content))

    invoke = invoke_stream = ainvoke_stream = None
    _parse_provider_response = _parse_provider_response_delta = None


@cache
def model_named(name):
    return InProcess(id=name) if name == IN_PROCESS else OpenAIChat(name, **OPTIONS)


def agent(model, **options):
    return Agent(model=model_named(model), telemetry=False, **options)


def steps(name, models):
    return [
        WorkflowStep(name=f"{name}{n}", agent=agent(model, output_schema=Step))
        for n, model in enumerate(models)
    ]


def one_step(model):
    counter = agent(model, output_schema=Step)

    async def step(value):
        return (await counter.arun(value)).content

    return step


fan_out = compose(one_step)[1]  # a workflow has no step that maps over a list


def chain(models):
    workflow = Workflow(steps=steps("step", models), telemetry=False)

    async def run(value):
        return (await workflow.arun(value)).content

    return run


def branches(left, right):
    sides = [Steps(name, steps=steps(name, ms)) for name, ms in (("left", left), ("right", right))]
    workflow = Workflow(steps=[Parallel(*sides)], telemetry=False)

    async def run(value):
        return [
            side.steps[-1].content for side in (await workflow.arun(value)).step_results[0].steps
        ]

    return run


def stream(model):
    talker = agent(model)

    async def run():
        async for event in talker.arun("Talk.", stream=True):
            yield event.content or ""

    return run
