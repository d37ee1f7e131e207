"""What a Python function's hints and docstring say about how to call it."""

import inspect
import re
import sys
import typing
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic_core import SchemaError, to_json

from crewmaster._names import without_none
from crewmaster._values import adapter
from crewmaster.errors import ConfigurationError

_SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns?|Raises|Yields):\s*$|\w+\n-{3,}|:param |:returns?:)",
    re.MULTILINE,
)
_NEVER_INJECTED = (str, int, float, bool, bytes, list, dict, Any)


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: Any
    """`inspect.Parameter.empty` if there is none."""
    default: Any
    positional_only: bool

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """A function's named parameters, with string annotations resolved."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # some builtins have none
        return []
    return [
        Parameter(
            each.name,
            resolve_annotation(each.annotation, function),
            each.default,
            each.kind is each.POSITIONAL_ONLY,
        )
        for each in signature.parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        and each.name not in getattr(function, "keywords", ())  # what a partial has settled
    ]


def resolve_annotation(annotation: Any, function: Callable[..., Any]) -> Any:
    owner = inspect.unwrap(getattr(function, "func", function))
    module = sys.modules.get(getattr(owner, "__module__", ""))
    namespace = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    try:
        return typing.get_type_hints(holder, namespace, {}, include_extras=True)["value"]
    except NameError as error:
        raise ConfigurationError(
            f"The annotation {annotation!r} of {function_name(function)} cannot be resolved: "
            f"{error}. Define or import the type at the top level of its module."
        ) from None


def function_name(function: Callable[..., Any]) -> str:
    named = getattr(function, "func", function)
    return str(getattr(named, "__name__", type(named).__name__))


def split_arguments(
    parameters: typing.Sequence[Parameter], values: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Values by name as a call's positional and keyword arguments."""
    keywords = dict(values)
    return [keywords.pop(p.name, p.default) for p in parameters if p.positional_only], keywords


class Arguments:
    """The parameters that a model fills in."""

    def __init__(self, model: type[BaseModel]) -> None:
        self._model = model
        self.schema = model.model_json_schema()
        self.schema.pop("title", None)
        for field in self.schema["properties"].values():
            field.pop("title", None)

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Typed keyword arguments. Raises Pydantic's `ValidationError`."""
        parsed = self._model.model_validate_json(to_json(arguments))
        fields = self._model.model_fields.items()
        return {field.alias or name: getattr(parsed, name) for name, field in fields}


class Signature:
    """A tool function's parameters. Which of them a model sees depends on the run's context."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.parameters = parameters_of(function)
        self._docstring = inspect.getdoc(getattr(function, "func", function)) or ""
        self.description = _SECTION.split(self._docstring, maxsplit=1)[0].strip()
        self.opaque = frozenset(p.name for p in self.parameters if not _has_schema(p.annotation))
        """Parameters that no model could fill in, so they must be injected."""
        self._arguments: dict[frozenset[str], Arguments] = {}

    def typed_as(self, types: Container[Any]) -> frozenset[str]:
        """The parameters to inject, given the types on offer."""
        return frozenset(
            each.name
            for each in self.parameters
            if (wanted := injected_type(each.annotation)) not in _NEVER_INJECTED and wanted in types
        )

    def arguments(self, hidden: frozenset[str]) -> Arguments:
        if hidden not in self._arguments:
            fields: dict[str, Any] = {
                f"field_{index}": self._field(each)  # real names may clash with BaseModel's own
                for index, each in enumerate(self.parameters)
                if each.name not in hidden | self.opaque
            }
            model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            self._arguments[hidden] = Arguments(model)
        return self._arguments[hidden]

    def _field(self, parameter: Parameter) -> tuple[Any, Any]:
        hint = Any if parameter.annotation is inspect.Parameter.empty else parameter.annotation
        details: dict[str, Any] = {"alias": parameter.name}
        if description := _describe(parameter.name, self._docstring):
            details["description"] = description
        return Annotated[hint, Field(**details)], ... if parameter.required else parameter.default


def injected_type(annotation: Any) -> Any:
    """The `ContextStore` key that a parameter with this annotation asks for."""
    if typing.get_origin(annotation) is Annotated:
        annotation = typing.get_args(annotation)[0]
    wanted = without_none(annotation)
    try:
        hash(wanted)
    except TypeError:
        return Any
    return wanted


def _has_schema(annotation: Any) -> bool:
    if annotation is inspect.Parameter.empty:
        return True
    try:
        adapter(annotation).json_schema()
    except (PydanticUserError, SchemaError, TypeError):
        return False
    return True


def _describe(name: str, docstring: str) -> str:
    """A parameter's description in a Google, Sphinx or NumPy docstring."""
    further = r"(?:\n\1[ \t]+\S.*)*"
    for pattern in (
        rf"^([ \t]+){name}(?: \(.*?\))?:(.*{further})",
        rf"^([ \t]*):param (?:[^:\n]+ )?{name}:(.*{further})",
        rf"^([ \t]*){name}(?: : .*)?$({further})",
    ):
        if match := re.search(pattern, docstring, re.MULTILINE):
            return " ".join(match[2].split())
    return ""
