"""Chains and branches in plain asyncio, for contestants that leave the order of steps to code."""

import asyncio


def compose(step_for):
    """`chain`, `fan_out` and `branches`, given a function that makes one step for a model."""

    def chain(models):
        steps = [step_for(model) for model in models]

        async def run(value):
            for step in steps:
                value = await step(value)
            return value

        return run

    def fan_out(model, count):
        step = step_for(model)
        return lambda values: asyncio.gather(*map(step, values))

    def branches(left, right):
        both = chain(left), chain(right)
        return lambda value: asyncio.gather(*(each(value) for each in both))

    return chain, fan_out, branches
