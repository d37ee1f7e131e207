"""``crewmaster blocks``."""

import argparse
import difflib
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs

from crewmaster import BlockStore, BlockStoreError, ConfigurationError
from crewmaster.plugins import redact
from crewmaster_cli import terminal
from crewmaster_cli.block_selection import all_blocks, note_left_out
from crewmaster_cli.block_stores import SCHEME, Layers, ability, as_uri
from crewmaster_cli.exits import Exit
from crewmaster_cli.project import add_config_option, open_project
from crewmaster_cli.sqlite_files import absent_file

Action = Callable[[Layers, argparse.Namespace], int | None]
_NAME_THEM = "Check the store's path, or give the URIs of blocks that are not named .j2."


class _AnyOrder(argparse.ArgumentParser):
    """Lets options come between the positional arguments."""

    _is_mixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._is_mixing:  # some versions of argparse come back here
            return super().parse_known_args(args, namespace)
        self._is_mixing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._is_mixing = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION", parser_class=_AnyOrder)

    def add(name: str, action: Action, summary: str) -> argparse.ArgumentParser:
        own = actions.add_parser(name, help=summary, description=summary)
        own.set_defaults(action=action)
        add_config_option(own)
        own.add_argument("--store", help="a path or URL (default: the 'blocks' setting)")
        return own

    add("list", _list, "list the blocks").add_argument("--json", action="store_true")
    add("show", _show, "print a block; URI@3 is a version").add_argument("uri", type=as_uri)
    push = add("push", _push, "copy blocks to another store")
    push.add_argument("target", metavar="TARGET", help="the store to write to")
    push.add_argument(
        "uris", nargs="*", type=as_uri, metavar="URI", default=[], help="default: all"
    )
    push.add_argument("--label", help="point this label at each pushed version")
    push.add_argument("-m", "--message", default="", help="why, for the history")
    push.add_argument("--dry-run", action="store_true", help="only say what would change")
    diff = add("diff", _diff, "compare with another store, or compare two blocks:// URIs")
    diff.add_argument("other", metavar="OTHER", help="a store, or the older blocks:// URI")
    diff.add_argument(
        "uris", nargs="*", type=as_uri, metavar="URI", default=[], help="default: all"
    )
    add("history", _history, "list a block's versions").add_argument("uri", type=as_uri)
    label = add("label", _label, "point a label at a version")
    label.add_argument("uri", type=as_uri)
    label.add_argument("label")
    label.add_argument("version", type=int)
    rollback = add("rollback", _rollback, "go back one step, or to a version")
    rollback.add_argument("uri", type=as_uri)
    rollback.add_argument("--label", help="move this label")
    rollback.add_argument("--to", type=int, metavar="VERSION")


def main(args: argparse.Namespace) -> int:
    setting = args.store
    if not setting:
        project = open_project(args)
        project.require(["blocks"])
        setting = project.config.blocks
    if not setting:
        raise ConfigurationError("No block store is set. Set 'blocks', or give --store.")
    return args.action(Layers(setting), args) or Exit.OK


def _list(own: Layers, args: argparse.Namespace) -> None:
    uris = own.uris()
    if args.json:
        terminal.result_json(uris)
    elif uris:
        terminal.result("\n".join(uris))


def _show(own: Layers, args: argparse.Namespace) -> None:
    terminal.result(own.source(args.uri).removesuffix("\n"))


def _push(own: Layers, args: argparse.Namespace) -> None:
    target = Layers(args.target)
    push = ability(target.stores[0], "push")
    _check_label(target.stores[0], args.target, args.label)
    # Every block is read before the first is written, so that a broken one stops them all.
    texts = {uri: own.source(uri) for uri in args.uris} or all_blocks(own)
    if not args.uris:
        note_left_out(own, texts)
    if not texts:
        raise ConfigurationError(f"There are no blocks to push. {_NAME_THEM}")
    is_new = absent_file(args.target) is not None
    for uri, text in texts.items():
        state, version = "pushed", None
        try:
            before = None if is_new else target.source_or_none(uri)
            state = "new" if before is None else "unchanged" if before == text else "changed"
        except BlockStoreError:  # the first push may be what makes the store; if not, it will say
            if args.dry_run:
                raise
        if not args.dry_run and (state != "unchanged" or args.label):
            version = push(uri, text, label=args.label, message=args.message)
        terminal.result(f"{state:<10}{uri}{f'@{version}' if version else ''}")


def _check_label(store: BlockStore, url: str, label: str | None) -> None:
    followed = parse_qs(url.partition("?")[2]).get("label", ["latest"])[-1]
    if followed not in ("latest", label):
        raise ConfigurationError(
            f"The target reads the label '{followed}', which this push would not move. Give "
            f"--label {followed} to move it, or leave ?label= out of the URL."
        )
    if label is not None and not hasattr(store, "set_label"):
        raise ConfigurationError(f"{type(store).__name__} has no labels. A SQL store has.")
    if label is not None and hasattr(store, "check_label"):
        store.check_label(label)


def _diff(own: Layers, args: argparse.Namespace) -> int:
    if args.other.startswith(SCHEME):
        if len(args.uris) != 1:
            raise ConfigurationError("To compare two blocks, give two URIs, as in URI@1 URI@2.")
        (newer,) = args.uris
        patches = [_patch(own.source(args.other), own.source(newer), args.other, newer)]
    else:
        other, patches = Layers(args.other), []
        for uri in args.uris or _blocks_of_either(own, other):
            before = other.source_or_none(uri)
            after = own.source(uri) if before is None else own.source_or_none(uri)
            patches.append(_patch(before, after, f"{uri} in {redact(args.other)}", uri))
    if text := "\n".join(filter(None, patches)):
        terminal.result(text)
    return Exit.FAILED if text else Exit.OK


def _blocks_of_either(own: Layers, other: Layers) -> list[str]:
    uris = {*all_blocks(own), *all_blocks(other)}
    for layers in (own, other):
        note_left_out(layers, uris)
    if not uris:
        raise ConfigurationError(f"There are no blocks to compare. {_NAME_THEM}")
    return sorted(uris)


def _history(own: Layers, args: argparse.Namespace) -> None:
    rows = [
        (each.version, f"{each.created:%Y-%m-%d %H:%M %Z}", ", ".join(each.labels), each.message)
        for each in ability(own.versioned(args.uri), "history")(args.uri)
    ]
    terminal.result(terminal.table([("VERSION", "CREATED", "LABELS", "MESSAGE"), *rows]))


def _label(own: Layers, args: argparse.Namespace) -> None:
    ability(_to_change(own, args.uri), "set_label")(args.uri, args.label, args.version)
    terminal.result(f"{args.label} is now {args.uri}@{args.version}")


def _rollback(own: Layers, args: argparse.Namespace) -> None:
    rollback = ability(_to_change(own, args.uri), "rollback")
    version = rollback(args.uri, label=args.label, version=args.to)
    terminal.result(f"{args.uri} is now at version {version}")


def _to_change(own: Layers, uri: str) -> BlockStore:
    store = own.versioned(uri)
    if own.hides(store, uri):
        terminal.note(f"warning: An earlier layer has {uri}, and runs here will go on using that.")
    return store


def _patch(before: str | None, after: str | None, old_name: str, new_name: str) -> str:
    names = [
        name if text is not None else f"{name} (absent)"
        for name, text in ((old_name, before), (new_name, after))
    ]
    old, new = ([] if text is None else text.rstrip().split("\n") for text in (before, after))
    return "\n".join(difflib.unified_diff(old, new, names[0], names[1], lineterm=""))
