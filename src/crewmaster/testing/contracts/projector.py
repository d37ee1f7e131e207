"""The suite for context projectors."""

import copy
from typing import Any

from crewmaster._values import plain
from crewmaster.agents.agent import AgentConfig
from crewmaster.agents.context.projector import context_types, domain_type
from crewmaster.agents.context.store import ContextStore
from crewmaster.operations.operation import Operation
from crewmaster.runner.api import execute_sync
from crewmaster.testing.scripted import ScriptedDriver

Projection = tuple[Any, Any]


def _store(projector: Any, data: Any) -> ContextStore:
    domain = domain_type(projector)
    return ContextStore() if domain is None else ContextStore().register(domain, data)


class ProjectorContract:
    """Give it a fixture `projection`: a projector and its data, or None if it needs none."""

    def test_it_gives_values_by_name(self, projection: Projection) -> None:
        context = _store(*projection).resolve(projection[0])
        assert context
        assert all(isinstance(name, str) for name in context)

    def test_the_same_data_gives_the_same_context(self, projection: Projection) -> None:
        first = plain(_store(*projection).resolve(projection[0]))
        assert plain(_store(*projection).resolve(projection[0])) == first

    def test_it_leaves_the_data_alone(self, projection: Projection) -> None:
        before = copy.deepcopy(plain(projection[1]))
        _store(*projection).resolve(projection[0])
        assert plain(projection[1]) == before

    def test_it_gives_no_name_that_it_did_not_declare(self, projection: Projection) -> None:
        context, declared = _store(*projection).resolve(projection[0]), context_types(projection[0])
        assert declared is None or context.keys() <= declared.keys()

    def test_its_context_reaches_a_prompt(self, projection: Projection) -> None:
        store, driver = _store(*projection), ScriptedDriver(["Done."])
        task = "{{ ctx | list | join(' ') }}"
        echo = Operation("echo", str, agent=AgentConfig("a"), task=task, consumes=[projection[0]])
        execute_sync(echo, store, driver)
        assert driver.requests[0].instructions == " ".join(store.resolve(projection[0]))
