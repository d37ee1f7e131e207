import json
import shutil
import sys
from pathlib import Path

import pytest

from crewmaster import hookimpl
from crewmaster.plugins import register, unregister
from crewmaster.testing import ScriptedDriver
from crewmaster_cli import main

EXAMPLE = Path(__file__).parents[2] / "docs/examples/questions"
LEAVE = "Up to five unused days carry over to the next year."
RECEIPTS = "Receipts are due by the fifth of the next month."


def reply(request):
    """Invents a quotation about leave, until the check sends it back."""
    if "Question: When are receipts" in request.instructions:
        return {"quotations": [RECEIPTS], "text": "By the fifth."}
    is_corrected = any("is in no passage" in str(each.content) for each in request.messages)
    return {"quotations": [LEAVE if is_corrected else "Leave is unlimited."], "text": "25."}


class Plugin:
    def __init__(self):
        self.model = ScriptedDriver(reply)

    @hookimpl
    def crewmaster_drivers(self):
        return {"librarian": lambda model=None: self.model}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "example"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    register(plugin := Plugin())
    yield plugin.model
    unregister(plugin)
    sys.modules.pop("questions", None)


def test_answers_have_only_quotations_that_the_documents_hold(model, capsys):
    for number in range(5):
        Path(f"handbook/aside-{number}.txt").write_text("The canteen serves soup.")
    Path("handbook/cut.pdf").write_text("%PDF-1.7")
    code = main(["run", "-i", "path_list=handbook", "--runtime", "librarian", "--no-journal"])
    out, err = capsys.readouterr()
    assert code == 0, err
    report = json.loads(out)
    (unread,) = report["unread"]
    assert "cut.pdf: It is damaged" in unread
    assert [finding["sources"] for finding in report["findings"]] == [
        {LEAVE: "handbook/leave.md"},
        {RECEIPTS: "handbook/expenses.html"},
    ]
    assert len(model.requests) == 3
