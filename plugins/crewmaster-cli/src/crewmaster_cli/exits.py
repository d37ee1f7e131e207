"""Exit codes, sorted by who must act."""

from enum import IntEnum

from crewmaster import errors


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    """The run failed, or a command that looks for problems found some."""
    MISTAKE = 2
    PAUSED = 3
    UNAVAILABLE = 4
    BUDGET = 5
    FAILED_ROWS = 6
    """A table's job finished, and some of its rows failed."""
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def exit_for(error: BaseException) -> Exit:
    match error:
        case errors.RunPaused():
            return Exit.PAUSED
        case errors.BudgetExceededError():
            return Exit.BUDGET
        case errors.ConfigurationError():
            return Exit.MISTAKE
        case (
            errors.JournalError()
            | errors.BlockStoreError()
            | errors.EngineError()
            | errors.ContractViolationError()
        ):
            return Exit.UNAVAILABLE
    return Exit.FAILED
