"""Lays a tree of operations out as nodes, and puts each composite's children in order."""

import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_args, get_origin

from crewmaster.errors import PlanBuildError, Problem
from crewmaster.execution import paths
from crewmaster.operations.nodes import PlanNode
from crewmaster.operations.operation import Operation

MAX_OPERATIONS = 100_000
MAX_DEPTH = 200


def type_key(annotation: Any) -> Any:
    """The form in which types are matched: ``List[X]`` and ``Annotated[list[X], ...]`` agree."""
    if isinstance(annotation, type):
        return annotation
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is typing.Annotated:
        return type_key(arguments[0])
    if origin in (list, dict, set, frozenset, tuple) and arguments:
        return origin[tuple(map(type_key, arguments))]
    if origin in (typing.Union, types.UnionType):
        return typing.Union[tuple(map(type_key, arguments))]  # noqa: UP007
    return annotation


def lay_out(
    root: Operation[Any],
    configured: Callable[[Operation[Any], str], Operation[Any]],
    problems: list[Problem],
) -> list[PlanNode]:
    """Every node, parents before their children."""
    nodes = [_node(configured(root, root.name), None, 0)]
    for node in nodes:
        if not node.operation.sub_operations:
            continue
        if len(paths.segments(node.path)) > MAX_DEPTH:
            raise _past_limit(f"{MAX_DEPTH} levels (MAX_DEPTH)")
        if len(nodes) + len(node.operation.sub_operations) > MAX_OPERATIONS + 1:
            raise _past_limit(f"{MAX_OPERATIONS:,} operations (MAX_OPERATIONS)")
        children: dict[str, PlanNode] = {}
        for operation in node.operation.sub_operations:
            if operation.name in children:
                message = f"Two of its operations are named '{operation.name}'. Rename one."
                problems.append(Problem("duplicate_name", message, node.path))
                continue
            operation = configured(operation, paths.child(node.path, operation.name))
            children[operation.name] = _node(operation, node, len(children))
        node.children = tuple(children.values())
        nodes.extend(node.children)
    return nodes


def put_in_order(composite: PlanNode, problems: list[Problem]) -> None:
    """Sort the children so that each follows what it waits for, and otherwise as declared."""
    if not composite.children:
        return
    ordered: dict[PlanNode, None] = {}
    for first in composite.children:
        trail = {} if first in ordered else {first: iter(first.waits_for)}
        stack = list(trail)
        while stack:
            needed = next((node for node in trail[stack[-1]] if node not in ordered), None)
            if needed is None:
                del trail[stack[-1]]
                ordered[stack.pop()] = None
            elif needed in trail:
                problems.append(_cycle(stack[stack.index(needed) :]))
            else:
                trail[needed] = iter(needed.waits_for)
                stack.append(needed)
    composite.children = tuple(ordered)
    composite.lanes = _lanes(composite.children)


def children_first(root: PlanNode) -> Iterator[PlanNode]:
    """Every node in topological order."""
    stack = [(root, iter(root.children))]
    while stack:
        if child := next(stack[-1][1], None):
            stack.append((child, iter(child.children)))
        else:
            yield stack.pop()[0]


def _node(operation: Operation[Any], parent: PlanNode | None, index: int) -> PlanNode:
    produces = operation.produces
    if produces is None:
        produces = types.NoneType if operation.function else dict[str, Any]
    if operation.for_each is not None:
        produces = list[produces]  # type: ignore[valid-type]
    path = paths.child(parent.path, operation.name) if parent else operation.name
    queue = operation.queue or (parent.queue if parent else None)
    return PlanNode(operation, path, parent, index, produces, queue=queue)


def _lanes(children: Sequence[PlanNode]) -> Sequence[Sequence[PlanNode]]:
    """One task can do a lane, and nothing in it starts later than it would on its own."""
    by_last: dict[PlanNode, list[PlanNode]] = {}
    lanes = []
    for node in children:
        is_link = len(node.waits_for) == len(node.depends_on) == 1
        may_follow = is_link and not (node.children or node.when or node.items)
        lane = by_last.pop(next(iter(node.waits_for)), None) if may_follow else None
        if lane is None:
            lanes.append(lane := list[PlanNode]())
        lane.append(node)
        by_last[node] = lane
    return tuple(map(tuple, lanes))


def _cycle(loop: Sequence[PlanNode]) -> Problem:
    names = [node.name for node in (*loop, loop[0])]
    shown = names if len(names) <= 30 else [*names[:15], "...", *names[-5:]]
    return Problem(
        "cycle",
        f"These wait for one another, each for the next: {' -> '.join(shown)}. To take an "
        "earlier link of a chain, put that operation in consumes; to loop, use a function.",
        loop[0].path,
    )


def _past_limit(limit: str) -> PlanBuildError:
    advice = "Repeat work with for_each, or run parts from a function."
    return PlanBuildError([Problem("limit", f"The plan is over the limit of {limit}. {advice}")])
