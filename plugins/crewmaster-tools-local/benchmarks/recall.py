"""Prints how often each search finds the right tool, and how often it rightly finds none."""

from pathlib import Path
from typing import Literal

from crewmaster.tools.models import ToolSchema
from crewmaster_tools_local import ToolRegistry


def rows(file: str) -> list[list[str]]:
    lines = Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines()
    return [line.split(" | ") for line in lines if not line.startswith("#")]


def measure(search: Literal["bm25", "embeddings"]) -> str:
    registry, tools, unrelated = (
        ToolRegistry(search=search),
        rows("tools.txt"),
        rows("unrelated.txt"),
    )
    for name, description, _ in tools:
        registry.register("all", ToolSchema(name, description))
    first = among_five = 0
    for name, _, request in tools:
        found = [each.name for each in registry.retrieve_by_description(request, k=5)]
        first += found[:1] == [name]
        among_five += name in found
    silent = sum(not registry.retrieve_by_description(request) for (request,) in unrelated)
    shares = [(among_five, len(tools)), (first, len(tools)), (silent, len(unrelated))]
    return f"| `{search}` | " + " | ".join(f"{n / of:.2f} ({n}/{of})" for n, of in shares) + " |"


if __name__ == "__main__":
    print("| Search | Recall@5 | Recall@1 | Unrelated requests that find nothing |")
    print("|---|---|---|---|")
    print(measure("bm25"))
    print(measure("embeddings"))
