"""The `replay` fixture. It imports CrewMaster only when a test asks for it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from crewmaster_middleware import Replay

_REPLAY = pytest.StashKey["Replay"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("crewmaster").addoption(
        "--record-replies",
        action="store_true",
        help="call the real models, and write anew the recordings of the replay fixture",
    )


@pytest.fixture
def replay(request: pytest.FixtureRequest) -> Iterator[Replay]:
    """Middleware that plays ``recordings/MODULE/TEST.yaml``, from beside the test's file."""
    from crewmaster_middleware import Replay

    name = _file_name(request.node.nodeid.partition("::")[2].replace("::", "."))
    file = request.path.parent / "recordings" / request.path.stem / name
    middleware = Replay(file, mode="record" if request.config.option.record_replies else "play")
    request.node.stash[_REPLAY] = middleware
    yield middleware
    middleware.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fail a test that passed only because something caught a `ReplayError`."""
    yield
    if (middleware := item.stash.get(_REPLAY, None)) and middleware.misses:
        pytest.fail(str(middleware.misses[0]), pytrace=False)


def _file_name(test: str) -> str:
    """Return a name that every file system takes, and that no other test shares."""
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "-", test).strip("-")[:100]
    mark = "" if safe == test else f"-{hashlib.sha256(test.encode()).hexdigest()[:8]}"
    return f"{safe}{mark}.yaml"
