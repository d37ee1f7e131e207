"""Counts what a run has spent, and holds it to its budget."""

from collections.abc import Iterable
from dataclasses import dataclass

from crewmaster.errors import BudgetExceededError
from crewmaster.execution.config import Budget
from crewmaster.execution.journal import Record
from crewmaster.execution.records import paid_calls
from crewmaster.execution.runtime import TokenUsage


@dataclass
class Spending:
    """What counts against a budget. Calls in flight do, and estimates for unreported usage."""

    calls: int = 0
    tokens: int = 0
    money: float = 0.0
    in_flight: int = 0
    """Those of the calls that have not ended."""

    def add(self, other: "Spending") -> None:
        self.calls += other.calls
        self.tokens += other.tokens
        self.money += other.money
        self.in_flight += other.in_flight

    def refuse_past(self, budget: Budget) -> None:
        for name in ("calls", "tokens", "money"):
            limit, spent = getattr(budget, name), getattr(self, name)
            if limit is not None and spent >= limit:
                raise BudgetExceededError(
                    f"The budget is spent: {name} stands at {spent:g}, and budget.{name} is "
                    f"{limit:g}. Raise it; with a journal, the same run_id goes on from here."
                )


class Ledger:
    def __init__(self, budget: Budget | None, stored: Iterable[Record] = ()) -> None:
        self.budget = budget
        self.spent = Spending()
        self.usages: list[TokenUsage] = []
        for record in paid_calls(stored):
            self.usages.append(TokenUsage(**record.data["value"]["token_usage"]))
            self.spent.add(Spending(1, *record.data["charged"]))

    async def change(self, amount: Spending, *, if_within_budget: bool = False) -> None:
        """Add to what is spent. An engine overrides this to count across its workers."""
        if if_within_budget and self.budget:
            self.spent.refuse_past(self.budget)
        self.spent.add(amount)


class InnerLedger(Ledger):
    """Holds a run inside another to its own budget, as well as to its caller's."""

    def __init__(self, budget: Budget, stored: Iterable[Record], outer: Ledger) -> None:
        super().__init__(budget, stored)
        self._outer = outer

    async def change(self, amount: Spending, *, if_within_budget: bool = False) -> None:
        await super().change(amount, if_within_budget=if_within_budget)
        await self._outer.change(amount, if_within_budget=if_within_budget)
