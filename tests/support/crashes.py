"""Kills runs with SIGKILL, resumes them, and checks what was called.

    python tests/support/crashes.py JOURNAL_URL KILLS [SEED]

The seed picks the points; the order of concurrent calls is still the machine's. A point is one of:

    call     the nth moment inside a model call, a tool or a function
    journal  the nth entry to or exit from a function of the journal's thread, during a write
    clock    up to 5 ms after a moment, from another process: anywhere, a commit included
"""

import asyncio
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter

from crash_pipeline import build, mark_of

from crewmaster import run
from crewmaster_journal_sql import SqlJournal

PLACES = ("call", "journal", "clock")


def survive(url, kills):
    """The tally of a campaign. It forks, so it gets a process of its own, with no threads."""
    command = [sys.executable, __file__, url, str(kills)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return Counter(json.loads(done.stdout))


class Attempt:
    """One process's go at a run. What it reports goes to a file, unbuffered."""

    def __init__(self, url, run_id, place=None, number=0, delay=0.0):
        self.url, self.run_id = url, run_id
        self.place, self.number, self.delay = place, number, delay
        self._counters = {"call": itertools.count(1), "journal": itertools.count(1)}

    def make(self, charged):
        """Returns the reports, and whether the process was killed."""
        with tempfile.TemporaryFile("a+") as self._log:
            listening, self._alarm = os.pipe()
            if (pid := os.fork()) == 0:
                self._be_the_child(charged)
            os.close(self._alarm)
            if os.read(listening, 1):
                time.sleep(self.delay)
                os.kill(pid, signal.SIGKILL)
            os.close(listening)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            assert code in (0, -signal.SIGKILL), f"the process ended with {code}"
            self._log.seek(0)
            reports = [json.loads(line) for line in self._log if line.endswith("\n")]
            return reports, not any("output" in each for each in reports)

    def _be_the_child(self, charged):
        try:
            signal.alarm(60)
            asyncio.run(self._work(charged))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    async def _work(self, charged):
        if self.place in ("journal", None):
            threading.setprofile(self._profile)
        journal = SqlJournal(self.url)
        stored = [each.path for each in await journal.records(self.run_id) if each.status == "done"]
        self._report(stored=stored)
        pipeline, config = build(self._report, lambda: self._moment("call"))
        config = config.replace(journal=journal, run_id=self.run_id)
        result = await run(pipeline, config=config)
        while result.status == "paused":
            answers = {each.id: self._decide(each, charged) for each in result.interrupts}
            result = await run(pipeline, config=config.replace(answers=answers))
        assert result.status == "completed", result.errors
        assert (await journal.get_run(self.run_id)).status == "completed"
        moments = {place: next(counter) - 1 for place, counter in self._counters.items()}
        self._report(
            output=[repr(result.output), repr(sorted(result.artifacts.items()))], moments=moments
        )

    def _decide(self, interrupt, charged):
        """As a person would, who can see whether the money was taken."""
        assert (interrupt.kind, interrupt.tool_name) == ("unfinished", "charge")
        happened = interrupt.path in charged
        self._report(asked="had happened" if happened else "had not happened")
        mark = mark_of(interrupt.path, interrupt.arguments["item"])
        return {"result": mark} if happened else True

    def _report(self, **facts):
        os.write(self._log.fileno(), f"{json.dumps(facts)}\n".encode())

    def _moment(self, place):
        if next(self._counters[place]) == self.number:
            if place == self.place:
                os.kill(os.getpid(), signal.SIGKILL)
            elif (place, self.place) == ("call", "clock"):
                os.write(self._alarm, b"!")

    def _profile(self, frame, event, _):
        if event in ("call", "return") and "crewmaster_journal_sql" in frame.f_code.co_filename:
            while frame and frame.f_code.co_qualname != "Worker._write":
                frame = frame.f_back
            if frame:
                self._moment("journal")


class Trial:
    """One run through its attempts, held to the uninterrupted one."""

    def __init__(self, reference, tally):
        self._expected = {each["path"]: each["mark"] for each in reference if "call" in each}
        self._output, self._tally = reference[-1]["output"], tally
        self._calls, self._used = {}, set()

    def attempt(self, attempt):
        charged = {path for path, each in self._calls.items() if each["call"] == "charge"}
        reports, killed = attempt.make(charged)
        calls = [each for each in reports if "call" in each]
        assert len({each["path"] for each in calls}) == len(calls), "a process repeated a call"
        for call in calls:
            self._check(call, reports[0]["stored"])
        self._calls |= {each["path"]: each for each in calls}
        self._used |= {mark for each in calls for mark in each["used"]}
        self._tally.update(f"unfinished, {each['asked']}" for each in reports if "asked" in each)
        if killed:
            self._tally.update(["kills", f"killed in {attempt.place}"])
        else:
            assert reports[-1]["output"] == self._output, "the result is another"
            assert self._calls.keys() == self._expected.keys(), "a call was left out"
        return killed

    def _check(self, call, stored):
        path = call["path"]
        assert call["mark"] == self._expected.get(path), f"{path} was given something else"
        assert path not in stored, f"{path} was repeated, though its result was stored"
        if earlier := self._calls.get(path):
            assert call["call"] != "charge", f"{path} is not repeatable, and ran twice"
            assert call["mark"] not in self._used, f"{path} was repeated after its result was used"
            assert call["key"] == earlier["key"], f"{path} got another idempotency key"
            self._tally[f"repeated {call['call']}"] += 1


def campaign(url, kills, seed):
    """A run is killed once, and every third again while it resumes."""
    chance, tally = random.Random(seed), Counter()
    _warm_up(url)
    reference, _ = Attempt(url, "uninterrupted").make(())
    moments = reference[-1]["moments"]
    moments["clock"] = moments["call"]
    assert moments["journal"], "no write of the journal was seen"
    while tally["kills"] < kills:
        number = tally["runs"]
        run_id, trial, points = f"run-{number}", Trial(reference, tally), []
        places = [PLACES[number % 3], *([chance.choice(PLACES)] if chance.random() < 1 / 3 else [])]
        for place, share in zip(places, (1, 3), strict=False):
            points.append(
                (place, chance.randint(1, moments[place] // share), chance.random() / 200)
            )
        try:
            if all(trial.attempt(Attempt(url, run_id, *point)) for point in points):
                trial.attempt(Attempt(url, run_id, "nowhere"))
        except AssertionError as error:
            error.add_note(f"In {run_id} of seed {seed}, with the points {points}.")
            raise
        tally["runs"] += 1
    return tally


def _warm_up(url):
    """Import and compile here what every child needs."""

    async def work():
        pipeline, config = build(lambda **_: None, lambda: None)
        journal = SqlJournal(url)
        await run(pipeline, config=config.replace(journal=journal))
        await journal.aclose()

    asyncio.run(work())
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join()


if __name__ == "__main__":
    location, count, *rest = sys.argv[1:]
    print(json.dumps(campaign(location, int(count), int(*rest or [1])), sort_keys=True))
