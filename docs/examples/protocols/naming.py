"""Three agents name a shop. `crewmaster.yaml` says how they work together."""

import asyncio
from pathlib import Path

from pydantic import BaseModel, Field

from crewmaster import AgentConfig, ExecutionConfig, Operation, run


class Shop(BaseModel):
    name: str = Field(pattern=r"^[A-Z][a-z]{2,11} [A-Z][a-z]{2,11}$")


naming = Operation(
    name="naming",
    produces=Shop,
    agent=AgentConfig("owner", ["blocks://owner.j2"]),
    task_blocks=["blocks://naming.j2"],
)


async def main() -> None:
    config = ExecutionConfig.from_file(Path(__file__).with_name("crewmaster.yaml"))
    result = await run(naming, config=config)
    if result.errors:
        raise result.errors[0]
    teamwork = result.collaborations["naming"]
    for turn in teamwork.transcript:
        print(f"{turn.agent} ({turn.key}): {turn.error or turn.output}")
    print(f"\n{teamwork.output.name}: {teamwork.stop_reason}, {teamwork.usage.calls} calls")


if __name__ == "__main__":
    asyncio.run(main())
