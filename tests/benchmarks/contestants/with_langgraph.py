import operator
from functools import cache
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from work import IN_PROCESS, URL, Step, answer


class InProcess(BaseChatModel):
    _llm_type = IN_PROCESS

    def _generate(self, messages, *args, **options):
        reply = AIMessage(answer(messages[-1].content))
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, *args, **options):
        return self._generate(messages)


class State(TypedDict, total=False):
    left: Step
    right: Step
    items: list[Step]
    results: Annotated[list[Step], operator.add]


@cache
def asker(model):
    if model != IN_PROCESS:
        typed = ChatOpenAI(model=model, base_url=URL, api_key="-").with_structured_output(Step)
        return lambda value: typed.ainvoke(value.model_dump_json())
    stand_in = InProcess()

    async def ask(value):
        return Step.model_validate_json((await stand_in.ainvoke(value.model_dump_json())).content)

    return ask


def node(key, model):
    async def step(state):
        return {key: await asker(model)(state[key])}

    return step


def line(key, models):
    graph = StateGraph(TypedDict("Line", {key: Step}))
    graph.add_sequence([(f"{key}{n}", node(key, model)) for n, model in enumerate(models)])
    return graph.add_edge(START, f"{key}0").compile().with_config(recursion_limit=1000)


def chain(models):
    graph = line("left", models)

    async def run(value):
        return (await graph.ainvoke({"left": value}))["left"]

    return run


def branches(left, right):
    builder = StateGraph(State)  # a subgraph each: in one graph the branches move in lockstep
    for key, models in (("left", left), ("right", right)):
        builder.add_node(f"{key}_side", line(key, models)).add_edge(START, f"{key}_side")
    graph = builder.compile()

    async def run(value):
        state = await graph.ainvoke({"left": value, "right": value})
        return state["left"], state["right"]

    return run


def fan_out(model, count):
    async def each(value):
        return {"results": [await asker(model)(value)]}

    builder = StateGraph(State).add_node(each)
    builder.add_conditional_edges(START, lambda state: [Send("each", i) for i in state["items"]])
    graph = builder.compile()

    async def run(values):
        return (await graph.ainvoke({"items": values}))["results"]

    return run


def stream(model):
    chat = ChatOpenAI(model=model, base_url=URL, api_key="-")

    async def talk(state):
        await chat.ainvoke("Talk.")

    graph = StateGraph(State).add_node(talk).add_edge(START, "talk").compile()

    async def run():
        async for chunk, _ in graph.astream({"items": []}, stream_mode="messages"):
            yield chunk.content

    return run
