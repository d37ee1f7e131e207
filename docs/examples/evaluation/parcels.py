"""Finds the city that a customer wants a parcel sent to."""

from pydantic import BaseModel, Field

from crewmaster import AgentConfig, Operation


class Ticket(BaseModel):
    message: str


class Destination(BaseModel):
    city: str = Field(pattern=r"^[A-Z][a-z]{2,14}$")


destination = Operation(
    name="destination",
    produces=Destination,
    agent=AgentConfig(name="clerk"),
    task='A customer wrote: "{{ deps.ticket.message }}"\nTo which city should the parcel go?',
    consumes=[Ticket],
)
