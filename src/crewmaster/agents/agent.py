"""Who an agent is. What it does is an `Operation`."""

from typing import Any

from pydantic import Field

from crewmaster._definition import Definition, Many

__all__ = ["AgentConfig"]


class AgentConfig(Definition):
    """An agent's identity, context, tools and model. Equal agents are one agent."""

    name: str = Field(min_length=1, kw_only=False)
    identity_blocks: Many[str] = Field(default=(), kw_only=False)
    default_context: Many[Any] = ()
    """Projectors. One whose data is not registered is skipped, unless a template needs it."""
    default_tool_scope: str | tuple[str, ...] | list[str] | None = None
    runtime: Any = Field(default=None, repr=False)
    """A driver, its name, ``{"use": name, **options}``, or a list of those to fall back along."""
    runtime_hints: dict[str, Any] = Field(default_factory=dict)
    description: str = ""
    """What the agent is good at, for other agents to read."""

    def __hash__(self) -> int:
        return hash(self.name)
