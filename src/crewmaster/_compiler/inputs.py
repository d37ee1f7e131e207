"""What a plan needs from outside, and whether a run has been given it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Optional, get_args, get_origin

from crewmaster._compiler.tree import type_key
from crewmaster._definition import listed
from crewmaster._names import nearest, snake_name, type_name, union_members
from crewmaster._values import adapter
from crewmaster.agents.context.store import ContextStore
from crewmaster.errors import Problem
from crewmaster.operations.nodes import PlanInput, PlanNode


class Need(NamedTuple):
    kind: Any
    node: PlanNode
    required: bool = True
    nullable: bool = False

    @property
    def forms(self) -> tuple[Any, ...]:
        """The keys that its value may have in a store."""
        return (self.kind, _or_none(self.kind)) if self.nullable else (self.kind,)


def needed_inputs(nodes: Sequence[PlanNode]) -> list[Need]:
    return [
        Need(type_key(binding.type), node, not binding.has_default, binding.optional)
        for node in nodes
        for binding in (*listed(node.items), *node.bindings)
        if binding.origin == "input"
    ]


def as_plan_inputs(needed: Sequence[Need]) -> tuple[PlanInput, ...]:
    by_kind: dict[Any, list[Need]] = defaultdict(list)
    for each in needed:
        by_kind[each.kind].append(each)
    return tuple(
        PlanInput(
            snake_name(kind),
            kind,
            consumers=tuple(dict.fromkeys(each.node.path for each in needs)),
            required=any(each.required for each in needs),
            nullable=all(each.nullable for each in needs),
        )
        for kind, needs in by_kind.items()
    )


def settle_lists(inputs: Mapping[Any, Any], wanted: Sequence[Any]) -> Mapping[Any, Any]:
    """An empty or mixed list says nothing of its type: it is the one list that is still needed."""
    open_lists = {kind for kind in wanted if get_origin(kind) is list and kind not in inputs}
    unplaced = [kind for kind in inputs if list in (kind, get_origin(kind)) and kind not in wanted]
    if len(open_lists) != 1 or len(unplaced) != 1:
        return inputs
    kind = open_lists.pop()
    try:
        adapter(kind).validate_python(inputs[unplaced[0]], strict=True)
    except ValueError:
        return inputs
    return {kind if key == unplaced[0] else key: value for key, value in inputs.items()}


def missing_inputs(
    inputs: Sequence[PlanInput], store: ContextStore, nodes: Sequence[PlanNode]
) -> list[Problem]:
    return [
        _missing(each, store, nodes)
        for each in inputs
        if each.required
        and each.type not in store
        and not (each.nullable and _or_none(each.type) in store)
    ]


def misused_resources(nodes: Sequence[PlanNode], store: ContextStore) -> list[Problem]:
    advice = "is a live resource, which is never sent to a model. Use it in a tool or a function."
    return [
        Problem("resource_in_prompt", f"{type_name(binding.type)} {advice}", node.path)
        for node in (nodes if store.resources else ())
        for binding in (node.inputs if node.roles else ())
        if binding.origin == "input" and binding.type in store.resources
    ]


def _missing(wanted: PlanInput, store: ContextStore, nodes: Sequence[PlanNode]) -> Problem:
    name, others = type_name(wanted.type), [n for n in nodes if n.path not in wanted.consumers]
    given = f"[{name}(...)]" if isinstance(wanted.type, type) else f"{{{name}: value}}"
    given += f" or {{{name} | None: None}}" if wanted.nullable else ""
    message = (
        f"It needs {name}, which is neither an input nor a result that it can use. Pass "
        f"inputs={given}, register it in the ContextStore, or add an operation that produces it."
    )
    if any(_is_redefined(k, wanted.type) for k in (*store.data, *(n.output_type for n in others))):
        message = (
            f"It needs {name}, and what it is offered is another class of that name. If a notebook "
            "cell has defined the class again, run the cells that use it again too."
        )
        return Problem("missing_input", message, wanted.consumers[0])
    if node := next((n for n in others if _are_akin(n.output_type, wanted.type)), None):
        message += f" '{node.path}' produces {type_name(node.output_type)}"
        is_same = type_key(node.output_type) == wanted.type
        message += ", but not where this or a projector can see it." if is_same else "."
    kind = None
    if not node and (kind := next((k for k in store.data if _are_akin(k, wanted.type)), None)):
        message += f" Types match exactly, and the run has {type_name(kind)}."
    known = {type_name(kind) for kind in (*store.data, *(n.output_type for n in others))}
    meant = None if node or kind else nearest(name, sorted(known - {name}))
    return Problem("missing_input", message, wanted.consumers[0], suggestion=meant)


def _is_redefined(one: Any, other: Any) -> bool:
    return type_key(one) != other and repr(type_key(one)) == repr(other)


def _are_akin(one: Any, other: Any) -> bool:
    """Whether one is a list of the other, a union with it, or its subclass."""
    if one in (get_origin(other), *get_args(other)) or other in (
        *get_args(one),
        *union_members(one),
    ):
        return True
    return isinstance(one, type) and other in one.__mro__


def _or_none(kind: Any) -> Any:
    return Optional[kind]  # noqa: UP045
