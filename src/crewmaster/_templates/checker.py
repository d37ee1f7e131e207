"""Walks a template's syntax tree as rendering would, with shapes in place of values.

A branch that cannot be taken reports nothing, so a template that would render is never rejected.
"""

import re
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

import jinja2
from jinja2 import nodes
from jinja2.runtime import LoopContext

from crewmaster._names import nearest
from crewmaster._templates import rendering, shapes
from crewmaster._templates.expressions import Expressions, MacroCall, Scope, truth
from crewmaster._templates.library import Library
from crewmaster._templates.shapes import SETTLED, UNKNOWN, Fields, Known, Missing, Shape, Typed
from crewmaster.agents.prompts.block import PromptBlock
from crewmaster.errors import BlockError, BlockNotFoundError, Problem

_MAX_EXPANSIONS = 2000  # of loop bodies, macros and includes: past it, the rest goes unchecked
_LOOP = Fields({name: UNKNOWN for name in dir(LoopContext([], jinja2.Undefined)) if name[0] != "_"})


@dataclass
class Findings:
    problems: dict[Problem, None] = field(default_factory=dict)
    mentioned: set[object] = field(default_factory=set)
    """The names in `deps` that the templates use; None stands for all of them."""
    provided: set[str] = field(default_factory=set)


def check_blocks(
    blocks: Iterable[str | PromptBlock], variables: Mapping[str, Shape], library: Library
) -> Findings:
    """Check blocks, given by URI or in hand, and all that they include."""
    walk = _Walk(variables, library)
    for block in blocks:
        walk.check(block)
    return walk.findings


class _Walk:
    def __init__(self, variables: Mapping[str, Shape], library: Library) -> None:
        self.findings = Findings()
        self._variables, self._library = variables, library
        self._expressions = Expressions(self)
        self._file: str | None = None
        self._quiet = 0
        self._branches = 0
        self._expansions = 0
        self._open: dict[object, int] = {}
        self._overrides: dict[str, tuple[str | None, nodes.Block]] = {}

    def check(self, source: str | PromptBlock) -> None:
        block = self._load([source], None) if isinstance(source, str) else source
        self._overrides.clear()
        if block:
            self._template(block, ChainMap({}, dict(self._variables)), 0)

    def problem(self, code: str, message: str, line: int, suggestion: str | None = None) -> Problem:
        return Problem(code, message, file=self._file, line=line or None, suggestion=suggestion)

    def report(self, problem: Problem) -> None:
        if not self._quiet:
            self.findings.problems[problem] = None

    def note_use(self, shape: Shape, key: object = None) -> None:
        if shape is self._variables.get("deps"):
            is_method = (
                isinstance(key, str) and hasattr(dict, key) and key not in shapes.names(shape)
            )
            self.findings.mentioned.add(None if is_method else key)

    @contextmanager
    def branch(self, taken: bool | None, test: Shape) -> Iterator[None]:
        quiet = taken is False or test is SETTLED
        self._quiet += quiet
        self._branches += 1
        try:
            yield
        finally:
            self._quiet -= quiet
            self._branches -= 1

    def _template(self, block: PromptBlock, scope: Scope, line: int) -> None:
        self.findings.provided.update(block.provides)
        if self._open.get(block.id) == self._branches:
            self.report(self.problem("include_cycle", f"'{block.id}' includes itself.", line))
        with self._inside(block.id, rendering.file_of(block)) as may_enter:
            if may_enter:
                self._requirements(block)
                self._source(block, scope)

    def _source(self, block: PromptBlock, scope: Scope) -> None:
        problems_before = len(self.findings.problems)
        try:
            tree = rendering.syntax_tree(block)
            self._body(tree.body, scope)
            # Compiling is slow, and finds nothing more in a template without statements.
            if "{%" in block.content and len(self.findings.problems) == problems_before:
                rendering.compiled(block)
        except jinja2.TemplateSyntaxError as error:
            reason = str(error.message).rstrip(".")
            self.report(self.problem("syntax", f"Syntax error: {reason}.", error.lineno))
        except (RecursionError, SyntaxError):
            self.report(self.problem("syntax", "The template is nested too deeply.", 0))

    def _requirements(self, block: PromptBlock) -> None:
        mentioned = set(self.findings.mentioned)  # to require a value is not to show it
        for index, path in enumerate(block.requires):
            line = block.requires_lines[index] if index < len(block.requires_lines) else 1
            namespace, *steps = re.findall(r"[^.\[\]'\"\s*]+", path) or [""]
            if namespace not in rendering.NAMESPACES:
                message = f"The block requires '{path}', which is not under ctx, deps or cfg."
                meant = nearest(namespace, rendering.NAMESPACES)
                self.report(self.problem("unknown_name", message, line, meant))
                continue
            shape = self._variables[namespace]
            for step in steps:
                key = int(step) if step.isdigit() else step
                shape = self._expressions.member(shape, key, path, line)
            if isinstance(shape, Missing):
                message = f"The block's requirement {shape.problem.message}"
                self.report(self.problem("requirement", message, line, shape.problem.suggestion))
        self.findings.mentioned = mentioned

    @contextmanager
    def _inside(self, key: object, file: str | None) -> Iterator[bool]:
        """Enter a block or a macro, unless that would recurse or the walk has gone on too long."""
        self._expansions += 1
        if key in self._open or (self._open and self._expansions > _MAX_EXPANSIONS):
            yield False
            return
        outer, self._file, self._open[key] = self._file, file, self._branches
        try:
            yield True
        finally:
            self._file = outer
            del self._open[key]

    def _body(self, body: Sequence[nodes.Node], scope: Scope) -> None:
        for index, node in enumerate(body):
            if isinstance(node, nodes.Extends):
                self._extend(node, body[index + 1 :], scope)
                return
            self._statement(node, scope)

    def _statement(self, node: nodes.Node, scope: Scope) -> None:
        used, shape = self._expressions.used, self._expressions.shape
        match node:
            case nodes.Output():
                for expression in node.nodes:
                    self._expressions.printed(expression, scope)
            case nodes.ExprStmt():
                shape(node.node, scope)
            case nodes.If():
                self._if([node, *node.elif_], node.else_, scope)
            case nodes.For():
                self._for(node, scope)
            case nodes.Assign():
                self._assign(node.target, shape(node.node, scope), scope)
            case nodes.AssignBlock() | nodes.FilterBlock():
                self._body(node.body, scope.new_child())
                result = used(node.filter, scope) if node.filter else Typed(str)
                if isinstance(node, nodes.AssignBlock):
                    self._assign(node.target, result, scope)
            case nodes.With():
                inner = scope.new_child()
                for target, value in zip(node.targets, node.values, strict=True):
                    self._assign(target, shape(value, scope), inner)
                self._body(node.body, inner)
            case nodes.Macro():
                scope[node.name] = self._macro(node, scope)
            case nodes.CallBlock():
                used(node.call, scope)
                arguments: dict[str, Shape] = {each.name: UNKNOWN for each in node.args}
                self._body(node.body, scope.new_child(arguments))
            case nodes.Include() | nodes.Import() | nodes.FromImport():
                self._bring_in(node, scope)
            case nodes.Block():
                file, chosen = self._overrides.get(node.name, (self._file, node))
                with self._inside(id(chosen), file) as may_enter:
                    self._body(chosen.body if may_enter else [], scope.new_child())
            case _:
                self._body(getattr(node, "body", []), scope)

    def _if(self, clauses: list[nodes.If], otherwise: list[nodes.Node], scope: Scope) -> None:
        test = self._expressions.used(clauses[0].test, scope)
        verdict = truth(test)
        when_true, when_false = scope.new_child(), scope.new_child()
        with self.branch(verdict, test):
            self._body(clauses[0].body, when_true)
        with self.branch(None if verdict is None else not verdict, test):
            if clauses[1:]:
                self._if(clauses[1:], otherwise, when_false)
            else:
                self._body(otherwise, when_false)
        if verdict is not None:
            scope.update((when_true if verdict else when_false).maps[0])
            return
        for name in {**when_true.maps[0], **when_false.maps[0]}:
            options = [side[name] for side in (when_true, when_false) if name in side]
            scope[name] = SETTLED if test is SETTLED else shapes.one_of(options) or UNKNOWN

    def _for(self, node: nodes.For, scope: Scope) -> None:
        source = self._expressions.used(node.iter, scope)
        values = source.value if isinstance(source, Known) else None
        exact = isinstance(values, Collection)
        if isinstance(values, Collection) and len(values):
            for value, loop in islice(LoopContext(values, rendering.sandbox.undefined), 100):
                self._expansions += 1
                position = SETTLED if node.test or node.recursive else Known(loop)
                self._iteration(node, Known(value), position, scope)
                if self._expansions > _MAX_EXPANSIONS:
                    break
        else:
            with self.branch(False if exact else None, source):
                self._iteration(node, shapes.element(source), _LOOP, scope)
        with self.branch(not (exact and truth(source)), SETTLED if exact and node.test else source):
            self._body(node.else_, scope.new_child())

    def _iteration(self, node: nodes.For, item: Shape, loop: Shape, scope: Scope) -> None:
        inner = scope.new_child({"loop": loop})
        self._assign(node.target, item, inner)
        test = self._expressions.used(node.test, inner) if node.test else Known(True)
        with self.branch(truth(test), test):
            self._body(node.body, inner)

    def _assign(self, target: nodes.Node, shape: Shape, scope: Scope) -> None:
        if isinstance(target, nodes.Name):
            scope[target.name] = shape
        elif isinstance(target, nodes.Tuple):
            if isinstance(shape, Missing):
                self.report(shape.problem)
            for index, part in enumerate(target.items):
                self._assign(part, shapes.member(shape, index) or UNKNOWN, scope)
        else:
            self.note_use(shape)

    def _macro(self, node: nodes.Macro, scope: Scope) -> Shape:
        file = self._file
        names = [argument.name for argument in node.args]
        defaults = dict(zip(names[len(names) - len(node.defaults) :], node.defaults, strict=True))

        def enter(arguments: list[Shape], keywords: dict[str, Shape]) -> None:
            with self._inside(id(node), file) as may_enter, self.branch(True, UNKNOWN):
                inner = scope.new_child(dict.fromkeys(("varargs", "kwargs", "caller"), UNKNOWN))
                inner.update({**keywords, **dict(zip(names, arguments, strict=False))})
                for name in (name for name in names if name not in inner.maps[0]):
                    message = f"The macro {node.name} is called without '{name}'."
                    inner[name] = (
                        self._expressions.shape(defaults[name], inner)
                        if name in defaults
                        else Missing(self.problem("unknown_name", message, node.lineno))
                    )
                self._body(node.body if may_enter else [], inner)

        return Known(MacroCall(enter))

    def _bring_in(
        self, node: nodes.Include | nodes.Import | nodes.FromImport, scope: Scope
    ) -> None:
        block = self._named_block(node, scope)
        inner: Scope = ChainMap({}, dict(scope) if node.with_context else {})
        if block:
            self._template(block, inner, node.lineno)
        exports = Fields(inner.maps[0], open=block is None)
        if isinstance(node, nodes.Import):
            scope[node.target] = exports
        elif isinstance(node, nodes.FromImport):
            for entry in node.names:
                name, alias = (entry, entry) if isinstance(entry, str) else entry
                scope[alias] = self._expressions.member(exports, name, name, node.lineno)

    def _extend(self, node: nodes.Extends, rest: Sequence[nodes.Node], scope: Scope) -> None:
        for statement in rest:
            if isinstance(statement, nodes.Block):
                for each in (statement, *statement.find_all(nodes.Block)):
                    self._overrides.setdefault(each.name, (self._file, each))
            elif not isinstance(statement, nodes.Output):  # Jinja drops a child's loose text
                self._statement(statement, scope)
        if parent := self._named_block(node, scope):
            self._template(parent, scope, node.lineno)

    def _named_block(
        self, node: nodes.Include | nodes.Import | nodes.FromImport | nodes.Extends, scope: Scope
    ) -> PromptBlock | None:
        name = self._expressions.used(node.template, scope)
        if not isinstance(name, Known):
            self._library.read_ahead(self._library.list())
            return None
        choices = name.value if isinstance(name.value, list | tuple) else [name.value]
        return self._load([*map(str, choices)], node.lineno, getattr(node, "ignore_missing", False))

    def _load(
        self, uris: list[str], line: int | None, optional: bool = False
    ) -> PromptBlock | None:
        for index, uri in enumerate(uris, 1):
            try:
                return self._library.resolve(uri)
            except BlockNotFoundError as error:
                if index == len(uris) and not optional and not self._quiet:
                    name = uri.removeprefix("blocks://")
                    known = (each.removeprefix("blocks://") for each in self._library.list())
                    meant = None if "Did you mean" in error.reason else nearest(name, known)
                    meant = meant and f"blocks://{meant}"
                    self.report(self.problem("missing_block", error.reason, line or 0, meant))
            except BlockError as error:
                place = (error.file, error.line) if error.file else (self._file, line)
                self.report(Problem("invalid_block", error.reason, None, *place))
        return None
