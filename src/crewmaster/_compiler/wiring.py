"""Finds the producer of everything that an operation needs."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any

from crewmaster._compiler.freezing import stored_name
from crewmaster._compiler.tree import type_key
from crewmaster._names import nearest, snake_name, type_name, without_none
from crewmaster.errors import Problem
from crewmaster.operations.items import item_types
from crewmaster.operations.nodes import Binding, PlanNode
from crewmaster.operations.operation import Operation

Level = tuple[PlanNode, PlanNode | None]
"""A composite to look in, and its child that holds the consumer; None if it is the consumer."""


class Wiring:
    """Binds in two passes: a chain counts as its last link, so chains must be found first."""

    def __init__(
        self, nodes: Sequence[PlanNode], given: Container[str], problems: list[Problem]
    ) -> None:
        self._nodes, self._given, self._problems = nodes, given, problems
        self._producers: dict[tuple[PlanNode, Any], list[PlanNode]] = defaultdict(list)
        self._named: dict[tuple[PlanNode, str], PlanNode] = {}
        self._continued: set[PlanNode] = set()
        self._ends: dict[tuple[PlanNode, Any], list[PlanNode]] = {}
        self._waiting: list[tuple[PlanNode, Binding, Level, Any]] = []
        self._merging: list[tuple[PlanNode, Binding, PlanNode]] = []
        for node in nodes:
            if node.parent:
                self._producers[node.parent, type_key(node.output_type)].append(node)
                self._named[node.parent, node.name] = node

    def by_type(self, node: PlanNode, annotation: Any, *, inside: bool, own_item: bool) -> Binding:
        """`inside` looks at the node's own children first; `own_item` at its own `for_each`."""
        key = type_key(annotation)
        bare = type_key(without_none(key))
        binding = Binding(bare, optional=bare != key)
        for level in self._levels(node, inside):
            holder = level[1]
            repeats = holder and holder.item_type is not None and (own_item or holder is not node)
            if holder and repeats and type_key(holder.item_type) == bare:
                binding.origin, binding.sources = "item", (holder,)
                return binding
            if self._has_only_results(level, bare):
                binding.origin, binding.as_items = "operation", True
                self._waiting.append((node, binding, level, bare))
                return binding
            for wanted in dict.fromkeys((key, bare)):
                if candidates := self._candidates(level, wanted):
                    binding.origin, binding.type = "operation", wanted
                    if holder and type_key(holder.output_type) == wanted:
                        self._connect(binding, candidates[-1:], holder)
                    else:
                        self._waiting.append((node, binding, level, wanted))
                    return binding
        return binding

    def every(self, node: PlanNode, annotation: Any, *, inside: bool) -> Binding:
        key = type_key(annotation)
        binding = Binding(list[key], "all")  # type: ignore[valid-type]
        for composite, holder in self._levels(node, inside):
            producers = [] if composite is holder else self._producers.get((composite, key), [])
            if holder and type_key(holder.output_type) == key and len(producers) > 1:
                self._merging.append((node, binding, holder))
                return binding
            if producers and producers != [holder]:
                self._connect(binding, producers, holder)
                return binding
        self._nothing_to_gather(node, key)
        return binding

    def picked(self, node: PlanNode, operation: Operation[Any], *, inside: bool) -> Binding:
        found = [
            (match, level[1])
            for level in self._levels(node, inside)
            if (match := self._named.get((level[0], operation.name)))
            and level[1] not in (match, level[0])
            and match.operation.produces == operation.produces
        ]
        if not found:
            self._problems.append(self._out_of_sight(node, operation))
            return Binding(operation.produces, "operation", names=(operation.name,))
        source, holder = next((each for each in found if each[0].operation is operation), found[0])
        binding = Binding(source.output_type, "operation")
        self._connect(binding, [source], holder)
        return binding

    def visible(self, node: PlanNode, name: str, *, inside: bool) -> PlanNode | None:
        """The nearest operation of that name whose result the node could use."""
        for composite, holder in self._levels(node, inside):
            if composite is not holder and self.child(composite, name) not in (None, holder):
                return self.child(composite, name)
        return None

    def has(self, node: PlanNode, annotation: Any) -> bool:
        """Whether the run is given this type, or an operation that the node can see produces it."""
        key = type_key(annotation)
        return stored_name(key) in self._given or any(
            set(self._candidates(level, key)) - {level[1]} for level in self._levels(node, False)
        )

    def finish(self) -> None:
        for merging in reversed(self._merging):
            self._merge(*merging)
        for node, binding, (composite, holder), wanted in self._waiting:
            ends = [end for end in self.chain_ends(composite, wanted) if end is not holder]
            if len(ends) == 1:
                self._connect(binding, ends, holder)
                continue
            if not ends and (types := item_types(wanted)):
                over, gives = map(type_name, types)
                message = (
                    f"It consumes {type_name(wanted)}, and no operation that it can see has "
                    f"for_each={over} and produces {gives}."
                )
                self._problems.append(Problem("missing_producer", message, node.path))
                continue
            names = " and ".join(f"'{each.name}'" for each in ends[:4])
            more = f" and {len(ends) - 4} more" if len(ends) > 4 else ""
            message = (
                f"{type_name(wanted)} is produced by {names}{more}. Put the operation that you "
                f"mean in consumes, or gather them with All[{type_name(wanted)}]."
            )
            if all(each.operation.when for each in ends):
                message += " If they are routes, put them in a composite that produces that type."
            self._problems.append(Problem("ambiguous_producer", message, node.path))
        for node in self._nodes:
            _name_inputs(node)

    def chain_ends(self, composite: PlanNode, key: Any) -> list[PlanNode]:
        """Return the children that produce a type, without those that a sibling continues."""
        if (types := item_types(key)) and (composite, key) not in self._producers:
            lists = self._producers.get((composite, type_key(list[types[1]])), [])  # type: ignore[valid-type]
            ends = [
                n for n in lists if n.items and type_key(types[0]) in (Any, type_key(n.item_type))
            ]
            for node in ends:
                node.gives_items = True
            return ends
        if (composite, key) not in self._ends:
            producers = self._producers.get((composite, key), [])
            self._ends[composite, key] = [n for n in producers if n not in self._continued]
        return self._ends[composite, key]

    def child(self, composite: PlanNode, name: str) -> PlanNode | None:
        return self._named.get((composite, name))

    @staticmethod
    def _levels(node: PlanNode, inside: bool) -> Iterator[Level]:
        if inside and node.children:
            yield node, None
        while node.parent:
            yield node.parent, node
            node = node.parent
        yield node, node  # the root has no siblings, but it may have an item

    def _merge(self, node: PlanNode, binding: Binding, holder: PlanNode) -> None:
        """Gather the consumer's own type. Siblings that depend on it would make a cycle."""
        assert holder.parent is not None
        key, later = type_key(holder.output_type), {holder}
        for sibling in holder.parent.children:
            if not later.isdisjoint(sibling.waits_for):
                later.add(sibling)
        if sources := [each for each in self._producers[holder.parent, key] if each not in later]:
            self._connect(binding, sources, holder)
        else:
            self._nothing_to_gather(node, key)

    def _nothing_to_gather(self, node: PlanNode, key: Any) -> None:
        message = (
            f"It consumes All[{type_name(key)}], and no operation that it can see produces one."
        )
        self._problems.append(Problem("missing_producer", message, node.path))

    def _candidates(self, level: Level, key: Any) -> list[PlanNode]:
        composite, holder = level
        producers = [] if composite is holder else self._producers.get((composite, key), [])
        if producers and holder and type_key(holder.output_type) == key:
            end = bisect.bisect_left(producers, holder.index, key=lambda node: node.index)
            return producers[max(end - 1, 0) : end]
        return producers

    def _has_only_results(self, level: Level, key: Any) -> bool:
        """Whether `key` is a list of `Item`s, and a level offers the list of their results."""
        if not (types := item_types(key)) or self._candidates(level, key):
            return False
        return bool(self._candidates(level, type_key(list[types[1]])))  # type: ignore[valid-type]

    def _connect(self, binding: Binding, sources: list[PlanNode], holder: PlanNode | None) -> None:
        binding.sources = tuple(sources)
        if holder:
            holder.waits_for.update(dict.fromkeys(sources))
            if type_key(holder.output_type) == type_key(sources[0].output_type):
                self._continued.update(sources)

    def _out_of_sight(self, node: PlanNode, operation: Operation[Any]) -> Problem:
        name = operation.name
        if hidden := next((each for each in self._nodes if each.operation is operation), None):
            message = (
                f"It cannot use '{hidden.path}': an operation sees its siblings and those of the "
                "composites around it, and of a composite only the result."
            )
            return Problem("missing_producer", message, node.path)
        message = f"It names the operation '{name}', which is not in this plan. Add it."
        meant = nearest(name, (each.name for each in self._nodes if each.name != name))
        return Problem("missing_producer", message, node.path, suggestion=meant)


def _name_inputs(node: PlanNode) -> None:
    """Each input goes by its producer's name and, where that is unambiguous, by its type's."""
    once: dict[object, Binding] = {}
    for each in node.inputs:
        first = once.setdefault((each.origin, each.sources or each.type, each.as_items), each)
        first.names = (*first.names, *each.names)
    node.inputs = list(once.values())
    own = {each: each.sources[0].name for each in node.inputs if _is_named(each)}
    taken = Counter(own.values())
    by_type = {each: _type_alias(each) for each in node.inputs}
    taken.update(alias for each, alias in by_type.items() if alias != own.get(each))
    used: set[str] = set()
    for binding in node.inputs:
        names = [*binding.names, *([own[binding]] if binding in own else [])]
        if taken[by_type[binding]] == 1 or not names:
            names.append(by_type[binding])
        unique = [name for name in dict.fromkeys(names) if name not in used]
        binding.names = tuple(unique or [f"{names[0]}_{len(used) + 1}"])
        used.update(binding.names)


def _is_named(binding: Binding) -> bool:
    return binding.origin == "operation" and bool(binding.sources)


def _type_alias(binding: Binding) -> str:
    return snake_name(type_key(without_none(binding.type)))
