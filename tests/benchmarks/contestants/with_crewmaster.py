"""Each run is given the operation, as in the guide. The caller keeps no plan."""

from work import IN_PROCESS, URL, Step, answer

from crewmaster import (
    AgentConfig,
    ExecutionConfig,
    Operation,
    RuntimeResponse,
    execute,
    execute_stream,
)


class InProcess:
    async def execute(self, request):
        return RuntimeResponse(text=answer(request.messages[-1].content))


def agent(model):
    served = {"use": f"openai:{model}", "base_url": URL}
    return AgentConfig("counter", runtime=InProcess() if model == IN_PROCESS else served)


def step(name, model, **options):
    return Operation(name, Step, agent=agent(model), task="{{ deps.step }}", **options)


def steps(name, models, **options):
    links = [step(f"step{n}", model, consumes=[Step]) for n, model in enumerate(models)]
    return Operation(name, Step, sub_operations=links, **options)


def chain(models):
    operation = steps("chain", models)
    return lambda value: execute(operation, inputs=[value])


def fan_out(model, count):
    config = ExecutionConfig(max_concurrency=count)  # the others are unbounded
    operation = step("each", model, for_each=Step)
    return lambda values: execute(operation, inputs=[values], config=config)


def branches(left, right):
    sides = [
        Operation(name, None, sub_operations=[steps("chain", models)])
        for name, models in (("left", left), ("right", right))
    ]
    operation = Operation("both", None, sub_operations=sides)

    async def run(value):
        return [side["chain"] for side in (await execute(operation, inputs=[value])).values()]

    return run


def stream(model):
    operation = Operation("talk", str, agent=agent(model), task="Talk.")

    async def run():
        async for chunk in execute_stream(operation):
            if chunk.kind == "text_delta":
                yield chunk.content

    return run
