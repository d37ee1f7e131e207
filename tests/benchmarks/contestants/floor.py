"""What is left with no framework: build a request, post it, and validate the reply."""

import json

from work import IN_PROCESS, Step, answer

SCHEMA = {"name": "Step", "schema": Step.model_json_schema()}


def steps_over(post):
    """`post(body)` returns the reply's bytes."""

    def one_step(model):
        async def step(value):
            if model == IN_PROCESS:
                return Step.model_validate_json(answer(value.model_dump_json()))
            body = request(model, value.model_dump_json())
            body["response_format"] = {"type": "json_schema", "json_schema": SCHEMA}
            reply = json.loads(await post(body))
            return Step.model_validate_json(reply["choices"][0]["message"]["content"])

        return step

    return one_step


def request(model, text, **more):
    return {"model": model, "messages": [{"role": "user", "content": text}], **more}


async def deltas(lines):
    async for line in lines:
        if line[6:7] in ("{", b"{"):
            yield json.loads(line[6:])["choices"][0]["delta"].get("content", "")
