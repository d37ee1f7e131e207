"""Finds the legacy API in Python source. The source is parsed, and never imported."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from crewmaster.migration import LEGACY, LegacyName, LegacyPattern

_REMOVED, _KEPT = "crewmaster.features", "crewmaster.features.performance"
_APPLICATION = "scouters_crew."  # in the table, it stands for any application's top package
_OLDER_NAMES = {"langchain": "langchain_core"}
_A_CONFIG = re.compile(r"config(\(.*\))?( or .*)?$", re.IGNORECASE)
_IMPORTERS = ("importlib.import_module", "__import__")
_BY_NAME = {each.name: (pattern, each) for pattern in LEGACY for each in pattern.names}
Match = tuple[LegacyPattern, LegacyName]


@dataclass(frozen=True, order=True)
class Use:
    file: str
    line: int
    name: str
    pattern: str
    replacement: str
    page: str


def scan(source: bytes, file: str) -> list[Use]:
    """Raises what `ast.parse` raises."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the application's bad escapes are not our business
        nodes = list(ast.walk(ast.parse(source, file)))
    names = _Names(nodes)
    uses = {
        Use(file, line, name.name, pattern.key, name.replacement, pattern.page)
        for node in nodes
        for line, match in names.matches(node)
        if match
        for pattern, name in [match]
    }
    return sorted(uses)


class _Names:
    """What a module's names stand for, going by its imports."""

    def __init__(self, nodes: list[ast.AST]) -> None:
        self._imported: dict[str, str] = {}
        self._starred: list[str] = []
        self._classes = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    self._imported[alias.asname or top] = alias.name if alias.asname else top
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    if alias.name == "*":
                        self._starred.append(_module(node))
                    else:
                        self._imported[alias.asname or alias.name] = f"{_module(node)}.{alias.name}"

    def matches(self, node: ast.AST) -> Iterator[tuple[int, Match | None]]:
        match node:
            case ast.Import(names=aliases):
                yield from ((alias.lineno, _removed(alias.name)) for alias in aliases)
            case ast.ImportFrom(names=aliases):
                for alias in aliases:
                    dotted = f"{_module(node)}.{alias.name}"
                    yield alias.lineno, _legacy(dotted) or _removed(dotted)
            case ast.ClassDef(name=name):
                yield node.lineno, _legacy(name)
            case ast.Name(ctx=ast.Load()) | ast.Attribute():
                yield node.lineno, _legacy(self._dotted(node))
            case ast.Call(
                func=ast.Attribute(value=owner, attr="get"),
                args=[ast.Constant(value="configurable"), *_],
            ) if _A_CONFIG.search(ast.unparse(owner)):
                yield node.lineno, _configurable()
            case ast.Call(func=function, args=[ast.Constant(value=str(module)), *_]):
                if self._dotted(function) in _IMPORTERS:
                    yield node.lineno, _removed(module)
            case ast.Subscript(slice=ast.Constant(value="configurable")):
                yield node.lineno, _configurable()

    def _dotted(self, node: ast.AST) -> str:
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return ""
        starred = (f"{module}.{node.id}" for module in self._starred)
        root = node.id if node.id in self._classes else next(filter(_legacy, starred), node.id)
        return ".".join([self._imported.get(node.id, root), *attributes])


def _module(node: ast.ImportFrom) -> str:
    return "." * node.level + (node.module or "")


def _legacy(dotted: str) -> Match | None:
    """An application's own `Skill` or `Bundle` is none: the name must come from its old home."""
    module, _, name = dotted.rpartition(".")
    if name not in _BY_NAME:
        return None
    homes = _BY_NAME[name][1].modules
    return _BY_NAME[name] if not homes or any(_is_home(module, home) for home in homes) else None


def _is_home(module: str, home: str) -> bool:
    if home.startswith(_APPLICATION) and f".{home.removeprefix(_APPLICATION)}." in f".{module}.":
        return True
    if module.startswith("."):
        return home.endswith(f".{module.lstrip('.')}") and not _is_within(home, _REMOVED)
    top = module.partition(".")[0]
    return _OLDER_NAMES.get(top, top) == home.partition(".")[0]


def _configurable() -> Match:
    pattern, config = _BY_NAME["RunnableConfig"]
    return pattern, LegacyName('["configurable"]', config.replacement, ())


def _removed(dotted: str) -> Match | None:
    """Anything else under the removed package, with the advice for its nearest module."""
    if not _is_within(dotted, _REMOVED) or _is_within(dotted, _KEPT):
        return None
    _, (pattern, nearest) = max(
        (
            (len(home), match)
            for match in _BY_NAME.values()
            for home in match[1].modules
            if _is_within(dotted, home)
        ),
        key=lambda candidate: candidate[0],
    )
    return pattern, LegacyName(dotted, nearest.replacement, ())


def _is_within(dotted: str, package: str) -> bool:
    return f"{dotted}.".startswith(f"{package}.")
