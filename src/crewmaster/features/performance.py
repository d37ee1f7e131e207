"""The performance review of agents, lent by ``crewmaster-eval``."""

from typing import TYPE_CHECKING

from crewmaster.plugins.catalog import door

if TYPE_CHECKING:
    from crewmaster_eval import PerformanceReview
else:
    __getattr__ = door(__name__)

__all__ = ["PerformanceReview"]
