"""One budget for all of a run's workers, counted in a document of the journal."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict

from crewmaster.execution.config import Budget
from crewmaster.execution.journal import Journal
from crewmaster.runner.state.ledger import Ledger, Spending

_DOCUMENT = "spent"

InFlight = Counter[str]
"""Calls that have not ended, by task."""


class SharedLedger(Ledger):
    def __init__(
        self, budget: Budget | None, journal: Journal, run_id: str, task: str = ""
    ) -> None:
        super().__init__(budget)
        self._journal, self._scope, self._task = journal, f"run:{run_id}", task

    async def reset(self, spent: Spending) -> None:
        await self._update(lambda *_: (spent, Counter()))

    async def release_lost_calls(self) -> None:
        """Give back what an earlier attempt at this task had in flight when its worker died."""

        def released(spent: Spending, tasks: InFlight) -> tuple[Spending, InFlight]:
            lost = tasks.pop(self._task, 0)
            spent.add(Spending(calls=-lost, in_flight=-lost))
            return spent, tasks

        await self._update(released)

    async def change(self, amount: Spending, *, if_within_budget: bool = False) -> None:
        def added(spent: Spending, tasks: InFlight) -> tuple[Spending, InFlight]:
            if if_within_budget and self.budget:
                spent.refuse_past(self.budget)
            spent.add(amount)
            return spent, tasks + Counter({self._task: amount.in_flight})

        await self._update(added)

    async def _update(
        self, change: Callable[[Spending, InFlight], tuple[Spending, InFlight]]
    ) -> None:
        while True:
            stored = await self._journal.read(self._scope, _DOCUMENT)
            value, version = (stored.value, stored.version) if stored else ({}, 0)
            spent, tasks = change(Spending(**value.get("spent", {})), Counter(value.get("tasks")))
            value = {"spent": asdict(spent), "tasks": dict(tasks)}
            if await self._journal.write(self._scope, _DOCUMENT, value, version):
                return
