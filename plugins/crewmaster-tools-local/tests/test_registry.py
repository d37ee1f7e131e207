import subprocess
import sys

import pytest

from crewmaster.errors import ConfigurationError
from crewmaster.plugins import load_tool_registry
from crewmaster.testing import ToolRegistryContract
from crewmaster.tools.models import Capability, ToolSchema
from crewmaster.tools.registry import ToolProvider, ToolRegistry

SEARCH = ToolSchema("web_search", "Search the web for information")
DESIGN = Capability("submit_design", "Hand in the final proposal", ToolSchema("submit", "Submit"))
INVOICE = ToolSchema("getInvoice", "Get one of the customer's bills")


def forecast(city: str) -> str:
    """Tell the weather in a city."""
    return city


def filled(*tools, **options):
    registry = ToolRegistry(**options)
    for each in tools:
        registry.register("work", each)
    return registry


def found(registry, text, **options):
    return [each.name for each in registry.retrieve_by_description(text, **options)]


def test_the_plugin_is_a_tool_provider():
    assert isinstance(load_tool_registry("local"), ToolProvider)


def test_a_scope_gives_its_tools_in_order_with_capabilities_unwrapped():
    registry = filled(SEARCH, DESIGN)
    assert registry.retrieve("work") == [SEARCH, DESIGN.tool_schema]
    assert registry.retrieve("other") == []
    assert registry.scopes() == ["work"]
    assert registry.retrieve_by_description("submit design proposal") == [DESIGN]


def test_a_function_becomes_one_tool_however_often_it_is_added():
    registry = filled(forecast, forecast)
    registry.register("home", forecast)
    (made,) = registry.retrieve("work")
    assert (made.handler, made.input_schema["required"]) == (forecast, ["city"])
    assert found(registry, "weather") == ["forecast"]


async def test_a_deferred_tool_is_listed_and_found_but_not_retrieved():
    registry = filled(SEARCH)
    registry.register("work", forecast, deferred=True)
    assert registry.retrieve("work") == [SEARCH]
    assert [each.deferred for each in await registry.list_tools("work")] == [False, True]
    assert [each.name for each in await registry.search_tools("weather", ["work"], 5)] == [
        "forecast"
    ]


async def test_search_keeps_to_the_given_scopes():
    registry = filled(SEARCH)
    registry.register("admin", ToolSchema("drop_db", "Delete the database"))
    assert found(registry, "delete the database", scopes="admin") == ["drop_db"]
    assert await registry.search_tools("delete the database", ["work"], 5) == []
    assert await registry.search_tools("delete the database", [], 5) == []


@pytest.mark.parametrize("others", [(), (SEARCH,), (SEARCH, DESIGN)])
def test_few_tools_are_found_by_stems_and_by_the_words_of_their_names(others):
    registry = filled(INVOICE, *others)
    assert found(registry, "invoices") == found(registry, "billing") == ["getInvoice"]


@pytest.mark.parametrize("text", ["I need a tool to get the weather", "", "the of", "?!", "天気"])
def test_unrelated_text_finds_nothing(text):
    assert found(filled(SEARCH, DESIGN, INVOICE), text) == []


def test_the_best_match_is_first_and_later_tools_are_indexed():
    registry = filled(SEARCH)
    assert found(registry, "search images on the web") == ["web_search"]
    registry.register("work", ToolSchema("image_search", "Search the web for images"))
    assert found(registry, "search images on the web") == ["image_search", "web_search"]
    assert found(registry, "search images on the web", k=1) == ["image_search"]


@pytest.mark.parametrize(
    "text",
    ['"web', "web NOT search", "NEAR(web", "terms:web*", "-web ^\x00", "web'; --", "web " * 50_000],
    ids=range(7),
)
def test_a_request_is_words_and_never_a_query(text):
    assert found(filled(SEARCH, INVOICE), text) == ["web_search"]


def test_a_keyword_search_needs_no_numpy_and_logs_nothing():
    script = (
        "import logging, sys; sys.modules['numpy'] = None; logging.basicConfig(level='DEBUG'); "
        "from crewmaster.tools.models import ToolSchema; import crewmaster_tools_local as m; "
        "r = m.ToolRegistry(); r.register('a', ToolSchema('forecast')); "
        "print(len(r.retrieve_by_description('forecasts')))"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.stdout.strip(), ended.stderr) == ("1", "")


@pytest.mark.parametrize(
    ("language", "description", "related", "unrelated"),
    [
        ("dutch", "Zoek de boeken", "een boek", "de kat"),
        ("french", "Envoie la facture", "les factures", "la pluie"),
        ("german", "Sendet die Rechnung", "Rechnungen", "die Katze"),
        ("italian", "Invia la fattura", "le fatture", "la pioggia"),
        ("norwegian", "Send en regning", "regninger", "en katt"),
        ("portuguese", "Envia uma fatura", "as faturas", "uma casa"),
        ("russian", "Погода для города", "погоду", "для кошки"),
        ("swedish", "Skicka en faktura", "fakturor", "en katt"),
    ],
)
def test_each_language_has_its_stems_and_stop_words(language, description, related, unrelated):
    registry = filled(ToolSchema("t1", description), language=language)
    assert (found(registry, related), found(registry, unrelated)) == (["t1"], [])


def test_other_languages():
    spanish = filled(ToolSchema("t1", "Envía la factura del cliente"), language="spanish")
    assert (found(spanish, "las facturas"), found(spanish, "la hora del té")) == (["t1"], [])
    assert found(filled(SEARCH, ToolSchema("t2", "查询城市天气")), "今天天气怎么样") == ["t2"]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: filled(SEARCH, ToolSchema("web_search", "Other")), "different tool named"),
        (lambda: ToolRegistry().register(SEARCH, "work"), r"register\(scope, tool\)"),
        (lambda: filled([SEARCH]), "not a list"),
        (lambda: ToolRegistry(search="vectors"), "'bm25' or 'embeddings'"),
        (lambda: ToolRegistry(language="es"), "spanish"),
        (lambda: found(filled(SEARCH), "web", k=-1), "cannot be -1"),
    ],
)
def test_mistakes_name_their_cause(mistake, cause):
    with pytest.raises(ConfigurationError, match=cause):
        mistake()


def test_embeddings_without_the_extra_say_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastembed", None)
    with pytest.raises(ConfigurationError, match=r"pip install .*\[embeddings\]"):
        ToolRegistry(search="embeddings")


def test_no_search_library_is_imported_before_a_search():
    script = (
        "import sys, crewmaster_tools_local as m; m.ToolRegistry().register('a', lambda: 1); "
        "print({'Stemmer', 'numpy', 'fastembed'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.servers
def test_embeddings_match_meaning_and_leave_unrelated_text_unmatched():
    registry = filled(SEARCH, INVOICE, forecast, search="embeddings")
    assert found(registry, "will it rain tomorrow")[0] == "forecast"
    assert found(registry, "knit a woollen scarf") == []


class TestToolRegistry(ToolRegistryContract):
    @pytest.fixture
    def tool_registry(self):
        registry = filled(SEARCH, DESIGN, forecast)
        registry.register("billing", INVOICE, deferred=True)
        return registry
