from work import IN_PROCESS, URL, Step, answer

from crewmaster import (
    AgentConfig,
    ExecutionConfig,
    Operation,
    RuntimeResponse,
    execute,
    execute_stream,
    resolve_plan,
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
    plan = resolve_plan(steps("chain", models))
    return lambda value: execute(plan, inputs=[value])


def fan_out(model, count):
    config = ExecutionConfig(max_concurrency=count)  # the others are unbounded
    plan = resolve_plan(step("each", model, for_each=Step), config=config)
    return lambda values: execute(plan, inputs=[values])


def branches(left, right):
    sides = [
        Operation(name, None, sub_operations=[steps("chain", models)])
        for name, models in (("left", left), ("right", right))
    ]
    plan = resolve_plan(Operation("both", None, sub_operations=sides))

    async def run(value):
        return [side["chain"] for side in (await execute(plan, inputs=[value])).values()]

    return run


def stream(model):
    plan = resolve_plan(Operation("talk", str, agent=agent(model), task="Talk."))

    async def run():
        async for chunk in execute_stream(plan):
            if chunk.kind == "text_delta":
                yield chunk.content

    return run
