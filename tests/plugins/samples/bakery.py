"""The application whose runs the sample databases hold. A change here makes them another's."""

from pydantic import BaseModel

from crewmaster import Agent, AgentConfig, ExecutionConfig, Operation, tool
from crewmaster.tools.registry import ToolRegistry


class Order(BaseModel):
    loaves: int


class Recipe(BaseModel):
    name: str
    grams: int


class Bakery:
    def __init__(self, model, url):
        self.used = []

        @tool
        def weigh(grams: int) -> str:
            """Take flour from the store."""
            self.used.append("weigh")
            return f"Weighed {grams} g."

        @tool(needs_approval=True)
        def light_oven() -> str:
            """Light the oven."""
            self.used.append("light_oven")
            return "It is lit."

        tools = ToolRegistry()
        tools.register("kitchen", weigh)
        tools.register("kitchen", light_oven)
        blocks = f"{url}?label=production"
        self.config = ExecutionConfig(runtime=model, journal=url, blocks=blocks, tools=tools)
        self.agent = Agent(model, "You bake.", tools=[weigh, light_oven], name="counter")


baker = AgentConfig("baker")
recipe = Operation(
    "recipe", Recipe, agent=baker, consumes=[Order], task_blocks="blocks://recipe.j2"
)
label = Operation(
    "label", str, agent=baker, consumes=[Recipe], task="Label {{ deps.recipe.name }}."
)
bake = Operation("bake", str, agent=baker, consumes=[Recipe], task="Bake it.", tool_scope="kitchen")
describe = Operation("describe", str, sub_operations=[recipe, label])
produce = Operation("produce", str, sub_operations=[recipe, bake])
