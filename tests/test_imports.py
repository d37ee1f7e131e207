"""What the kernel and the plugins may import of each other.

import-linter keeps the kernel's layers. It can neither find the plugins by itself nor see which
names are imported, so these rules are here. Imports for type checkers alone are exempt from the
kernel's rule only.
"""

import ast
import importlib

import pytest
from workspace import is_public_module, projects

from crewmaster.plugins.catalog import LIBRARIES

KERNEL, *PLUGINS = projects()
SHARED = {name.replace("-", "_") for name in LIBRARIES}


def nodes(tree, *, for_types):
    yield tree
    children = ast.iter_child_nodes(tree)
    if isinstance(tree, ast.If) and not for_types and ast.unparse(tree.test) == "TYPE_CHECKING":
        children = tree.orelse
    for child in children:
        yield from nodes(child, for_types=for_types)


def reached(node, modules):
    """The dotted names that a node imports, or reads from one of the kernel's `modules`."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and not node.level:
        names = {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
        modules.update({local: name for local, name in names.items() if is_module(name)})
        return names.values()
    if isinstance(node, ast.Attribute) and (module := modules.get(ast.unparse(node.value))):
        return [] if node.attr.startswith("__") else [f"{module}.{node.attr}"]
    return []


def is_module(name):
    path = KERNEL.source.parent.joinpath(*name.split("."))
    return path.is_dir() or path.with_suffix(".py").is_file()


def is_public(name):
    if is_module(name):
        whole = importlib.import_module(name)
        return is_public_module(name) and hasattr(whole, "__all__")
    module, _, member = name.rpartition(".")
    return is_public_module(module) and member in exported_by(module)


def exported_by(module):
    return getattr(importlib.import_module(module), "__all__", ())


def faults(package, text):
    is_kernel, modules = package == "crewmaster", {"crewmaster": "crewmaster"}
    for node in nodes(ast.parse(text), for_types=not is_kernel):
        for name in reached(node, modules):
            owner = name.partition(".")[0]
            if owner in SHARED - {package} and not is_kernel:
                if name.removeprefix(f"{owner}.") not in (owner, *exported_by(owner)):
                    yield f"{node.lineno}: {name} is not in the library's __all__"
            elif owner.startswith("crewmaster_") and owner != package:
                yield f"{node.lineno}: {name} belongs to a plugin"
            elif owner == "crewmaster" and not is_kernel and not is_public(name):
                yield f"{node.lineno}: {name} is not in a public module's __all__"


@pytest.mark.parametrize("project", [KERNEL, *PLUGINS], ids=str)
def test_it_imports_no_other_plugin_and_only_public_names_of_the_kernel(project):
    found = [
        f"{file}:{fault}"
        for file in project.source.rglob("*.py")
        for fault in faults(project.source.name, file.read_text(encoding="utf-8"))
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("package", "text"),
    [
        ("crewmaster", "def later():\n    import crewmaster_cli"),
        ("crewmaster", "if TYPE_CHECKING:\n    pass\nelse:\n    from crewmaster_cli import main"),
        ("crewmaster_eval", "from crewmaster_cli.exits import Exit"),
        ("crewmaster_eval", "from crewmaster_tables.reading import private"),
        ("crewmaster", "import crewmaster_http"),
        ("crewmaster_eval", "from crewmaster._values import plain"),
        ("crewmaster_eval", "from crewmaster.agents.prompts.block import SCHEME"),
        ("crewmaster_eval", "from crewmaster.runner.api import execute"),
        ("crewmaster_eval", "import crewmaster.runner.seam"),
        ("crewmaster_eval", "from crewmaster import plugins\nplugins.discovery"),
        ("crewmaster_eval", "import crewmaster\ncrewmaster._values.plain"),
    ],
)
def test_a_forbidden_import_is_noticed(package, text):
    assert len(list(faults(package, text))) == 1
