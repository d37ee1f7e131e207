import pytest
from stage import Blocks, Brief, flow, step

from crewmaster import ConfigurationError, ContextStore, ExecutionConfig, execute, resolve_plan
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.testing import ScriptedDriver


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **env):
        (tmp_path / "crewmaster.yaml").write_bytes(text.encode(encoding))
        return ExecutionConfig.from_file(tmp_path / "crewmaster.yaml", env=env)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_a_clean_one(read, encoding):
    config = read("cfg:\r\n  language: no\r\n  name: Año\r\nagents:\r\n", encoding)
    assert config.cfg == {"language": "no", "name": "Año"}


def test_paths_are_relative_to_the_file(read, tmp_path):
    config = read("blocks: [prompts, 's3://b/p']\njournal: sqlite:///.crewmaster/runs.db")
    assert config.blocks == [str(tmp_path / "prompts"), "s3://b/p"]
    assert config.journal == f"sqlite:///{tmp_path.as_posix()}/.crewmaster/runs.db"


def test_the_environment_fills_in_values(read):
    config = read("runtime: {use: 'x:${MODEL:-small}', base_url: '${URL}'}", URL="http://h")
    assert config.runtime == {"use": "x:small", "base_url": "http://h"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cfg: {}\nruntme: local", r"yaml:2: 'runtme' .* Did you mean 'runtime'"),
        ("agents:\n  a:\n    runtime_hint: {}", r"yaml:3: .* Did you mean 'runtime_hints'"),
        ("max_retries: many", r"yaml:1: 'max_retries'"),
        ("cfg: {}\nruntime: ${NOWHERE}", r"yaml:2: .*NOWHERE is not set"),
        ("cfg: {k: '${ACME_API_KEY}'}", r"yaml:1: .*looks like a secret"),
        ("runtime: a\nruntime: b", r"yaml:2: .*runtime"),
        ("cfg:\n\ta: 1", r"yaml:2: .*[Tt]ab"),
        ("- a", r"yaml:1: .*settings"),
    ],
)
def test_a_mistake_has_its_line(read, text, message):
    with pytest.raises(ConfigurationError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("operations:\n  drafr: {task: x}", r"yaml:2: .*'drafr'. Did you mean 'draft'"),
        ("agents:\n  writre: {description: x}", r"yaml:2: .*'writre'. Did you mean 'writer'"),
        ("operations:\n  draft:\n    agent: wrtr", r"yaml:3: .*Did you mean 'writer'"),
        ("cfg: {}\nruntime: opnai:m", r"yaml:2: .*Did you mean 'openai'"),
    ],
)
def test_an_unknown_name_has_its_line_and_the_nearest_match(read, text, message):
    with pytest.raises(ConfigurationError, match=message):
        resolve_plan(flow(step("draft")), config=read(text))


async def test_the_file_overrides_definitions_and_code_overrides_the_files_defaults(read):
    config = read(
        "runtime: nowhere:model\nblocks: nowhere\n"
        "agents:\n  critic: {identity_blocks: 'blocks://critic'}\n"
        "operations:\n  draft: {agent: critic, task: Again., runtime_hints: {seed: 1}}"
    )
    driver, blocks = ScriptedDriver(["ok"]), Blocks({"critic.j2": "You judge."})
    await execute(flow(step("draft", str)), None, driver, blocks, config=config)
    (request,) = driver.requests
    assert (request.instructions, request.runtime_hints) == ("You judge.\n\nAgain.", {"seed": 1})


async def test_a_key_is_in_no_repr_and_no_record(read):
    config = read("runtime: {use: x, api_key: '${KEY}'}", KEY="sk-0123456789")
    config = config.replace(journal=MemoryJournal(), run_id="r")
    with pytest.raises(Exception, match=r"refused \*\*\*"):
        await execute(
            step("a"), None, ScriptedDriver([OSError("refused sk-0123456789")]), config=config
        )
    assert "0123456789" not in repr([config, await config.journal.records("r")])


def test_a_setting_that_code_changed_is_not_blamed_on_the_file(read):
    with pytest.raises(ConfigurationError, match=r"^No driver named 'opnai'"):
        resolve_plan(step("a"), config=read("runtime: local").replace(runtime="opnai:m"))


async def test_a_key_in_hints_or_in_the_store_is_not_stored(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", key := "sk-9876543210")
    config = ExecutionConfig(journal=MemoryJournal(), run_id="r", runtime_hints={"auth": [key]})
    driver = ScriptedDriver(["ok"])
    await execute(
        step("a", str), ContextStore().register(Brief, Brief(topic=key)), driver, config=config
    )
    assert driver.requests[0].runtime_hints == {"auth": [key]}
    assert key not in repr(await config.journal.records("r"))
