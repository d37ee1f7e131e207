"""The pipeline that the crash tests kill: tools inside a `for_each`, a function, and a debate.

Every call reports itself, and its result carries a mark that is a digest of all that it was given.
So the final result depends on every call, and a mark in a request shows that its call had ended.
"""

import asyncio
import hashlib
import re
import time

from pydantic import BaseModel

from crewmaster import AgentConfig, ExecutionConfig, Operation, ToolCall, ToolContext, tool
from crewmaster.testing import ScriptedDriver
from crewmaster.tools.registry import ToolRegistry

ORDERS = 3
_MARK = re.compile(r"<[0-9a-f]{12}>")


class Order(BaseModel):
    item: str


class Orders(BaseModel):
    orders: list[Order]


class Receipt(BaseModel):
    text: str


class Total(BaseModel):
    text: str


class Verdict(BaseModel):
    text: str


def mark_of(path, given):
    return f"<{hashlib.sha256(f'{path} {given}'.encode()).hexdigest()[:12]}>"


def build(report, moment):
    """`report` hears of each call as it takes effect. `moment` is called throughout a call."""

    def begin(kind, path, given, key=None):
        moment()
        mark = mark_of(path, given)
        report(call=kind, path=path, mark=mark, used=_MARK.findall(given), key=key)
        moment()
        return mark

    def delay(mark):
        return int(mark[1], 16) / 4000

    async def reply(request):
        mark = begin("model", request.path, "".join(each.content for each in request.messages))
        await asyncio.sleep(delay(mark))
        moment()
        return _reply(request, mark)

    @tool(idempotent=True)
    async def look_up(item: str, context: ToolContext) -> str:
        """Find a price."""
        mark = begin("look_up", context.path, item, context.idempotency_key)
        await asyncio.sleep(delay(mark))
        moment()
        return mark

    @tool
    def charge(item: str, context: ToolContext) -> str:
        """Take the money."""
        mark = begin("charge", context.path, item, context.idempotency_key)
        time.sleep(delay(mark))
        moment()
        return mark

    def add_up(receipts: list[Receipt], context: ToolContext) -> Total:
        given = "".join(each.text for each in receipts)
        return Total(text=begin("function", context.path, given, context.idempotency_key))

    tools = ToolRegistry()
    for each in (look_up, charge):
        tools.register("shop", each)
    return _pipeline(add_up), ExecutionConfig(runtime=ScriptedDriver(reply), tools=tools)


def _pipeline(add_up):
    clerk = AgentConfig("clerk")
    debate = {
        "protocol": "debate",
        "participants": [AgentConfig("pro"), AgentConfig("con")],
        "max_rounds": 2,
        "options": {"debate": {"judge": AgentConfig("judge")}},
    }
    each_order = {"for_each": (Orders, "orders"), "tool_scope": "shop"}
    steps = [
        Operation("plan", Orders, agent=clerk, task="List the orders."),
        Operation("buy", Receipt, agent=clerk, task="Buy {{ deps.item.item }}.", **each_order),
        Operation("add_up", function=add_up),
        Operation("review", Verdict, consumes=[Total], task="Fair?", collaboration=debate),
    ]
    return Operation("shop", Verdict, sub_operations=steps)


def _reply(request, mark):
    if request.output_schema is Orders:
        return Orders(orders=[Order(item=f"{number} {mark}") for number in range(ORDERS)])
    if request.output_schema is Receipt:
        rounds = [["look_up", "charge"], ["charge"], []]
        names = rounds[sum(each.role == "assistant" for each in request.messages)]
        calls = [ToolCall(f"{mark[1:-1]}{name}", name, {"item": mark}) for name in names]
        return calls or Receipt(text=mark)
    if request.output_schema is Verdict:
        return Verdict(text=mark)
    return {"argument": mark, "answer": {"text": mark}}
