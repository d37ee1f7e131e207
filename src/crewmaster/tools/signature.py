"""What a Python function's hints and docstring say about how to call it."""

import copy
import inspect
import sys
import typing
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import SchemaError, from_json, to_json

from crewmaster._names import without_none
from crewmaster._stable_schemas import json_schema_of
from crewmaster._values import adapter
from crewmaster.errors import ConfigurationError

_SECTIONS = ("param", "returns", "return", "raises", "yields")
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

    def __init__(self, model: type[BaseModel], names: list[str]) -> None:
        self._model, self._names = model, names
        self.schema = json_schema_of(model)
        self.schema.pop("title", None)
        for field in self.schema["properties"].values():
            field.pop("title", None)

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return typed keyword arguments. Raises Pydantic's `ValidationError`."""
        try:
            # By name too: that is how one tool's result shows a model that the next tool takes.
            parsed = self._model.model_validate_json(to_json(arguments), by_name=True)
        except ValidationError as error:
            if (decoded := _decoded(arguments, error)) == arguments:
                raise
            return self.validate(decoded)
        return dict(zip(self._names, parsed.__dict__.values(), strict=False))


def _decoded(arguments: dict[str, Any], error: ValidationError) -> dict[str, Any]:
    """Return the arguments with JSON text decoded wherever an object or a list was wanted."""
    decoded = copy.deepcopy(arguments)
    for finding in error.errors(include_url=False):
        holder: Any = decoded
        for step in finding["loc"] if finding["type"].endswith("_type") else ():
            with suppress(LookupError, TypeError, ValueError):  # a step may name a union's member
                if isinstance(value := holder[step], str) and value.lstrip()[:1] in ("{", "["):
                    holder[step] = from_json(value)
                holder = value if isinstance(value, dict | list) else None
    return decoded


class Signature:
    """A tool function's parameters. Which of them a model sees depends on the run's context."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.parameters = parameters_of(function)
        _refuse_unusable(function, self.parameters)
        self.description, self._described = _read_docstring(getattr(function, "func", function))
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
            shown = [each for each in self.parameters if each.name not in hidden | self.opaque]
            # Real names may clash with BaseModel's own.
            fields: dict[str, Any] = {
                f"field_{n}": self._field(each) for n, each in enumerate(shown)
            }
            model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            self._arguments[hidden] = Arguments(model, [each.name for each in shown])
        return self._arguments[hidden]

    def _field(self, parameter: Parameter) -> tuple[Any, Any]:
        hint = Any if parameter.annotation is inspect.Parameter.empty else parameter.annotation
        notes = typing.get_args(hint)[1:] if typing.get_origin(hint) is Annotated else ()
        own = [each for each in (*notes, parameter.default) if isinstance(each, FieldInfo)]
        details: dict[str, Any] = {}
        if not any(each.alias or each.validation_alias for each in own):
            details["alias"] = parameter.name
        text = next(
            (each for each in notes if isinstance(each, str) and each != "crewmaster.All"), ""
        )
        if description := self._described.get(parameter.name) or text:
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


def _refuse_unusable(function: Callable[..., Any], parameters: list[Parameter]) -> None:
    name = function_name(function)
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    if parameters and parameters[0].name in ("self", "cls") and owner[-1:] not in ("", ">"):
        raise ConfigurationError(
            f"{owner}.{name} is a method, and no model can fill in '{parameters[0].name}'. Leave "
            f"@tool off, and make the tool from an instance: tool(instance.{name})."
        )
    for each in parameters:
        try:
            adapter(Any if each.annotation is inspect.Parameter.empty else each.annotation)
        except (PydanticUserError, SchemaError, TypeError) as error:
            if getattr(error, "code", None) == "typed-dict-version":
                raise ConfigurationError(
                    f"'{each.name}' of {name} is a typing.TypedDict, which Pydantic cannot read on "
                    "Python 3.11. Import TypedDict from typing_extensions."
                ) from None


def _read_docstring(function: Any) -> tuple[str, dict[str, str]]:
    """Return a docstring's description, and its parameters' in Google, Sphinx or NumPy style."""
    text = inspect.getdoc(function) or ""
    if ":" not in text and "---" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(f"\n{text}")
    described = {
        each.arg_name: " ".join((each.description or "").split()) for each in parsed.params
    }
    is_sectioned = any(each.args[0] in _SECTIONS for each in parsed.meta)
    return (parsed.description or "").strip() if is_sectioned else text, described
