"""Which blocks a command means when it names none. Stores list only their ``.j2`` files."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import jinja2
import jinja2.meta

from crewmaster import PromptBlock
from crewmaster_cli import terminal
from crewmaster_cli.block_stores import SCHEME, Layers, as_uri

_MOST_NAMED = 10


def all_blocks(layers: Layers) -> dict[str, str]:
    """The source text of the listed blocks, and of all that they include, import or extend."""
    texts = {uri: layers.source(uri) for uri in layers.uris()}
    pending = list(texts)
    for including in pending:
        for uri in _references(including, texts[including]):
            if uri in texts or uri.rpartition("@")[0] in texts:  # or a version of one
                continue
            text = layers.source_or_none(uri)
            if text is not None and text != texts.get(f"{uri}.j2"):
                texts[uri] = text
                pending.append(uri)
    return dict(sorted(texts.items()))


def note_left_out(layers: Layers, uris: Collection[str]) -> None:
    """Code may use any file of a folder as a block, so say which were passed over."""
    folders = [folder for store in layers.stores if (folder := getattr(store, "base_dir", None))]
    names = sorted({name for each in folders for name in _files(each) if SCHEME + name not in uris})
    if names:
        more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
        terminal.note(
            f"warning: Left out, as neither named .j2 nor included by a block: "
            f"{', '.join(names[:_MOST_NAMED])}{more}. Give the URIs of any that are blocks."
        )


def _references(uri: str, source: str) -> list[str]:
    """The names that are written out. Mistakes in a template are for ``check`` to report."""
    parser = jinja2.Environment(extensions=["jinja2.ext.do"])
    try:
        tree = parser.parse(PromptBlock.parse(uri, source).content)
    except jinja2.TemplateSyntaxError:
        return []
    return [as_uri(name) for name in jinja2.meta.find_referenced_templates(tree) if name]


def _files(root: Path) -> Iterator[str]:
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if not name.startswith((".", "__pycache__"))]
        shown = (name for name in names if not name.startswith(".") and not name.endswith(".j2"))
        yield from (Path(folder, name).relative_to(root).as_posix() for name in shown)
