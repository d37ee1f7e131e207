import sys

import pytest

from crewmaster import ConfigurationError, ExecutionConfig, Operation, execute
from crewmaster.plugins import as_plugin, find, redact

PIPELINE = """
from crewmaster import Operation

work = Operation("work", int, function=lambda: 1, queue="gpu")
text = "no operation"
"""
WHOLE = "pipeline: temporal_project:work\njournal: memory\nengine: temporal\n"


def engine(**options):
    return as_plugin("engines", {"use": "temporal", **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"taskqueue": "a"}, "Did you mean 'task_queue'"),
        ({"address": "https://localhost:7233"}, "HOST:PORT"),
        ({"heartbeat": 20}, "twice the heartbeat"),
        ({"on_leave": "stay"}, "'cancel' or 'detach'"),
        ({"patience": 0}, "patience"),
        ({"tls": {"cert": "client.pem"}}, "both 'cert' and 'key'"),
    ],
)
def test_a_wrong_setting_is_named(options, message):
    with pytest.raises(ConfigurationError, match=message):
        engine(**options)


def test_the_api_key_is_never_shown():
    key = "a-key-for-temporal"
    assert key not in repr(engine(api_key=key)) + redact(f"Bad key {key}")


async def test_a_missing_tls_file_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=r"absent\.pem cannot be read"):
        await engine(tls={"ca": str(tmp_path / "absent.pem")}).cancel("run")


async def test_a_caller_refuses_a_memory_journal():
    config = ExecutionConfig(engine="temporal", journal="memory")
    with pytest.raises(ConfigurationError, match="memory journal cannot be shared"):
        await execute(Operation("work", int, function=lambda: 1), config=config)


@pytest.mark.parametrize(
    ("settings", "args", "message"),
    [
        (None, ["-c", "."], "no crewmaster.yaml in"),
        ("engine: temporal", [], "needs 'pipeline: module:attribute'"),
        (WHOLE.replace(":work", ":text"), [], "is a str"),
        (WHOLE.replace("engine: temporal", ""), [], "needs the engine's settings"),
        (WHOLE.replace("journal: memory", ""), [], "needs the journal"),
        (WHOLE, ["--queue", "gpus"], "Did you mean 'gpu'"),
        (WHOLE, [], "memory journal cannot be shared"),
    ],
)
def test_a_worker_says_what_it_lacks(tmp_path, monkeypatch, capsys, settings, args, message):
    (tmp_path / "temporal_project.py").write_text(PIPELINE)
    if settings:
        (tmp_path / "crewmaster.yaml").write_text(settings)
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    monkeypatch.setattr(sys, "path", sys.path[:])
    assert find("commands", "worker").load()(args) == 2
    assert message in capsys.readouterr().err
