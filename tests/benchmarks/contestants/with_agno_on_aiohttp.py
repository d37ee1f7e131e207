"""Agno on the transport that CrewMaster's driver uses, to show what that alone is worth."""

import with_agno
from openai import AsyncOpenAI, DefaultAioHttpClient
from work import URL

client = AsyncOpenAI(base_url=URL, api_key="-", http_client=DefaultAioHttpClient())
with_agno.OPTIONS["async_client"] = client

chain, fan_out = with_agno.chain, with_agno.fan_out
branches, stream = with_agno.branches, with_agno.stream
