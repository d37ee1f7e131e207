"""Writes a sample database in today's format, as a SQLite dump.

    python tests/plugins/samples/make_sample.py tests/plugins/samples/format-N.sql

Add one when the format changes. Never make an old one again: it stands for what users have.
"""

import asyncio
import contextlib
import sqlite3
import sys
import tempfile
from pathlib import Path

from bakery import Bakery, Order, Recipe, describe, produce

from crewmaster import Attachment, DriverError, ToolCall, run
from crewmaster.platform import AgentHost
from crewmaster.plugins import load_journal
from crewmaster.testing import ScriptedDriver
from crewmaster_blocks_sql import SqlBlockStore

WEIGH, LIGHT = ToolCall("1", "weigh", {"grams": 500}), ToolCall("2", "light_oven")
RUNS = [
    ("completed", describe, [Recipe(name="Pan de año", grams=500), "Crusty."]),
    ("failed", describe, [Recipe(name="Rye", grams=900), DriverError("The model is down.")]),
    ("paused", produce, [Recipe(name="Spelt", grams=700), WEIGH, LIGHT]),
]
CENTURIES = 1e10


async def fill(url):
    store = SqlBlockStore(url)
    store.push("blocks://recipe.j2", "A recipe for {{ deps.order.loaves }}.", label="production")
    store.push("blocks://recipe.j2", "A short recipe for {{ deps.order.loaves }}.", message="Draft")

    for loaves, (status, operation, script) in enumerate(RUNS, 1):
        config = Bakery(ScriptedDriver(script), url).config.replace(run_id=status)
        result = await run(operation, inputs=[Order(loaves=loaves)], config=config)
        assert result.status == status, result

    agent = Bakery(ScriptedDriver(["A fine loaf.", WEIGH, LIGHT]), url).agent
    photo = Attachment(media_type="image/png", data=b"\x89PNG\x00\xff")
    async with AgentHost(agent, url, pause_ttl=CENTURIES) as host:
        await host.run("What is this?", attachments=[photo], scope="acme", session_id="chat")
        await host.run("Bake me one.", scope="acme", session_id="chat")
    await load_journal(url).aclose()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(f"sqlite:///{folder}/sample.db"))
        with contextlib.closing(sqlite3.connect(f"{folder}/sample.db")) as database:
            dump = "".join(f"{line}\n" for line in database.iterdump())
    with Path(sys.argv[1]).open("x", encoding="utf-8", newline="\n") as file:
        file.write(dump)
