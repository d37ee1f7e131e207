"""What happened inside one operation: its turns and effects, ready to be shown."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from crewmaster.execution import paths
from crewmaster.execution.journal import Record
from crewmaster.execution.records import usage_of
from crewmaster.plugins import readable
from crewmaster_cli.report.timing import Clock

View = dict[str, Any]


def text_of(value: Any) -> str:
    """Values are written out here, because a browser would round a large integer."""
    return value if isinstance(value, str) else readable(value)


def usage_view(records: Sequence[Record]) -> View:
    return usage_of(records).model_dump(exclude_defaults=True)


def events_of(records: Sequence[Record], answers: Mapping[str, Record], clock: Clock) -> list[View]:
    """A turn holds its own events. Of an effect that was tried again, every try is kept."""
    events: list[View] = []
    last: dict[tuple[str, str], View] = {}
    for record in records:
        earlier = last.get((record.kind, record.path))
        if record.kind == "recall":
            continue
        if record.status == "void":
            if earlier and earlier["status"] == "done":
                earlier["status"] = "withdrawn"
            continue
        event = _event(record, answers, clock)
        if earlier and (record.kind == "turn" or earlier["status"] == "running"):
            earlier.update({"error": None, **event})
            continue
        last[record.kind, record.path] = event
        turn = last.get(("turn", paths.owner_of(record.path)))
        if record.kind == "interrupt":
            turn = last.get(("turn", paths.owner_of(record.parent)))
        (turn.setdefault("events", []) if turn else events).append(event)
    for event in events:
        _mark_rejections(event.get("events", []))
    return events


def _event(record: Record, answers: Mapping[str, Record], clock: Clock) -> View:
    data, status = record.data, "running" if record.status == "started" else record.status
    event = {"kind": record.kind, "path": record.path, "name": record.name, "status": status}
    details: View = {"span": clock.span([record])}
    details |= {key: data[key] for key in _AS_STORED if key in data}
    details |= {key: text_of(data[key]) for key in ("output", "arguments") if key in data}
    if record.kind == "model":
        details |= _reply(record)
    elif record.kind == "interrupt":
        answer = answers.get(record.path)
        details |= {"name": data["tool_name"], "wants": data["kind"], "span": None}
        details |= {"status": "done", "answer": text_of(answer.data)} if answer else {}
    elif record.kind == "tool" and "value" in data:
        details["output"] = data["value"]["text"]
        details |= {"status": "failed"} if data["value"]["is_error"] else {}
    elif record.kind == "check" and "value" in data:
        details |= {"status": "failed", "output": "\n".join(data["value"])} if data["value"] else {}
    elif record.kind in ("when", "search") and "value" in data:
        details["output"] = text_of(data["value"])
    return event | details


_AS_STORED = ("error", "prompt", "history", "attachments", "reused", "retries", "tools", "question")


def _reply(record: Record) -> View:
    data = record.data
    view: View = {"name": data.get("model", record.name)}
    if data.get("problems"):
        view["problems"] = data["problems"]
    if data.get("hints"):
        view["hints"] = readable(data["hints"], indent=None)
    if reply := data.get("value"):
        view["output"] = reply["text"] or (
            "" if reply["output"] is None else text_of(reply["output"])
        )
        view["calls"] = [call["name"] for call in reply["tool_calls"]]
        view |= {"stop": reply["stop_reason"], "usage": usage_view([record])}
    return view


def _mark_rejections(events: Sequence[View]) -> None:
    """A model call knows what was wrong with the answer before it."""
    answered = [each for each in events if each["kind"] == "model"]
    for call, following in pairwise(answered):
        if call["status"] == "done" and (problems := following.pop("problems", None)):
            call |= {"status": "re-asked", "error": "\n".join(problems)}
