"""What the service offers: a pipeline that settles a ticket, and an agent to chat with."""

from typing import Literal

from pydantic import BaseModel, Field

from crewmaster import AgentConfig, Operation, tool
from crewmaster.tools.registry import ToolRegistry

INSTRUCTIONS = "You help a shop's staff with their customers' complaints. Be brief."


class Ticket(BaseModel):
    order: str = Field(max_length=40)
    complaint: str = Field(max_length=4000)


class Triage(BaseModel):
    topic: Literal["damage", "delay", "other"]


@tool(needs_approval=True)
def refund(order: str, euros: int) -> str:
    """Pay a customer back for an order."""
    return f"Refunded {euros} euros for order {order}."


tools = ToolRegistry()
tools.register("payments", refund)

clerk = AgentConfig("clerk")
triage = Operation("triage", Triage, agent=clerk, consumes=[Ticket], task="Classify the ticket.")
reply = Operation(
    "reply",
    str,
    agent=clerk,
    consumes=[Ticket, Triage],
    tool_scope="payments",
    task="Refund the order if it was damaged. Then write the customer a short reply.",
)
settle = Operation("settle", str, sub_operations=[triage, reply])
