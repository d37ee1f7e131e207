"""Bespoke Curator, with its cache on: table_curator.py INPUT OUTPUT"""

import csv
import json
import os
import sys

from bespokelabs import curator
from bespokelabs.curator.request_processor.online import openai_online_request_processor as online
from pydantic import BaseModel


class Answer(BaseModel):
    n: int
    note: str


class AddOne(curator.LLM):
    response_format = Answer

    def prompt(self, input):
        return f'{input["text"]} Add one to {{"n": {input["n"]} }}'

    def parse(self, input, response):
        return {**input, **response.model_dump()}


# Its test of an endpoint is one question that the stub cannot answer.
online.OpenAIOnlineRequestProcessor.check_structured_output_support = lambda self: True
limits = {"max_requests_per_minute": 10**7, "max_tokens_per_minute": 10**12}
settings = {"base_url": os.environ["STUB_URL"], "max_concurrent_requests": 64, **limits}
add_one = AddOne(model_name="gpt-4o-mini", backend="openai", backend_params=settings)
with open(sys.argv[1], newline="") as source, open(sys.argv[2], "w") as output:
    json.dump(add_one(list(csv.DictReader(source))).dataset.to_list(), output)
