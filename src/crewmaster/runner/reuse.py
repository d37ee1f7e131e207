"""Finds an earlier result of the very same work, and says why if there is none."""

import dis
import inspect
import re
from collections.abc import Callable, Mapping
from enum import Enum
from functools import lru_cache
from types import CellType, CodeType
from typing import Any

from crewmaster._values import digest, plain
from crewmaster.errors import ExecutionError
from crewmaster.operations.overrides import addresses
from crewmaster.operations.snapshot import is_storable
from crewmaster.runner.seam import Effect
from crewmaster.runner.site import Site

A_FUNCTION = "it is a function, and not marked reusable"
_FIXED = (str, int, float, bytes, tuple, frozenset, Enum)
_INDEX = re.compile(r"\[\d+\]")


class WouldRun(ExecutionError):
    """In a preview, stands in for work that has no earlier result. The message is the reason."""


class Memo:
    """The identity of one turn's or function's work: where it stands, and all that it rests on."""

    def __init__(
        self, site: Site, path: str, parts: Mapping[str, Any], obstacle: str | None
    ) -> None:
        step = site.step
        self._site, self._path, self._obstacle = site, path, unless_declared(site, obstacle)
        inputs = [
            plain(site.value(each))
            for each in step.node.inputs
            if not each.ambient and (each.origin != "input" or each.type in site.plan.store.data)
        ]
        self._parts = {name: digest(part) for name, part in {"inputs": inputs, **parts}.items()}
        self.slot = digest(site.seam.config.scope, step.slot, path.removeprefix(step.path))
        self.key = digest(self._parts)

    def require_exact_inputs(self) -> None:
        """A function may read what a digest leaves out, such as a secret or an array's middle."""
        site, resources = self._site, self._site.plan.store.resources
        own = (each for each in site.step.node.inputs if each.type not in resources)
        given = [site.value(b) for b in own if b.origin != "input" or b.type in site.plan.store]
        if not all(map(is_storable, given)):
            self._obstacle = self._obstacle or "one of its inputs has no exact JSON form"

    def record_fields(self, answer: Any, **data: Any) -> dict[str, Any]:
        """What makes a record findable by `recall`."""
        if self._obstacle:
            return {"data": {**data, "answer": answer}}
        data = {**data, "answer": answer, "parts": self._parts}
        return {"slot": self.slot, "key": self.key, "data": data}

    async def recall(self) -> list[Any]:
        """The earlier answer in a list, or an empty list."""
        seam = self._site.seam
        obstacle = self._obstacle or forcing(self._site)
        if seam.previewing:
            return await self._find() if not obstacle else self.would_run(obstacle)
        effect = Effect("recall", f"{self._path}#recall", self._path, asked=lambda: self.key)
        if earlier := seam.stored("recall", effect.path):  # a resumed run decides as it did before
            return list(earlier.data["value"]) if earlier.key == digest(self.key) else []
        has_begun = seam.stored("turn", self._path) or seam.stored("function", self._path)
        if obstacle or has_begun or not seam.config.reuse:
            return []
        return await seam.perform(effect, self._find)

    def would_run(self, reason: str) -> list[Any]:
        if self._site.seam.previewing:
            raise WouldRun(reason)
        return []

    async def _find(self) -> list[Any]:
        journal = self._site.seam.journal
        assert journal is not None
        if record := await journal.recall(self.slot, self.key):
            return [record.data["answer"]]
        if not self._site.seam.previewing:
            return []
        if not (last := await journal.recall(self.slot)):
            return self.would_run("it has no earlier result")
        changed = [
            name for name, part in self._parts.items() if last.data["parts"].get(name) != part
        ]
        return self.would_run(f"its {' and '.join(changed)} changed")


def unless_declared(site: Site, obstacle: str | None) -> str | None:
    """What stands in the way of reuse. An operation's `reusable` has the last word."""
    return {True: None, False: "it is not reusable", None: obstacle}[
        site.step.node.operation.reusable
    ]


def forcing(site: Site) -> str | None:
    forced, step = set(site.seam.config.force), site.step
    steps = _INDEX.sub("", step.path).split("/") if forced else []
    names = [re.split("[#~@]", each)[0] for each in steps]
    places = ["/".join(names[: depth + 1]) for depth in range(len(names))]
    places += [step.node.path, step.path]
    return "it is forced" if any(forced.intersection(addresses(p)) for p in places) else None


def code_of(function: Callable[..., Any]) -> Any:
    """What tells one version of a function from the next: its source, and its fixed values."""
    inner = getattr(function, "func", function)
    bound = plain([getattr(function, "args", ()), getattr(function, "keywords", {})])
    code = getattr(inner, "__code__", None) or getattr(type(inner).__call__, "__code__", None)
    if code is None:
        return None, bound
    source, assigned = _read(code)
    cells = dict(zip(code.co_freevars, getattr(inner, "__closure__", None) or (), strict=False))
    fixed = [
        (name, cell.cell_contents)
        for name, cell in cells.items()
        if name not in assigned and cell != CellType() and isinstance(cell.cell_contents, _FIXED)
    ]
    return (source, bound, plain(fixed)) if fixed else (source, bound)


@lru_cache(maxsize=1024)
def _read(code: CodeType) -> tuple[Any, set[str]]:
    """Its source, and the names of enclosing scopes that it changes."""
    assigned = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}
    try:
        return inspect.getsource(code), assigned
    except OSError:
        return (code.co_code.hex(), plain(code.co_consts), code.co_names), assigned
