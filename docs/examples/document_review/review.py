"""Reviews a folder of invoices: extract from each, check by rule, branch, and write one report."""

from pathlib import Path

from pydantic import BaseModel, Field

from crewmaster import AgentConfig, Operation


class Audit(BaseModel):
    folder: Path
    limit: int
    suppliers: list[str]


class Document(BaseModel):
    name: str
    text: str


class Invoice(BaseModel):
    company: str = Field(max_length=60)
    total: int


class Findings(BaseModel):
    objections: list[str]


class Query(BaseModel):
    question: str = Field(max_length=300)


class Line(BaseModel):
    """One row of the report. It is filled from the operations that produce these types."""

    invoice: Invoice
    findings: Findings
    query: Query | None


def read_folder(audit: Audit) -> list[Document]:
    files = sorted(audit.folder.glob("*.txt"))
    if not files:
        raise FileNotFoundError(f"There is no .txt file in {audit.folder.absolute()}.")
    return [Document(name=file.name, text=file.read_text(encoding="utf-8-sig")) for file in files]


def is_quoted(invoice: Invoice, document: Document) -> list[str]:
    """A value that the document does not hold goes back to the model."""
    values = (invoice.company, str(invoice.total))
    return [f"'{value}' is not in the invoice." for value in values if value not in document.text]


def apply_rules(invoice: Invoice, audit: Audit) -> Findings:
    objections = []
    if invoice.total > audit.limit:
        objections.append(f"The total is over the limit of {audit.limit}.")
    if invoice.company not in audit.suppliers:
        objections.append("The supplier is not approved.")
    return Findings(objections=objections)


def has_objections(findings: Findings) -> bool:
    return bool(findings.objections)


def write_report(documents: list[Document], lines: list[Line]) -> list[str]:
    return [
        f"{document.name}: {line.invoice.company}, {line.invoice.total}. "
        + (
            f"HOLD. {' '.join(line.findings.objections)} {line.query.question}"
            if line.query
            else "Pay."
        )
        for document, line in zip(documents, lines, strict=True)
    ]


bookkeeper = AgentConfig("bookkeeper", identity_blocks=["blocks://bookkeeper.j2"])

each_document = Operation(
    "each_document",
    produces=Line,
    for_each=Document,
    sub_operations=[
        Operation(
            "extract",
            produces=Invoice,
            agent=bookkeeper,
            task_blocks=["blocks://extract.j2"],
            consumes=[Document],
            checks=[is_quoted],
        ),
        Operation("rules", function=apply_rules),
        Operation(
            "query",
            produces=Query,
            agent=bookkeeper,
            task_blocks=["blocks://query.j2"],
            consumes=[Findings],
            when=has_objections,
        ),
    ],
)

review = Operation(
    "review",
    produces=list[str],
    sub_operations=[
        Operation("read", function=read_folder),
        each_document,
        Operation("report", function=write_report),
    ],
)
