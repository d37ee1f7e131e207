"""Works out the shape of a template expression, and reports what in it cannot exist."""

import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from jinja2 import nodes
from jinja2.sandbox import modifies_known_mutable

from crewmaster._names import nearest
from crewmaster._templates import shapes
from crewmaster._templates.folding import all_settled, fold, operands_of
from crewmaster._templates.rendering import NAMESPACES, sandbox
from crewmaster._templates.shapes import (
    METHOD,
    SETTLED,
    UNKNOWN,
    Fields,
    Items,
    Known,
    Missing,
    OneOf,
    Shape,
    Typed,
    one_of,
)
from crewmaster.errors import Problem

Scope = ChainMap[str, Shape]

_SAME_ITEMS = {"list", "sort", "reverse", "unique", "select", "reject", "selectattr", "rejectattr"}
_ONE_ITEM = {"first", "last", "min", "max"}
_BY_ATTRIBUTE = {"sort", "unique", "min", "max", "sum", "join", "map", "groupby"}
_NAME_AT = {"map": 0, "select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}
_CLASS_TESTS = {"none", "string", "mapping", "number", "integer", "float", "boolean", "iterable"}
_CLASS_TESTS |= {"sequence", "callable"}


class Walk(Protocol):
    """What an expression needs of the walk through its template."""

    def problem(
        self, code: str, message: str, line: int, suggestion: str | None = None
    ) -> Problem: ...
    def report(self, problem: Problem) -> None: ...
    def note_use(self, shape: Shape, key: object = None) -> None: ...
    def branch(self, taken: bool | None, test: Shape) -> AbstractContextManager[None]: ...


class MacroCall:
    """A macro's value: calling it checks its body with the shapes of the arguments."""

    def __init__(self, enter: Callable[[list[Shape], dict[str, Shape]], None]) -> None:
        self.enter = enter


def truth(shape: Shape) -> bool | None:
    """Whether a condition holds; None if only the run can tell."""
    try:
        return bool(shape.value) if isinstance(shape, Known) else None
    except Exception:
        return None


class Expressions:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk

    def used(self, node: nodes.Node, scope: Scope) -> Shape:
        """The shape of an expression whose value is needed, so that undefined is a problem."""
        return self._need(self.shape(node, scope))

    def printed(self, node: nodes.Node, scope: Scope) -> None:
        self._refuse_method(self.used(node, scope), spell(node), node.lineno)

    def _refuse_method(self, shape: Shape, path: str, line: int) -> None:
        if shape is METHOD or (isinstance(shape, Known) and inspect.isroutine(shape.value)):
            message = f"'{path}' is a method, not a field. To call it, write {path}()."
            self._walk.report(self._walk.problem("unknown_field", message, line))

    def shape(self, node: nodes.Node, scope: Scope) -> Shape:
        match node:
            case nodes.Const():
                return Known(node.value)
            case nodes.TemplateData():
                return SETTLED
            case nodes.Name():
                return self._name(node.name, scope, node.lineno)
            case nodes.Getattr():
                return self.member(
                    self.shape(node.node, scope), node.attr, spell(node), node.lineno
                )
            case nodes.Getitem():
                return self._item(node, scope)
            case nodes.Filter():
                return self._filter(node, scope)
            case nodes.Test():
                return self._test(node, scope)
            case nodes.Call():
                return self._call(node, scope)
            case nodes.And() | nodes.Or():
                return self._short_circuit(node, scope)
            case nodes.CondExpr():
                return self._conditional(node, scope)
            case nodes.List() | nodes.Tuple() | nodes.Dict():
                return self._literal(node, scope)
            case nodes.Compare(ops=[nodes.Operand(op="in" | "notin")]):
                return self._membership(node, scope)
        return fold(node, [self.used(operand, scope) for operand in operands_of(node)])

    def member(self, owner: Shape, key: Any, path: str, line: int) -> Shape:
        self._walk.note_use(owner, key)
        if found := shapes.member(owner, key):
            return found
        known = shapes.names(owner)
        if str(key).startswith("_"):
            message = f"'{path}' is private, and templates may not read it."
            return Missing(self._walk.problem("private_name", message, line))
        if kind := shapes.label(owner):
            message = f"'{path}' is not a field of {kind}."
        else:
            listing = ", ".join(known[:12]) + (", ..." if len(known) > 12 else "")
            message = f"'{path}' does not exist; there is {listing or 'nothing'}."
        return Missing(self._walk.problem("unknown_field", message, line, nearest(key, known)))

    def _need(self, shape: Shape) -> Shape:
        self._walk.note_use(shape)
        inner = shape.element if isinstance(shape, Items) else shape
        if isinstance(inner, Missing):
            self._walk.report(inner.problem)
            return UNKNOWN
        return shape

    def _name(self, name: str, scope: Scope, line: int) -> Shape:
        if name in scope:
            return scope[name]
        if name == "range":
            return Known(sandbox.globals[name])
        if name in sandbox.globals or name in ("self", "super"):
            return UNKNOWN
        if name in NAMESPACES:
            message = f"'{name}' is not visible here. Import the block 'with context'."
            return Missing(self._walk.problem("unknown_name", message, line))
        homes = [home for home in NAMESPACES if name in shapes.names(scope.get(home, UNKNOWN))]
        meant = f"{homes[0]}.{name}" if homes else nearest(name, scope)
        message = f"'{name}' is not defined. The namespaces are ctx, deps and cfg."
        return Missing(self._walk.problem("unknown_name", message, line, meant))

    def _item(self, node: nodes.Getitem, scope: Scope) -> Shape:
        owner, key = self.shape(node.node, scope), self.used(node.arg, scope)
        if isinstance(key, Known) and isinstance(key.value, str | int):
            return self.member(owner, key.value, spell(node), node.lineno)
        self._walk.note_use(owner)
        if isinstance(owner, Missing):
            return owner
        if isinstance(node.arg, nodes.Slice) and not isinstance(owner, Known):
            return owner if shapes.label(owner) == "str" else _items_of(owner)
        return fold(node, [owner, key])

    def _filter(self, node: nodes.Filter, scope: Scope) -> Shape:
        value = UNKNOWN if node.node is None else self.shape(node.node, scope)
        if node.name in ("default", "d"):
            return self._default(node, value, scope)
        self._exists("filter", node.name, sandbox.filters, node.lineno)
        if (place := _NAME_AT.get(node.name, len(node.args))) < len(node.args):
            self._named_in_argument(node, node.args[place])
        if node.name not in ("select", "reject", "map", "list") or not isinstance(value, Items):
            value = self._need(value)
        arguments = [self.used(each, scope) for each in operands_of(node) if each is not node.node]
        item = self._attribute_of_items(node, value)
        folded = fold(node, [value, *arguments]) if node.node else UNKNOWN
        if isinstance(folded, Known):
            return folded
        if node.name in _ONE_ITEM:
            return shapes.element(value)
        if node.name == "map" and item:
            return Items(item)
        if node.name in _SAME_ITEMS and folded is not SETTLED:
            items = _items_of(value)
            return UNKNOWN if isinstance(items.element, Missing) and node.name != "list" else items
        if node.name in ("items", "dictsort") and (values := shapes.mapping_value(value)):
            return _pairs(values)
        return folded

    def _named_in_argument(self, node: nodes.Filter, name: nodes.Node) -> None:
        if isinstance(name, nodes.Const) and node.name == "map":
            self._exists("filter", name.value, sandbox.filters, node.lineno)
        elif isinstance(name, nodes.Const):
            self._exists("test", name.value, sandbox.tests, node.lineno)

    def _default(self, node: nodes.Filter, value: Shape, scope: Scope) -> Shape:
        options = [self.shape(each, scope) for each in operands_of(node) if each is not node.node]
        fallback = options[0] if options else Known("")
        if isinstance(value, Missing):
            return fallback
        if isinstance(value, Known):
            return value if len(options) < 2 or truth(value) else SETTLED
        return one_of([value, fallback]) or UNKNOWN

    def _attribute_of_items(self, node: nodes.Filter, value: Shape) -> Shape | None:
        """Checks the name in ``map(attribute="x")``, ``selectattr("x")`` and the like."""
        keywords = {str(each.key): each.value for each in node.kwargs}
        words = [each.value if isinstance(each, nodes.Const) else None for each in node.args]
        path = None
        if node.name in ("selectattr", "rejectattr", "groupby") and words:
            tolerant = len(words) > 1 and words[1] in {"defined", "undefined", *_CLASS_TESTS}
            path = None if tolerant else words[0]
        elif node.name in _BY_ATTRIBUTE and isinstance(keywords.get("attribute"), nodes.Const):
            path = keywords["attribute"].as_const()
        if not isinstance(path, str) or "," in path or "default" in keywords:
            return None
        item = shapes.element(value)
        for step in path.split("."):
            item = self.member(item, int(step) if step.isdigit() else step, path, node.lineno)
        return item if node.name == "map" else self._need(item)

    def _test(self, node: nodes.Test, scope: Scope) -> Shape:
        value = self.shape(node.node, scope)
        if not self._exists("test", node.name, sandbox.tests, node.lineno):
            return UNKNOWN
        if node.name in ("defined", "undefined"):
            if isinstance(value, Missing | Known):
                return Known(isinstance(value, Known) == (node.name == "defined"))
            return SETTLED if value is SETTLED else UNKNOWN
        if isinstance(value, Missing) and node.name in _CLASS_TESTS - {"iterable"}:
            return Known(sandbox.call_test(node.name, sandbox.undefined()))
        value = self._need(value)
        if node.name in _CLASS_TESTS and (examples := shapes.samples(value)):
            verdicts = {bool(sandbox.call_test(node.name, example)) for example in examples}
            return Known(verdicts.pop()) if len(verdicts) == 1 else UNKNOWN
        arguments = [self.used(each, scope) for each in operands_of(node) if each is not node.node]
        return fold(node, [value, *arguments])

    def _exists(self, kind: str, name: str, known: Mapping[str, Any], line: int) -> bool:
        if name not in known:
            message = f"There is no {kind} named '{name}'."
            self._walk.report(
                self._walk.problem(f"unknown_{kind}", message, line, nearest(name, known))
            )
        return name in known

    def _call(self, node: nodes.Call, scope: Scope) -> Shape:
        arguments = [self.shape(each, scope) for each in node.args]
        keywords = {each.key: self.shape(each.value, scope) for each in node.kwargs}
        spread = [self.used(each, scope) for each in (node.dyn_args, node.dyn_kwargs) if each]
        if isinstance(node.node, nodes.Getattr):
            owner = self.shape(node.node.node, scope)
            if result := self._method(node.node, owner, arguments, scope):
                return result
        function = self.used(node.node, scope)
        if isinstance(function, Known) and isinstance(function.value, MacroCall):
            if not spread:
                function.value.enter(arguments, keywords)
            return Typed(str)
        given = [self._need(each) for each in (*arguments, *keywords.values())] + spread
        if isinstance(function, Known) and _is_harmless(function.value):
            return fold(node, [function, *given])
        return SETTLED if all_settled([function, *given]) else UNKNOWN

    def _method(
        self, node: nodes.Getattr, owner: Shape, arguments: list[Shape], scope: Scope
    ) -> Shape | None:
        """The result of a method that changes its object, or of one that every mapping has."""
        if any(modifies_known_mutable(kind(), node.attr) for kind in (list, dict, set)):
            self.used(node, scope)
            root = spell(node).replace("[", ".").partition(".")[0]
            for level in scope.maps:
                if root in level:
                    level[root] = SETTLED
            return UNKNOWN
        exact = isinstance(owner, Known) and isinstance(owner.value, Mapping)
        values = shapes.mapping_value(owner)
        if not (exact or values) or node.attr in shapes.names(owner):
            return None
        if node.attr == "get" and arguments and isinstance(key := arguments[0], Known):
            fallback = arguments[1] if len(arguments) > 1 else Known(None)
            found = self.member(owner, key.value, "", node.lineno)
            if isinstance(found, Missing):
                return fallback
            return found if exact else one_of([found, fallback])
        if node.attr in ("items", "values", "keys"):
            self._walk.note_use(owner)
            if isinstance(owner, Known):
                return Known(list(getattr(owner.value, node.attr)()))
            if values and node.attr != "keys":
                return _pairs(values) if node.attr == "items" else Items(values)
        return None

    def _short_circuit(self, node: nodes.And | nodes.Or, scope: Scope) -> Shape:
        left = self.used(node.left, scope)
        verdict = truth(left)
        goes_on = None if verdict is None else verdict == isinstance(node, nodes.And)
        with self._walk.branch(goes_on, left):
            right = self.shape(node.right, scope)
            if goes_on is None:
                right = self._need(right)
        if goes_on is not None:
            return right if goes_on else left
        if truth(right) == isinstance(node, nodes.Or):  # `x and false` is false, whatever x is
            return right if isinstance(node, nodes.And) else OneOf((left, right))
        return SETTLED if SETTLED in (left, right) else one_of([left, right]) or UNKNOWN

    def _conditional(self, node: nodes.CondExpr, scope: Scope) -> Shape:
        test = self.used(node.test, scope)
        verdict = truth(test)
        results = []
        for option, wanted in ((node.expr1, True), (node.expr2, False)):
            with self._walk.branch(None if verdict is None else verdict == wanted, test):
                result = UNKNOWN if option is None else self.shape(option, scope)
                results.append(self._need(result) if verdict is None else result)
        if verdict is not None:
            return results[0 if verdict else 1]
        return SETTLED if test is SETTLED else one_of(results) or UNKNOWN

    def _literal(self, node: nodes.List | nodes.Tuple | nodes.Dict, scope: Scope) -> Shape:
        parts = [self.shape(each, scope) for each in operands_of(node)]
        for part in parts:
            self._walk.note_use(part)
        folded = fold(node, parts)
        if isinstance(folded, Known):
            return folded
        if not isinstance(node, nodes.Dict):
            return Items(parts[0] if len(parts) == 1 else one_of(parts) or UNKNOWN)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        members = {key.value: value for key, value in pairs if isinstance(key, Known)}
        return Fields(members, open=len(members) < len(node.items))

    def _membership(self, node: nodes.Compare, scope: Scope) -> Shape:
        key, holder = self.used(node.expr, scope), self.shape(node.ops[0].expr, scope)
        if isinstance(key, Known) and isinstance(key.value, str) and shapes.mapping_value(holder):
            absent = isinstance(self.member(holder, key.value, "", node.lineno), Missing)
            return Known(node.ops[0].op == "notin") if absent else UNKNOWN
        return fold(node, [key, self._need(holder)])


def spell(node: nodes.Node) -> str:
    """A path as the author wrote it."""
    match node:
        case nodes.Name():
            return node.name
        case nodes.Getattr():
            return f"{spell(node.node)}.{node.attr}"
        case nodes.Getitem():
            key = repr(node.arg.value) if isinstance(node.arg, nodes.Const) else "..."
            return f"{spell(node.node)}[{key}]"
    return "(...)"


def _is_harmless(function: Any) -> bool:
    """Planning may call these. A method of the user's own must wait for the run."""
    is_for_text = type(getattr(function, "__self__", None)) is str
    return function is sandbox.globals["range"] or (
        is_for_text and "format" not in function.__name__
    )


def _items_of(shape: Shape) -> Items:
    return Items(shapes.element(shape))


def _pairs(values: Shape) -> Items:
    positions: dict[Any, Shape] = {0: UNKNOWN, 1: values}
    return Items(Fields(positions, open=True))
