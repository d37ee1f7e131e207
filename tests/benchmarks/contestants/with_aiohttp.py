from functools import cache

import aiohttp
from by_hand import compose
from floor import deltas, request, steps_over
from work import URL


@cache
def session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def post(body):
    async with session().post(f"{URL}/chat/completions", json=body) as response:
        return await response.read()


chain, fan_out, branches = compose(steps_over(post))


def stream(model):
    async def run():
        body = request(model, "Talk.", stream=True)
        async with session().post(f"{URL}/chat/completions", json=body) as response:
            async for delta in deltas(response.content):
                yield delta

    return run
