"""Steps, values and errors as JSON, and back by the plan's own types."""

import re
from collections.abc import Mapping
from typing import Any

from typing_extensions import TypedDict  # Pydantic's own dependency; it refuses typing's on 3.11

from crewmaster._values import adapter, dump, load
from crewmaster.errors import (
    ConfigurationError,
    CrewMasterError,
    ExecutionError,
    PlanBuildError,
    RunChangedError,
    error_class,
)
from crewmaster.operations.nodes import Binding, PlanNode
from crewmaster.runner.scheduler import Step
from crewmaster.runner.seam import blamed_effects, describe_failure

Json = dict[str, Any]

_INDEX = re.compile(r"\[\d+\]")


class Wire:
    def __init__(self, nodes: Mapping[str, PlanNode]) -> None:
        self._nodes = nodes
        self._mappings: dict[PlanNode, Any] = {}

    def node_at(self, path: str) -> PlanNode | None:
        """None for a path inside a plan that a function or a tool runs."""
        return self._nodes.get(_INDEX.sub("", path))

    def pack_result(self, path: str, value: Any) -> Any:
        return _pack(value, self._result_type(path))

    def result(self, path: str, data: Any) -> Any:
        return _unpack(data, self._result_type(path))

    def pack_step(self, step: Step) -> Json:
        values = [
            [index, _pack(step.values[binding], self._type_of(binding))]
            for index, binding in enumerate(step.node.bindings)
            if binding in step.values
        ]
        return {"path": step.path, "parent": step.parent, "slot": step.slot, "values": values}

    def step(self, data: Json) -> Step:
        node = self._nodes[_INDEX.sub("", data["path"])]
        given = ((node.bindings[index], value) for index, value in data["values"])
        values = {binding: _unpack(value, self._type_of(binding)) for binding, value in given}
        return Step(node, data["path"], data["parent"], data["slot"], values)

    def _result_type(self, path: str) -> Any:
        node = self._nodes[_INDEX.sub("", path)]
        return self._one_result(node) if path.endswith("]") else self._whole_result(node)

    def _type_of(self, binding: Binding) -> Any:
        if binding.origin == "item":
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
    return _pack(adapter(kind).validate_python(items), kind)


def pack_error(error: BaseException) -> Json:
    if isinstance(error.__cause__, RunChangedError):
        error = error.__cause__
    return {
        **describe_failure(error)[1],
        "operation": getattr(error, "operation", None),
        "effects": blamed_effects(error),
        "reply": getattr(error, "reply", ""),
    }


def error_from(data: Json) -> CrewMasterError:
    kind = error_class(data["code"])
    if not issubclass(kind, ExecutionError):
        return (ConfigurationError if kind is PlanBuildError else kind)(data["error"])
    error = kind(data["error"], operation=data["operation"])
    vars(error).update(effects=tuple(data["effects"]), reply=data["reply"])
    return error


def _pack(value: Any, kind: Any) -> Any:
    return None if value is None else dump(value, kind)


def _unpack(data: Any, kind: Any) -> Any:
    return None if data is None else load(data, kind)
