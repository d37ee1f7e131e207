import runpy
import shutil
from pathlib import Path

from crewmaster import ExecutionConfig, execute
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.testing import ScriptedDriver

EXAMPLE = Path(__file__).parents[2] / "docs/examples/document_review"


def bookkeeper(request):
    """Reads an invoice correctly, but only at the second try."""
    if "question" in request.json_schema["properties"]:
        return {"question": "Pay it?"}
    text = request.messages[1].content
    company = text.splitlines()[0] if request.conversation_history else "Made Up Ltd"
    return {"company": company, "total": int(text.split("Total due: ")[1].split()[0])}


async def test_it_checks_branches_reports_and_reads_only_new_documents(tmp_path):
    example = runpy.run_path(str(EXAMPLE / "review.py"))
    folder = shutil.copytree(EXAMPLE / "invoices", tmp_path / "invoices")
    audit = example["Audit"](folder=folder, limit=1000, suppliers=["Harbour Bakery"])
    driver = ScriptedDriver(bookkeeper)
    config = ExecutionConfig.from_file(
        EXAMPLE / "crewmaster.yaml", runtime=driver, journal=MemoryJournal(), reuse=True
    )
    report = await execute(example["review"], inputs=[audit], config=config)
    assert report[0] == "bakery.txt: Harbour Bakery, 180. Pay."
    assert (
        report[2] == "flowers.txt: Meadow Flowers, 45. HOLD. The supplier is not approved. Pay it?"
    )
    assert len(driver.requests) == 3 * 2 + 2

    (folder / "a.txt").write_text("Harbour Bakery\nTotal due: 5 EUR")
    assert (await execute(example["review"], inputs=[audit], config=config))[1:] == report
    assert len(driver.requests) == 8 + 2
