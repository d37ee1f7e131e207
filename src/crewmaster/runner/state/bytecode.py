"""Reads from a loaded function what it does, and which outside values it names."""

import dis
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

Use = tuple[str, ...]
"""A name and the attributes that are read from it, as in ``settings.rate``."""

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_STORES = ("STORE_GLOBAL", "STORE_DEREF")
_ADDERS = frozenset({"append", "appendleft", "extend", "add", "put_nowait"})
_MISSING = object()


@lru_cache(maxsize=4096)
def describe_code(code: CodeType) -> Any:
    """Return what code does, without its file, its line numbers or its comments."""
    shape = code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_freevars
    constants = [*map(_constant, code.co_consts)]
    return code.co_code.hex(), code.co_exceptiontable.hex(), code.co_names, shape, constants


def named_values(
    function: FunctionType, *, with_globals: bool, is_own: Callable[[Any], bool]
) -> Iterator[tuple[str, Any]]:
    """Yield a function's defaults, and each closed-over or global value that it reads.

    A name that it assigns is its working state, and a list that it only appends to is a log.
    Neither is yielded.
    """
    yield "its defaults", (function.__defaults__, tuple((function.__kwdefaults__ or {}).items()))
    code, cells = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            cells[name] = cell.cell_contents
    for opname, (name, *attributes) in _uses(code):
        scope = cells if opname == "LOAD_DEREF" else function.__globals__ if with_globals else {}
        if name in scope and not (attributes and _is_log(scope[name], attributes)):
            yield name, _followed(scope[name], attributes, is_own)
    for name in _imports(code) if with_globals else ():
        for module in _own_module(name, function, is_own):
            yield name, module


@lru_cache(maxsize=1024)
def written_attributes(kind: type) -> frozenset[str]:
    """Return the attributes that a class's methods only ever append to."""
    methods = [m for each in kind.__mro__ for m in vars(each).values() if type(m) is FunctionType]
    chains = [chain for m in methods for _, chain in _chains(m.__code__) if chain[0] == "self"]
    added = {chain[1] for chain in chains if len(chain) == 3 and chain[2] in _ADDERS}
    read = {chain[1] for chain in chains if len(chain) > 1 and chain[-1] not in _ADDERS}
    return frozenset(added - read)


def _constant(value: Any) -> Any:
    if isinstance(value, CodeType):
        return describe_code(value)
    return sorted(map(ascii, value)) if isinstance(value, frozenset) else ascii(value)


def _with_nested(code: CodeType) -> list[CodeType]:
    codes = [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
    return codes


def _chains(code: CodeType) -> Iterator[tuple[str, Use]]:
    """Yield each load of a name, with the attributes that directly follow it."""
    for each in _with_nested(code):
        opname, chain = "", list[str]()
        for step in dis.get_instructions(each):
            if chain and step.opname in ("LOAD_ATTR", "LOAD_METHOD") and not step.is_jump_target:
                chain.append(step.argval)
            elif step.opname != "EXTENDED_ARG":
                if chain:
                    yield opname, tuple(chain)
                is_load = step.opname in _LOADS or "LOAD_FAST" in step.opname
                name = step.argval[-1] if is_load and type(step.argval) is tuple else step.argval
                opname, chain = step.opname, [name] if is_load else []


@lru_cache(maxsize=4096)
def _uses(code: CodeType) -> list[tuple[str, Use]]:
    steps = [step for each in _with_nested(code) for step in dis.get_instructions(each)]
    assigned = {step.argval for step in steps if step.opname in _STORES}
    chains = dict.fromkeys(_chains(code))
    return [(op, chain) for op, chain in chains if op in _LOADS and chain[0] not in assigned]


@lru_cache(maxsize=4096)
def _imports(code: CodeType) -> list[str]:
    """Return the modules that code imports as it runs, with the dots of a relative import."""
    names = []
    for each in _with_nested(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                name = "." * steps[index - 2].argval + step.argval
                members = steps[index - 1].argval or ()
                names += [name, *(f"{name.rstrip('.') and name}.{member}" for member in members)]
    return names


def _own_module(name: str, function: FunctionType, is_own: Callable[[Any], bool]) -> list[Any]:
    """Import a module as the function would, if it is the user's."""
    with suppress(Exception):  # the function will meet the same error, or never gets there
        name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
        top = name.partition(".")[0]
        spec = None if top in sys.modules else importlib.util.find_spec(top)
        stand_in = sys.modules.get(top) or importlib.util.module_from_spec(spec)  # type: ignore[arg-type]
        if is_own(stand_in):
            return [importlib.import_module(name)]
    return []


def _is_log(value: Any, attributes: list[str]) -> bool:
    *path, method = attributes
    for name in path:
        value = getattr(value, "__dict__", {}).get(name, _MISSING)
    return (
        method in _ADDERS
        and value is not _MISSING
        and type(value).__module__ in ("builtins", "collections", "queue")
    )


def _followed(value: Any, attributes: list[str], is_own: Callable[[Any], bool]) -> Any:
    """Return the part of a module or object that is read, so that the rest does not count."""
    for name in attributes:
        if isinstance(value, ModuleType) and not is_own(value):
            return value.__name__, *attributes
        is_declared = hasattr(type(value), "reuse_key") or isinstance(value, type | FunctionType)
        if is_declared or name not in getattr(value, "__dict__", ()):
            break
        value = vars(value)[name]
    return value
