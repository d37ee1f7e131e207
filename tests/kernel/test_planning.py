import dataclasses

import pytest
from pydantic import BaseModel
from stage import AGENT, Blocks, Brief, Chapter, Draft, Outline, Score, Tools, flow, step

from crewmaster import (
    AgentConfig,
    All,
    ConfigurationError,
    ContextStore,
    ExecutionConfig,
    Operation,
    PlanBuildError,
    execute,
    resolve_plan,
    tool,
)
from crewmaster.testing import ScriptedDriver


class BriefProjector:
    @classmethod
    def from_domain(cls, data: Brief):
        return cls()

    def to_context(self):
        return {}


class Constant:
    domain_type = None

    def __init__(self, **values):
        self.values, self.runs = values, 0

    def from_domain(self, data):
        self.runs += 1
        return self

    def to_context(self):
        return self.values


def problems(operation, *arguments, **options):
    with pytest.raises(PlanBuildError) as caught:
        resolve_plan(operation, *arguments, **options)
    return caught.value.problems


def sources(plan, path):
    return plan.node(path).depends_on


def test_nodes_are_in_topological_order():
    plan = resolve_plan(
        flow(step("c", str, consumes=[Score]), step("b", Score, consumes=[Draft]), step("a"))
    )
    assert [node.name for node in plan.nodes] == ["a", "b", "c"]


def test_every_problem_is_reported_at_once_with_its_place_and_the_nearest_name():
    blocks = Blocks({"report.j2": "---\nkind: task\n---\nIntro\n{{ deps.draft.txet }}"})
    pipeline = flow(
        step("draft"),
        Operation("report", str, agent=AGENT, task_blocks="blocks://report", consumes=[Draft]),
        Operation("lost", str, agent=AGENT, task_blocks="blocks://reprot.j2"),
        Operation("idle", int),
    )
    found = {problem.operation: problem for problem in problems(pipeline, block_store=blocks)}
    assert str(found["flow/report"]) == (
        "prompts/report.j2:5: 'deps.draft.txet' is not a field of Draft. Did you mean 'text'? "
        "[flow/report]"
    )
    assert found["flow/lost"].suggestion == "blocks://report.j2"
    assert found["flow/idle"].code == "no_worker"


@pytest.mark.parametrize(
    ("operation", "code", "words"),
    [
        (flow(step("a"), step("a")), "duplicate_name", "named 'a'"),
        (
            flow(step("a"), step("b"), step("c", str, consumes=[Draft])),
            "ambiguous_producer",
            "'a' and 'b'",
        ),
        (flow(step("a"), step("b"), produces=Draft), "ambiguous_result", "'a' and 'b'"),
        (flow(step("a"), produces=int), "missing_result", "None of its operations"),
        (flow(step("a"), produces=Brief), "missing_result", "Brief.topic cannot be filled"),
        (flow(step("a", consumes=[All[Score]])), "missing_producer", "All[Score]"),
        (flow(step("a", consumes=[step("b")])), "missing_producer", "not in this plan"),
        (step("a", consumes=["Draft"]), "invalid_consumes", "'Draft' cannot be consumed"),
        (step("a", "Draft"), "invalid_type", "must be a type"),
        (step("a", Blocks), "invalid_type", "has no schema"),
        (step("a", for_each=(Outline, "chapter")), "for_each", "Did you mean 'chapters'"),
        (step("a", for_each=(Brief, "topic")), "for_each", "needs a list"),
        (Operation("f", int, function=lambda x: x), "invalid_function", "'x'"),
        (step("a", required_slots=["tone"]), "unfilled_slot", "'tone'"),
        (Operation("a", str, agent=AGENT), "no_prompt", "empty"),
        (step("a", agent=AgentConfig("x", runtime="nope:m")), "unknown_plugin", "'nope'"),
        (step("a", task="{{ 1 | uper }}"), "unknown_filter", "Did you mean 'upper'"),
        (step("a", task="{{ dep.x }}"), "unknown_name", "Did you mean 'deps'"),
        (step("a", task="{% if %}"), "syntax", "Syntax error"),
        (step("a", task="{{ ctx.__class__ }}"), "private_name", "private"),
        (step("a", consumes=[Constant(x=1), Constant(x=2)]), "context_conflict", "ctx.x"),
    ],
)
def test_a_mistake_is_named(operation, code, words):
    (problem,) = problems(operation)
    assert problem.code == code
    assert words in str(problem)


def test_a_cycle_is_shown_in_order():
    loop = flow(
        step("a", Draft, consumes=[Score]),
        step("c", Brief, consumes=[Draft]),
        step("b", Score, consumes=[Brief]),
    )
    assert "a -> b -> c -> a" in problems(loop)[0].message


def test_open_inputs_are_listed_and_with_a_store_they_must_be_there():
    pipeline = flow(step("draft", consumes=[Brief]))
    assert [(i.name, i.type) for i in resolve_plan(pipeline).inputs] == [("brief", Brief)]
    assert problems(pipeline, ContextStore())[0].code == "missing_input"
    assert resolve_plan(pipeline, ContextStore().register(Brief, Brief(topic="x"))).inputs


async def test_a_wrong_plan_spends_nothing():
    driver = ScriptedDriver({Draft: Draft(text="x")})
    with pytest.raises(PlanBuildError, match="needs Brief"):
        await execute(flow(step("a"), step("b", str, consumes=[Brief])), default_runtime=driver)
    assert not driver.requests


def test_the_nearest_producer_wins_and_an_ancestor_never_does():
    inner = flow(step("own"), step("reads", str, consumes=[Draft]), name="inner")
    polish = flow(step("edit", consumes=[Draft]), name="polish", produces=Draft)
    plan = resolve_plan(flow(step("draft"), inner, polish))
    assert sources(plan, "flow/inner/reads") == ("flow/inner/own",)
    assert sources(plan, "flow/polish/edit") == ("flow/draft",)


def test_an_operation_in_consumes_picks_an_earlier_link():
    first = step("first")
    readers = step("last", str, consumes=[Draft]), step("picks", int, consumes=[first])
    plan = resolve_plan(flow(first, step("second", consumes=[Draft]), *readers))
    assert sources(plan, "flow/last") == ("flow/second",)
    assert sources(plan, "flow/picks") == ("flow/first",)


def test_a_sub_pipeline_can_be_used_twice():
    part = flow(step("draft"), name="part")
    plan = resolve_plan(flow(flow(part, name="a"), flow(part, name="b")))
    assert [node.path for node in plan.nodes] == ["flow/a/part/draft", "flow/b/part/draft"]


async def test_fields_of_one_type_are_filled_by_name():
    @dataclasses.dataclass
    class Pair:
        left: Draft
        right: Draft
        note: str = "none"

    driver = ScriptedDriver({"left": Draft(text="l"), "right": Draft(text="r")})
    pair = await execute(flow(step("right"), step("left"), produces=Pair), default_runtime=driver)
    assert pair == Pair(Draft(text="l"), Draft(text="r"))


async def test_a_composite_with_an_agent_runs_last_with_its_children():
    whole = step("whole", str, "Sum up {{ deps.part.text }}", sub_operations=[step("part")])
    driver = ScriptedDriver([Draft(text="the part"), "ok"])
    await execute(whole, default_runtime=driver)
    assert driver.requests[1].instructions == "Sum up the part"


def test_a_default_context_may_be_absent_unless_a_template_needs_it():
    agent = AgentConfig("a", default_context=[BriefProjector])
    assert "is skipped" in resolve_plan(step("a", agent=agent), ContextStore()).warnings[0]
    needy = step("a", task="{{ ctx.topic }}", agent=agent)
    assert problems(needy, ContextStore())[0].code == "missing_input"


def test_a_projectors_keys_are_checked_before_its_data_exists():
    (problem,) = problems(step("a", task="{{ ctx.topik }}", consumes=[BriefProjector]))
    assert problem.suggestion == "topic"


async def test_a_projector_runs_once_and_a_block_is_read_once():
    projector, blocks = Constant(tone="calm"), Blocks({"t.j2": "{{ ctx.tone }}"})
    options = {"agent": AGENT, "task_blocks": "blocks://t.j2", "consumes": [projector]}
    pipeline = flow(*(Operation(name, str, **options) for name in "abc"))
    await execute(pipeline, None, ScriptedDriver({str: "ok"}), blocks)
    assert (projector.runs, len(blocks.reads)) == (1, 1)


def test_a_scope_is_an_error_only_where_a_registry_lacks_it():
    work = step("a", tool_scope="serch")
    assert "no tool registry" in resolve_plan(work).warnings[0]
    assert problems(work, tool_registry=Tools(search=[]))[0].suggestion == "search"


def test_approval_needs_a_journal():
    tools = Tools(own=[tool(lambda: 1, name="pay", needs_approval=True)])
    assert problems(step("a", tool_scope="own"), tool_registry=tools)[0].code == "needs_journal"


def test_a_live_resource_never_enters_a_prompt():
    store = ContextStore().provide(Brief, Brief(topic="secret"))
    assert problems(step("a", consumes=[Brief]), store)[0].code == "resource_in_prompt"


async def test_swapped_arguments_get_the_right_order():
    with pytest.raises(ConfigurationError, match="block_store, default_runtime"):
        resolve_plan(step("a"), None, ScriptedDriver([]), Blocks({}))
    with pytest.raises(ConfigurationError, match="default_runtime, block_store"):
        await execute(step("a"), None, Blocks({}), ScriptedDriver([]))


async def test_one_plan_serves_runs_with_other_inputs_and_settings():
    say = step("say", str, "{{ deps.item.title }}{{ cfg.end }}", for_each=Chapter)
    driver = ScriptedDriver(lambda request: request.instructions)
    plan = resolve_plan(say, default_runtime=driver, config=ExecutionConfig(cfg={"end": "."}))
    assert await execute(plan, inputs=[[Chapter(title="a")]]) == ["a."]
    loud = ExecutionConfig(cfg={"end": "!"})
    assert await execute(plan, inputs=[[Chapter(title="b")]], config=loud) == ["b!"]
    assert await execute(plan, inputs=[[]]) == []


def test_definitions_are_frozen_and_reject_unknown_fields():
    with pytest.raises(ConfigurationError, match="Did you mean 'consumes'"):
        Operation("a", str, consume=[Draft])
    with pytest.raises(ValueError, match="frozen"):
        step("a").name = "b"


def test_a_forward_reference_that_is_never_defined_is_a_plan_problem():
    class Later(BaseModel):
        part: "Unknown"  # noqa: F821

    assert problems(step("a", Later))[0].code == "invalid_type"
