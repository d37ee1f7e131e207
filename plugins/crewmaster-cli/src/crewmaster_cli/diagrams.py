"""A plan as a tree, as a Mermaid flowchart, and as data."""

import re
from collections.abc import Iterator
from typing import Any

from crewmaster import ExecutionPlan
from crewmaster.operations.plans import PlanNode
from crewmaster.plugins import type_name


def tree(plan: ExecutionPlan[Any]) -> str:
    lines = [
        f"input {each.name}: {type_name(each.type)}{'' if each.required else ' (optional)'}"
        for each in plan.inputs
    ]
    given = _inputs_by_consumer(plan)
    pending = [(plan.root, "", "")]
    while pending:
        node, lead, indent = pending.pop()
        needs = [*given.get(node.path, ()), *(plan.node(path).name for path in node.depends_on)]
        facts = [*_facts(node), *([f"needs {', '.join(needs)}"] if needs else [])]
        detail = f"  ({'; '.join(facts)})" if facts else ""
        lines.append(f"{lead}{node.name}: {type_name(node.output_type)}{detail}")
        for position, child in enumerate(reversed(node.children)):
            branch, below = ("├── ", "│   ") if position else ("└── ", "    ")
            pending.append((child, indent + branch, indent + below))
    return "\n".join(lines)


def mermaid(plan: ExecutionPlan[Any]) -> str:
    ids = {node.path: f"n{number}" for number, node in enumerate(plan.walk())}
    lines = ["flowchart TD", *_shapes(plan.root, ids, "  ")]
    for number, each in enumerate(plan.inputs):
        lines.append(f"  i{number}([{_label(f'{each.name}: {type_name(each.type)}')}])")
        lines += [f"  i{number} --> {ids[path]}" for path in each.consumers]
    for node in plan.walk():
        ordered = {earlier.path for earlier in node.after}
        for path in node.depends_on:
            if node.does_work or plan.node(path).parent is not node:
                lines.append(
                    f"  {ids[path]} {'-.->' if path in ordered else '-->'} {ids[node.path]}"
                )
    return "\n".join(lines)


def outline(plan: ExecutionPlan[Any]) -> dict[str, Any]:
    return {
        "inputs": [{**vars(each), "type": type_name(each.type)} for each in plan.inputs],
        "operations": [
            {
                "path": node.path,
                "produces": type_name(node.output_type),
                "agents": [agent.name for agent in node.roles],
                "depends_on": node.depends_on,
            }
            for node in plan.walk()
        ],
    }


def _shapes(node: PlanNode, ids: dict[str, str], indent: str) -> Iterator[str]:
    """A composite that does work of its own is a box inside its frame."""
    title, name = f"{node.name}: {type_name(node.output_type)}", ids[node.path]
    box = f"{name}[{_label(title, *_facts(node))}]"
    if not node.children:
        yield indent + box
        return
    frame = f"{name}_frame[{_label(node.name)}]" if node.does_work else box
    yield f"{indent}subgraph {frame}"
    for child in node.children:
        yield from _shapes(child, ids, indent + "  ")
    if node.does_work:
        yield f"{indent}  {box}"
    yield f"{indent}end"


def _facts(node: PlanNode) -> list[str]:
    agents = ", ".join(agent.name for agent in node.roles)
    facts = []
    if node.protocol:
        facts.append(f"{type(node.protocol).__name__} of {agents}")
    elif agents:
        facts.append(f"agent {agents}")
    for label, call in (("function", node.function), ("when", node.when)):
        if call:
            facts.append(f"{label} {getattr(call.function, '__name__', '')}".strip())
    if node.items:
        facts.append(f"for each {type_name(node.item_type)}")
    return facts


def _inputs_by_consumer(plan: ExecutionPlan[Any]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for each in plan.inputs:
        for path in each.consumers:
            names.setdefault(path, []).append(each.name)
    return names


def _label(*lines: str) -> str:
    escaped = (re.sub(r'["#&<>`\n]', lambda found: f"#{ord(found[0])};", line) for line in lines)
    return f'"{"<br>".join(escaped)}"'
