"""Finds what changed between two runs."""

import re
from collections.abc import Mapping
from difflib import SequenceMatcher

from crewmaster.execution import paths
from crewmaster_cli.report.events import View

Piece = tuple[str, str]
"""``same``, ``removed`` or ``added``, and the text."""

_MOST_TO_MATCH = 3000
"""Matching takes quadratic time, so a longer stretch is shown as replaced whole."""
_LINES, _WORDS = r"[^\n]*\n|[^\n]+", r"\w+|\W"
_CALLS = (
    ("Model", "model", ("name", "hints")),
    ("Tools", "tool", ("name", "arguments", "sent_arguments", "output")),
)


def compare(run: View, other: View) -> View:
    """Return what has changed in `run` since `other`."""
    now, before = _by_place(run), _by_place(other)
    new_reused, old_reused, changes = _reused(run), _reused(other), []
    for place in {**now, **before}:
        new, old = now.get(place), before.get(place)
        found = _differences(_facts(old), _facts(new)) if new and old else []
        # An inner plan is absent from a run that reused the step or turn that starts it.
        is_inside_reused = (old_reused if new else new_reused) & {*paths.steps_around(place)}
        if found or not ((new and old) or is_inside_reused):
            changes.append(
                {
                    "path": (new or before[place])["path"],
                    "change": "changed" if found else "added" if new else "removed",
                    "differences": found,
                    "before": old and {"usage": old["usage"], "span": old["span"]},
                }
            )
    return {
        "other": {key: other[key] for key in ("id", "status", "seconds", "usage")},
        "given": _differences(other["given"], run["given"]),
        "changes": changes,
        "same": len({**now, **before}) - len(changes),
    }


def _by_place(run: View) -> dict[str, View]:
    """Key operations so that two runs match. Inner plans go by their order, not their inputs."""
    places: dict[str, View] = {}
    repeats: dict[str, int] = {}
    for operation in run["operations"]:
        place = paths.without_digests(operation["path"])
        repeats[place] = repeats.get(place, 0) + 1
        places[f"{place} {repeats[place]}"] = operation
    return places


def _reused(run: View) -> set[str]:
    """Return the paths of the operations and turns that were reused."""
    return {
        paths.without_digests(each["path"])
        for operation in run["operations"]
        for each in (operation, *operation["events"])
        if each.get("reused") or each.get("status") == "reused"
    }


def _facts(operation: View) -> dict[str, str | None]:
    """Return the texts to compare. None is unknown: a reused turn made no calls."""
    status = "done" if operation["status"] == "reused" else operation["status"]
    workers = [operation["protocol"], operation["function"], *operation["agents"]]
    facts: dict[str, str | None] = {"Status": status, "Type": operation["produces"]}
    facts["Run by"] = ", ".join(filter(None, workers))
    for turn in (each for each in operation["events"] if each["kind"] == "turn"):
        who = turn["label"]
        for part in turn.get("prompt", ()):
            key = f"Prompt of {who} · {part['source']}"
            facts[key] = "\n".join(filter(None, [facts.get(key), part["text"]]))
        if history := turn.get("history"):
            facts[f"History of {who}"] = "\n".join(f"{m['role']}: {m['content']}" for m in history)
        sent = [each for call in turn.get("events", ()) for each in call.get("sent", ())]
        lines = [f"{m['role']}: {m['content']}" for m in sent[-1]["messages"]] if sent else []
        facts[f"Changed request of {who}"] = None if turn.get("reused") else "\n".join(lines)
        for key, kind, fields in _CALLS:
            calls = [each for each in turn.get("events", ()) if each["kind"] == kind]
            lines = [" ".join(filter(None, map(call.get, fields))) for call in calls]
            text = "\n".join(dict.fromkeys(lines) if kind == "model" else lines)
            facts[f"{key} of {who}"] = None if turn.get("reused") else text
    return facts | {"Error": operation["error"] or "", "Output": operation.get("output", "")}


def _differences(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> list[View]:
    pairs = {key: (old.get(key, ""), new.get(key, "")) for key in {**new, **old}}
    return [
        {"what": key, "pieces": _pieces(before, after, _LINES)}
        for key, (before, after) in pairs.items()
        if before is not None and after is not None and before != after
    ]


def _pieces(old: str, new: str, pattern: str) -> list[Piece]:
    """Compare two texts by lines, and by words within the lines that changed."""
    before, after = re.findall(pattern, old), re.findall(pattern, new)
    if max(len(before), len(after)) > _MOST_TO_MATCH:
        return [("removed", old), ("added", new)]
    pieces: list[Piece] = []
    for tag, start, end, other_start, other_end in SequenceMatcher(
        None, before, after
    ).get_opcodes():
        gone, come = "".join(before[start:end]), "".join(after[other_start:other_end])
        if tag == "equal":
            pieces.append(("same", gone))
        elif tag == "replace" and pattern != _WORDS:
            pieces += _pieces(gone, come, _WORDS)
        else:
            pieces += [("removed", gone), ("added", come)]
    return [piece for piece in pieces if piece[1]]
