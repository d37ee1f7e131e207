"""Keeps a few pages running, within one limit on concurrency and one budget, and orders them."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from crewmaster import BudgetExceededError, ExecutionConfig, ExecutionPlan
from crewmaster.execution.journal import Journal, Record
from crewmaster_tables.job_budget import JobBudget, spent_by, spent_in
from crewmaster_tables.page_runs import JobProgress, PageRun
from crewmaster_tables.pages import FIRST_ROWS

_PARTS = 4
"""A page takes at most one in so many of `max_concurrency`, and of the budget that is free."""
_ROWS_AHEAD = 4_000
_PAGES_AHEAD = 32
"""With `_ROWS_AHEAD`: how much may be held in memory behind a page that is slow."""


class PageScheduler:
    """One pass over a job's pages.

    The first page runs alone until a row has succeeded. `check` is called whenever more rows may
    have failed, and stops the job by raising.
    """

    def __init__(
        self,
        plan: ExecutionPlan[Any],
        config: ExecutionConfig,
        journal: Journal | None,
        next_page: Callable[[], Awaitable[PageRun | None]],
        check: Callable[[], None],
    ) -> None:
        self._config, self._journal, self._next_page = config, journal, next_page
        self._check = check
        self.budget = JobBudget(config.budget) if config.budget else None
        self.answers: Mapping[str, dict[str, Any]] = {}
        """By the run id of the page that waits for them."""
        self.pages: deque[PageRun] = deque()
        """Those that have been read and not yet handed on, in order."""
        self.has_read_all = False
        self._waiting: deque[PageRun] = deque()
        self._running: dict[str, tuple[PageRun, int]] = {}
        """By run id, each with the concurrency that it was given."""
        self._handed_on = JobProgress()
        self._is_proven = False
        self._one_at_a_time = bool(self.budget and journal is None)  # no page could be resumed
        self._one_call_a_row = bool(plan.root.operation.agent and not plan.root.children)
        self._changed, self._loop = asyncio.Event(), asyncio.get_running_loop()
        self._deadline = config.run_timeout and self._loop.time() + config.run_timeout

    def progress(self) -> JobProgress:
        return sum((page.progress_now() for page in self.pages), self._handed_on)

    def failures(self) -> int:
        return self._handed_on.failed + sum(page.progress.failed for page in self.pages)

    def observe(self, run_id: str, record: Record) -> None:
        """Count rows as they end. It is called on the observer's thread."""
        if record.status == "started" or not (entry := self._running.get(run_id)):
            return
        page, concurrency = entry
        if page.observe(record) and (
            page.rows_left < concurrency or record.status == "failed" or not self._is_proven
        ):
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._changed.set)

    async def ended_pages(self) -> AsyncGenerator[PageRun, None]:
        """Yield each page once its run has ended. Raises whatever stops the job."""
        while self.pages or not self.has_read_all:
            self._changed.clear()
            await self._collect()
            self._check()
            self._start_waiting()
            if self.pages and self._is_over(self.pages[0]):
                yield self.pages[0]
                self._handed_on += self.pages.popleft().progress
            elif not self.has_read_all and len(self._waiting) < 2 and self._has_room():
                page = await self._next_page()
                self.has_read_all = page is None
                if page:
                    self.pages.append(page)
                    self._waiting.append(page)
            else:
                await self._changed.wait()

    async def wait_for_running(self) -> None:
        """Give the pages that are running `grace` seconds to end, so that no call is lost."""
        if tasks := [page.task for page, _ in self._running.values() if page.task]:
            await asyncio.wait(tasks, timeout=self._config.grace)

    async def stop(self) -> None:
        """Cancel the pages that are running, and wait until their runs are stored."""
        tasks = [page.task for page, _ in self._running.values() if page.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _is_over(self, page: PageRun) -> bool:
        return page.task is not None and page.run_id not in self._running

    def _has_room(self) -> bool:
        rows = sum(len(page.page.rows) for page in self.pages)
        most_rows = max(_ROWS_AHEAD, 4 * self._config.max_concurrency)
        most_pages = max(_PAGES_AHEAD, self._config.max_concurrency // 8)
        return rows < most_rows and len(self.pages) < most_pages

    def _start_waiting(self) -> None:
        limit = self._config.max_concurrency
        self._is_proven = self._is_proven or (
            self._handed_on.ended >= FIRST_ROWS
            or any(page.progress.done or page.progress.paused for page in self.pages)
        )
        if len(self.pages) == 1 and not (self._is_proven or self.has_read_all):
            return  # until it is known whether there is a second page
        while self._waiting:
            page = self._waiting[0]
            if (self._one_at_a_time or not self._is_proven) and (
                self._running or page is not self.pages[0]
            ):
                return
            is_alone = self._one_at_a_time or (self.has_read_all and len(self.pages) == 1)
            parts = 1 if is_alone else _PARTS
            wanted = -(-limit // parts)
            if self._one_call_a_row:
                wanted = min(wanted, len(page.values))
            if wanted + sum(self._held(*entry) for entry in self._running.values()) > limit:
                return
            self._start(self._waiting.popleft(), max(wanted, 1), parts)

    def _held(self, page: PageRun, concurrency: int) -> int:
        """A page's last rows leave room for the next page's first."""
        return min(concurrency, page.rows_left) if self._one_call_a_row else concurrency

    def _start(self, page: PageRun, concurrency: int, parts: int) -> None:
        config = ExecutionConfig(
            max_concurrency=concurrency,
            observers=[*self._config.observers, *([] if self._config.engine else [self])],
            budget=self.budget.reserve(page.run_id, parts) if self.budget else None,
            run_timeout=self._deadline and max(self._deadline - self._loop.time(), 1e-6),
            answers=self.answers.get(page.run_id, {}),
        )
        page.start_counting()
        page.had_whole_budget = parts == 1
        self._running[page.run_id] = page, concurrency
        page.task = asyncio.create_task(page.run(config))
        page.task.add_done_callback(lambda _: self._changed.set())

    async def _collect(self) -> None:
        """Take note of the runs that have ended."""
        for run_id, (page, _) in list(self._running.items()):
            if page.task is None or not page.task.done():
                continue
            del self._running[run_id]
            page.task.result()
            if self.budget:
                self.budget.settle(
                    run_id,
                    spent_by(page.progress.usage)
                    if self._journal is None
                    else spent_in(await self._journal.records(run_id)),
                )
            for error in page.errors:
                if not (self.budget and isinstance(error, BudgetExceededError)):
                    raise error
            if self.budget and page.errors:
                if page.had_whole_budget:
                    raise self.budget.error()
                self._one_at_a_time, page.task = True, None  # it goes on with all that is left
                self._waiting = deque(each for each in self.pages if each.task is None)
