"""Redraws the report's screenshots: python docs/images/draw_report.py

The pipeline really runs, with a tool, a retry, a `for_each` and a vote. Its model is scripted, and
its prices are made up. It needs the `standard` extra, playwright, pillow, and chromium on PATH.
"""

import asyncio
import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright
from pydantic import BaseModel

from crewmaster import (
    AgentConfig,
    DriverError,
    ExecutionConfig,
    Operation,
    Price,
    ToolCall,
    execute_sync,
)
from crewmaster.plugins import load_tool_registry
from crewmaster.testing import ScriptedDriver
from crewmaster_cli import main


class Brief(BaseModel):
    product: str


class Market(BaseModel):
    gap: str
    typical_price: float


class Audience(BaseModel):
    who: str


class Plan(BaseModel):
    promise: str
    channels: list[str]


class Copy(BaseModel):
    text: str


class Launch(BaseModel):
    headline: str


BLOCKS = {
    "agents/analyst.j2": "You are a market analyst. Look prices up; never guess.",
    "agents/writer.j2": "You write short, plain copy.",
    "tasks/market.j2": "Find a gap in the market for {{ deps.brief.product }}.",
    "tasks/audience.j2": "Who would buy {{ deps.brief.product }}?",
    "tasks/positioning.j2": "Position it for {{ deps.audience.who }}: {{ deps.market.gap }}",
    "tasks/copy.j2": "Write the {{ deps.item }} copy.",
    "tasks/launch.j2": "Choose the headline.",
}


async def search_prices(query: str) -> str:
    """Look up shelf prices."""
    await asyncio.sleep(0.5)
    return "14 products at a median of 3.40. One is decaf."


def after(seconds, reply):
    async def answer(request):
        await asyncio.sleep(seconds)
        return reply

    return answer


def step(name, produces, agent, **options):
    return Operation(
        name, produces, agent=agent, task_blocks=f"blocks://tasks/{name}.j2", **options
    )


def run_the_pipeline(folder):
    for name, text in BLOCKS.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    analyst = AgentConfig("analyst", ["blocks://agents/analyst.j2"])
    writer = AgentConfig("writer", ["blocks://agents/writer.j2"])
    vote = {"protocol": "consensus", "participants": [analyst, writer]}
    steps = [
        step("market", Market, analyst, consumes=[Brief], tool_scope="web"),
        step("audience", Audience, analyst, consumes=[Brief]),
        step("positioning", Plan, None, consumes=[Market, Audience], collaboration=vote),
        step("copy", Copy, writer, for_each=(Plan, "channels")),
        step("launch", Launch, writer, consumes=[list[Copy]]),
    ]
    plan = Plan(promise="Coffee for the evening", channels=["email", "poster", "shelf"])
    lines = {1.0: "Cold brew, after five.", 1.4: "All taste. Sleep well.", 0.7: "Decaf, done well."}
    script = {
        "market": [
            DriverError("429: rate limit reached", retryable=True),
            after(0.4, ToolCall("", "search_prices", {"query": "canned cold brew"})),
            after(0.9, Market(gap="Almost no canned cold brew is decaf.", typical_price=3.4)),
        ],
        "audience": after(1.2, Audience(who="people who stop caffeine at noon")),
        "positioning": after(1.3, plan),
        "copy": [after(seconds, Copy(text=text)) for seconds, text in lines.items()],
        "launch": after(0.8, Launch(headline="Cold brew, after five.")),
    }
    tools = load_tool_registry("local")
    tools.register("web", search_prices)
    execute_sync(
        Operation("product_launch", Launch, sub_operations=steps),
        default_runtime=ScriptedDriver(script),
        block_store=str(folder),
        tool_registry=tools,
        inputs=[Brief(product="decaf cold brew in a can")],
        config=ExecutionConfig(journal=f"sqlite:///{folder}/runs.db", prices={"*": Price(3, 15)}),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_the_pipeline(Path(scratch))
        report = Path(scratch, "report.html")
        main(["report", "--journal", f"sqlite:///{scratch}/runs.db", "-o", str(report)])
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            for scheme in ("light", "dark"):
                size = {"width": 1340, "height": 770}
                page = browser.new_page(viewport=size, color_scheme=scheme, device_scale_factor=1.5)
                page.goto(report.as_uri())
                picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
                small = picture.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)
                small.save(Path(__file__).with_name(f"report-{scheme}.png"), optimize=True)
