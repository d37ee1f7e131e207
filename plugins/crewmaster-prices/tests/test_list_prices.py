import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers
from genai_prices.types import TieredPrices

from crewmaster import AgentConfig, ExecutionConfig, Operation, RuntimeResponse, TokenUsage, run
from crewmaster_prices import ListPrices

OPENAI, CLAUDE = "https://api.openai.com/v1", "https://api.anthropic.com"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/openai"
PRICES = ListPrices()


@pytest.mark.parametrize("size", [1000, 200_000, 200_001])
@pytest.mark.parametrize(
    ("model", "endpoint"),
    [
        ("gpt-4o-2024-08-06", OPENAI),
        ("gpt-4o", "https://acme.openai.azure.com/openai/v1"),
        ("claude-sonnet-4-5", CLAUDE),
        ("gemini-2.5-pro", GEMINI),
        ("openai/gpt-4o", "https://openrouter.ai/api/v1"),
        ("kimi-k2-thinking", "https://api.moonshot.ai/v1"),
    ],
)
def test_a_call_costs_what_the_library_itself_works_out(model, endpoint, size):
    ours = TokenUsage(size, 70, cached_tokens=300, cache_write_tokens=200)
    theirs = Usage(
        input_tokens=size, output_tokens=70, cache_read_tokens=300, cache_write_tokens=200
    )
    expected = calc_price(theirs, model, provider_api_url=endpoint)
    price = PRICES.price(model, endpoint, size)
    assert 0 < price.of(ours) == pytest.approx(float(expected.total_price))
    assert price.context_window == expected.model.context_window


def test_a_long_prompt_reaches_a_dearer_tier():
    google = next(each for each in providers if each.id == "google")
    rates = {each.id: each.get_prices(datetime.now(UTC)).input_mtok for each in google.models}
    model, rate = next((m, r) for m, r in rates.items() if isinstance(r, TieredPrices))
    tier = rate.tiers[0]
    found = [PRICES.price(model, GEMINI, size).input for size in (tier.start, tier.start + 1)]
    assert found == [float(rate.base), float(tier.price)]
    assert found[0] < found[1]


@pytest.mark.parametrize(
    "endpoint",
    [
        *("local", "openai", "", "http://localhost:8080/v1", "https://llm.example.org/v1"),
        *("https://api.openai.com.example.org/v1", "https://api.moonshot.example.org/v1"),
        "https://acme--vllm.modal.run/v1",
    ],
)
@pytest.mark.parametrize("model", ["gpt-4o", "kimi-k2-thinking", "moonshotai/Kimi-K3"])
def test_a_self_hosted_model_is_not_priced_by_its_name(model, endpoint):
    assert PRICES.price(model, endpoint) is None


class Driver:
    def __init__(self, model):
        self.model, self.endpoint = model, OPENAI

    async def execute(self, request):
        return RuntimeResponse(text="Hi.", token_usage=TokenUsage(1_000_000, 0))


async def usage_of(models, prices):
    steps = [Operation(m, str, agent=AgentConfig(m, runtime=Driver(m)), task="Hi") for m in models]
    both = Operation("all", None, sub_operations=steps)
    return (await run(both, config=ExecutionConfig(prices=prices))).usage


async def test_a_run_takes_list_prices_unless_the_user_has_given_one():
    listed = PRICES.price("gpt-4o", OPENAI).input
    usage = await usage_of(["gpt-4o", "mine"], "auto")
    assert (usage.cost, usage.unpriced_calls) == (listed, 1)
    usage = await usage_of(["gpt-4o", "o3"], {"*": "auto", "o3": {"input": 100, "output": 0}})
    assert (usage.cost, usage.unpriced_calls) == (listed + 100, 0)


def test_finding_the_plugin_loads_no_data():
    script = "import sys, crewmaster_prices; print('genai_prices' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
