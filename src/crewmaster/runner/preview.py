"""What a run would do and send, found without calling a model, a tool or a function."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from crewmaster._names import type_name
from crewmaster.errors import ConfigurationError
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.journal import RecordStatus
from crewmaster.execution.runtime import RuntimeRequest
from crewmaster.operations.inputs import missing_inputs
from crewmaster.operations.nodes import Binding, PlanNode
from crewmaster.operations.plans import ExecutionPlan
from crewmaster.runner.lifecycle import load_services
from crewmaster.runner.prompt import write_prompt
from crewmaster.runner.reuse import A_FUNCTION, WouldRun, forcing, unless_declared
from crewmaster.runner.scheduler import Scheduler, Step
from crewmaster.runner.seam import Seam
from crewmaster.runner.session import Session
from crewmaster.runner.tool_round import TurnTools
from crewmaster.runner.turn import Turn

__all__ = ["Forecast", "forecast", "render_requests"]


@dataclass(frozen=True)
class Forecast:
    """What would become of one operation, or of one item of it."""

    path: str
    action: Literal["reuse", "run", "skip", "depends"]
    reason: str


async def forecast(plan: ExecutionPlan[Any]) -> list[Forecast]:
    """What ``reuse=True`` would do with this plan's inputs. Only `when` and checks are called."""
    config = plan.sources.config.model_copy(update={"keep_going": True, "observers": ()})
    journal, *_ = await load_services(config.model_copy(update={"engine": None}))
    if journal is None:
        raise ConfigurationError("What would be reused depends on a journal. Set one.")
    if missing := missing_inputs(plan.inputs, plan.store, plan.nodes):
        raise ConfigurationError("What would be reused depends on the inputs. " + str(missing[0]))
    seam = Seam("preview", config, journal)
    seam.previewing = True
    session = _Foresight(plan, config, seam)
    await Scheduler(plan.root, plan.store, session, config).run()
    return [
        each
        for node in plan.nodes
        for each in session.found.get(node) or [await session.unreached(node)]
    ]


class _Foresight(Session):
    def __init__(self, plan: ExecutionPlan[Any], config: ExecutionConfig, seam: Seam) -> None:
        super().__init__(plan, config, seam)
        self.found: dict[PlanNode, list[Forecast]] = {}

    async def unreached(self, node: PlanNode) -> Forecast:
        """What is known of an operation that waits for one that would run."""
        site = self.site(Step(node, node.path, "", node.path))
        obstacle = A_FUNCTION if node.function else None
        for role in node.roles.values():
            tools = TurnTools(site, self.toolbox, role, node.operation.produces, node.path)
            await tools.open()
            obstacle = obstacle or tools.obstacle_to_reuse()
        if reason := unless_declared(site, obstacle) or forcing(site):
            return Forecast(node.path, "run", reason)
        return Forecast(node.path, "depends", "it waits for a result that may change")

    async def report(self, step: Step, status: RecordStatus, outcome: Any = None) -> None:
        if isinstance(outcome, Exception) and status == "failed":
            reason = getattr(outcome, "message", str(outcome))
            reason = reason if isinstance(outcome, WouldRun) else f"it may fail: {reason}"
            self.found.setdefault(step.node, []).append(Forecast(step.path, "run", reason))
        elif step.path in self.reused and status == "done":
            unchanged = Forecast(step.path, "reuse", "nothing has changed")
            self.found.setdefault(step.node, []).append(unchanged)
        elif status == "skipped":
            nodes = [step.node]
            for node in nodes:
                nodes += node.children
                path = step.path + node.path.removeprefix(step.node.path)
                skipped = Forecast(path, "skip", "a `when` does not hold")
                self.found.setdefault(node, []).append(skipped)


async def render_requests(
    plan: ExecutionPlan[Any], node: PlanNode, values: Mapping[Binding, Any]
) -> dict[str, RuntimeRequest]:
    """Each agent's first request for an operation, by name; a protocol adds its own text to it.

    `values` has a value for each of ``node.inputs`` whose origin is not ``"input"``. Listing
    tools starts their servers.
    """
    if lacking := [b for b in node.inputs if b.origin != "input" and b not in values]:
        raise ConfigurationError(f"'{node.name}' needs a value of {type_name(lacking[0].type)}.")
    own = [each for each in plan.inputs if node.path in each.consumers]
    if missing := missing_inputs(own, plan.store, plan.nodes):
        raise ConfigurationError(str(missing[0]))
    config = plan.sources.config
    journal, *_ = await load_services(config.model_copy(update={"engine": None, "observers": ()}))
    session = Session(plan, config, Seam("preview", config, journal))
    site = session.site(Step(node, node.path, "", node.path, dict(values)))
    requests = {}
    for role in node.roles.values():
        path, produces = f"{node.path}@{role.agent.name}", node.operation.produces
        turn = Turn(site, session.toolbox, role, write_prompt(site, role), produces, path)
        await turn.open()
        requests[role.agent.name] = turn.request(0, with_tools=config.max_model_rounds > 1)
    return requests
