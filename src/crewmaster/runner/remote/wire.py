"""Steps, values and errors as JSON, and back by the plan's own types."""

from collections.abc import Mapping, Sequence
from typing import Any

from typing_extensions import TypedDict  # Pydantic's own dependency; it refuses typing's on 3.11

from crewmaster._names import type_name
from crewmaster._values import load, plain
from crewmaster.errors import (
    ConfigurationError,
    CrewMasterError,
    ExecutionError,
    PlanBuildError,
    RunChangedError,
    error_class,
)
from crewmaster.execution import paths
from crewmaster.operations.items import Item, ItemError
from crewmaster.operations.nodes import Binding, PlanNode
from crewmaster.runner.state.failures import blamed_effects, describe_failure, is_job_fault
from crewmaster.runner.state.item_progress import item_class
from crewmaster.runner.state.step import Step
from crewmaster.runner.state.stored_values import restore, store

Json = dict[str, Any]

_EXACT = "crewmaster:exact"


class Wire:
    def __init__(self, nodes: Mapping[str, PlanNode]) -> None:
        self._nodes = nodes
        self._mappings: dict[PlanNode, Any] = {}

    def node_at(self, path: str) -> PlanNode | None:
        """None for a path inside a plan that a function or a tool runs."""
        return self._nodes.get(paths.without_indexes(path))

    def pack_result(self, path: str, value: Any) -> Any:
        return _pack(value, self.result_type(path))

    def result(self, path: str, data: Any) -> Any:
        return unpack(data, self.result_type(path))

    def pack_items(self, path: str, items: Sequence[Item[Any, Any]]) -> list[Any]:
        node = self._nodes[paths.without_indexes(path)]
        given, made = node.item_type, self._one_result(node)
        return [
            [_pack(each.input, given), _pack(each.output, made), each.status, plain(each.error)]
            for each in items
        ]

    def items(self, path: str, data: list[Any]) -> list[Item[Any, Any]]:
        node = self._nodes[paths.without_indexes(path)]
        kind, made = item_class(node), self._one_result(node)
        return [
            kind.model_construct(
                input=unpack(given, node.item_type),
                output=unpack(output, made),
                status=status,
                error=error and ItemError(**error),
            )
            for given, output, status, error in data
        ]

    def pack_step(self, step: Step) -> Json:
        values = [
            [index, _pack(step.values[binding], self._type_of(binding))]
            for index, binding in enumerate(step.node.bindings)
            if binding in step.values
        ]
        return {"path": step.path, "parent": step.parent, "slot": step.slot, "values": values}

    def step(self, data: Json) -> Step:
        node = self._nodes[paths.without_indexes(data["path"])]
        given = ((node.bindings[index], value) for index, value in data["values"])
        values = {binding: unpack(value, self._type_of(binding)) for binding, value in given}
        return Step(node, data["path"], data["parent"], data["slot"], values)

    def result_type(self, path: str) -> Any:
        node = self._nodes[paths.without_indexes(path)]
        return (
            self._one_result(node)
            if paths.item_index(path) is not None
            else self._whole_result(node)
        )

    def _type_of(self, binding: Binding) -> Any:
        if binding.origin == "item" or binding.as_items:
            return binding.type
        kind = self._whole_result(binding.sources[0])
        return list[kind] if binding.origin == "all" else kind  # type: ignore[valid-type]

    def _whole_result(self, node: PlanNode) -> Any:
        kind = self._one_result(node)
        return list[kind] if node.items else kind  # type: ignore[valid-type]

    def _one_result(self, node: PlanNode) -> Any:
        if not node.assembly or node.assembly.form != "mapping":
            return node.operation.produces
        if node not in self._mappings:  # its declared type, a dict of Any, would lose the models
            fields = {child.name: self._whole_result(child) for child in node.children}
            self._mappings[node] = TypedDict("Results", fields, total=False)  # type: ignore[operator]
        return self._mappings[node]


def pack_list(items: Any, kind: Any) -> Any:
    return _pack(items, kind)


def pack_error(error: BaseException) -> Json:
    if isinstance(error.__cause__, RunChangedError):
        error = error.__cause__
    return {
        **describe_failure(error)[1],
        "operation": getattr(error, "operation", None),
        "effects": blamed_effects(error),
        "reply": getattr(error, "reply", ""),
        "stops_job": is_job_fault(error),
    }


def error_from(data: Json) -> CrewMasterError:
    kind = error_class(data["code"])
    if not issubclass(kind, ExecutionError):
        return (ConfigurationError if kind is PlanBuildError else kind)(data["error"])
    error = kind(data["error"], operation=data["operation"])
    vars(error).update(
        effects=tuple(data["effects"]), reply=data["reply"], stops_job=data.get("stops_job", False)
    )
    return error


def _pack(value: Any, kind: Any) -> Any:
    stored = {"value": None} if value is None else store(value, kind)
    if "unstorable" in stored:
        raise ExecutionError(
            f"A {type_name(kind)} cannot be sent between an engine's workers, as "
            f"{stored['unstorable']}. Share live objects through ContextStore.provide."
        )
    return {_EXACT: stored["exact"]} if "exact" in stored else stored["value"]


def unpack(data: Any, kind: Any) -> Any:
    if isinstance(data, dict) and _EXACT in data:
        return restore({"exact": data[_EXACT]}, kind)
    return None if data is None else load(data, kind)
