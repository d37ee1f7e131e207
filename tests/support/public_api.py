"""Reports breaks of the public API since the commit in pyproject.toml's `api-baseline`.

Public is what an `__all__` names: in a plugin's package itself, or in a module of the kernel
that `is_public_module` accepts.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import griffe
from workspace import ROOT, Project, is_public_module, projects


def load(root):
    """The packages of a source tree by name, read without importing them."""
    sources = [project.source for project in projects(root)]
    loader = griffe.GriffeLoader(
        search_paths=[source.parent for source in sources], allow_inspection=False
    )
    packages = {each.name: loader.load(each.name, try_relative_path=False) for each in sources}
    loader.resolve_aliases(external=False)
    for package in packages.values():
        mark_public(package)
    return packages


def mark_public(module):
    """Griffe alone would take every name without an underscore as public."""
    exported = set(map(str, module.exports or ())) if is_public_module(module.path) else set()
    for name, member in module.members.items():
        if not member.is_alias and member.is_module:
            mark_public(member)
        else:
            member.public = name in exported
    module.public = any(member.public for member in module.members.values())


def exports(module):
    """The paths of the public names. Griffe overlooks one that only leaves an `__all__`."""
    for name, member in module.members.items():
        if not member.is_alias and member.is_module:
            yield from exports(member)
        elif member.public:
            yield f"{module.path}.{name}"


def is_new_constant(change):
    """A version or a limit may change. A class attribute's value is often a field's default."""
    return (
        change.kind is griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE and change.obj.parent.is_module
    )


def breaks(root, baseline):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", baseline], cwd=root, capture_output=True)
        if archive.returncode:
            sys.exit(
                f"The api-baseline '{baseline}' is not in this clone. Correct it or fetch it. "
                f"Git says: {archive.stderr.decode().strip()}"
            )
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        old, new = load(Path(folder)), load(root)
    found = {f"{name}: The package was removed" for name in old.keys() - new.keys()}
    for name in old.keys() & new.keys():
        withdrawn = {*exports(old[name])} - {*exports(new[name])}
        found |= {f"{path}: No longer exported" for path in withdrawn}
        found |= {
            f"{change.obj.path}: {change.explain(griffe.ExplanationStyle.MARKDOWN)}"
            for change in griffe.find_breaking_changes(old[name], new[name])
            if not is_new_constant(change)
        }
    return sorted(found)


def main(root):
    baseline = Project(root).settings["tool"]["crewmaster"]["api-baseline"]
    if not baseline:
        print("No api-baseline is named in pyproject.toml, so there is nothing to compare with.")
        return 0
    found = breaks(root, baseline)
    print(*found, f"Breaks of the public API since {baseline}: {len(found)}", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(ROOT))
