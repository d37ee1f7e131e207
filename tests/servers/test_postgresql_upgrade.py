"""Today's code on a dump of what the first release stored in PostgreSQL."""

import importlib
from pathlib import Path

import psycopg
import pytest

from crewmaster import run
from crewmaster.execution.records import open_interrupts
from crewmaster.platform import AgentHost
from crewmaster.plugins import load_journal
from crewmaster.testing import ScriptedDriver

pytestmark = pytest.mark.servers

SAMPLES = Path(__file__).parents[1] / "plugins" / "samples"


async def test_paused_work_goes_on_and_results_are_reused(empty_database, monkeypatch):
    url = empty_database
    with psycopg.connect(url) as connection:
        connection.execute((SAMPLES / "format-1-postgresql.sql").read_text(encoding="utf-8"))
    monkeypatch.syspath_prepend(SAMPLES)
    bakery = importlib.import_module("bakery")
    shop = bakery.Bakery(model := ScriptedDriver(["Baked.", "Baking."]), url)

    reusing, order = shop.config.replace(reuse=True), bakery.Order(loaves=1)
    assert (await run(bakery.describe, inputs=[order], config=reusing)).output == "Crusty."

    (interrupt,) = open_interrupts(await load_journal(url).records("paused"))
    answering = shop.config.replace(run_id="paused", answers={interrupt.id: True})
    assert (await run(bakery.produce, config=answering)).output == "Baked."

    where = {"scope": "acme", "session_id": "chat"}
    async with AgentHost(shop.agent, url) as host:
        (interrupt,) = (await host.conversation(**where)).interrupts
        await shop.agent.continue_recovered(await host.recover({interrupt.id: True}, **where))
        assert (await host.conversation(**where)).messages[-1].content == "Baking."
    assert (shop.used, len(model.requests)) == (["light_oven"] * 2, 2)
    await load_journal(url).aclose()
