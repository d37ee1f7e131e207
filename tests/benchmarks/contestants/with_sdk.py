import httpx2
from by_hand import compose
from floor import deltas, request, steps_over
from openai import AsyncOpenAI, DefaultAioHttpClient
from work import URL

client = AsyncOpenAI(base_url=URL, api_key="-", http_client=DefaultAioHttpClient())


async def post(body):
    return (await client.post("/chat/completions", cast_to=httpx2.Response, body=body)).content


chain, fan_out, branches = compose(steps_over(post))


def stream(model):
    async def run():
        body = request(model, "Talk.", stream=True)
        reply = await client.post(
            "/chat/completions", cast_to=httpx2.Response, body=body, stream=True
        )
        async for delta in deltas(reply.aiter_lines()):
            yield delta

    return run
