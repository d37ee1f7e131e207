"""Answers questions about a folder of documents, with quotations that a check verifies."""

from pathlib import Path

import bm25s
from pydantic import BaseModel, Field

from crewmaster import AgentConfig, Item, Operation
from crewmaster_documents import Chunk, Document, split

PASSAGES = 3


class Question(BaseModel):
    text: str


class Search(BaseModel):
    """A question, and the passages that match it best."""

    question: str
    passages: list[Chunk]


class Answer(BaseModel):
    quotations: list[str] = Field(max_length=3)
    text: str = Field(max_length=300)


class Finding(BaseModel):
    question: str
    answer: str
    sources: dict[str, str]
    """Each quotation, and where it stands."""


class Report(BaseModel):
    findings: list[Finding]
    unread: list[str]
    """Why each file that gave no text was left out."""


def read(path: Path) -> Document:
    return Document.from_path(path)


def search(documents: list[Document], questions: list[Question]) -> list[Search]:
    chunks = [chunk for document in documents for chunk in split(document, 80)]
    if not chunks:
        raise ValueError("No file in the folder could be read.")
    index = bm25s.BM25()
    index.index(words([chunk.text for chunk in chunks]), show_progress=False)
    asked = [question.text for question in questions]
    found, _ = index.retrieve(words(asked), k=min(PASSAGES, len(chunks)), show_progress=False)
    return [
        Search(question=question, passages=[chunks[number] for number in numbers])
        for question, numbers in zip(asked, found, strict=True)
    ]


def words(texts: list[str]) -> list[list[str]]:
    return bm25s.tokenize(texts, stopwords="en", return_ids=False, show_progress=False)


def source_of(quotation: str, search: Search) -> str | None:
    """Find the passage that holds a quotation, wherever its lines break."""
    wanted = " ".join(quotation.split())
    holders = (chunk for chunk in search.passages if wanted in " ".join(chunk.text.split()))
    return next((chunk.source for chunk in holders), None) if wanted else None


def is_quoted(answer: Answer, search: Search) -> list[str]:
    """Send back each quotation that no passage holds."""
    invented = [each for each in answer.quotations if source_of(each, search) is None]
    return [f"'{each}' is in no passage. Copy the words exactly." for each in invented]


def cite(answer: Answer, search: Search) -> Finding:
    """Add the sources. An answer that quotes nothing is not passed on."""
    return Finding(
        question=search.question,
        answer=answer.text if answer.quotations else "The documents do not say.",
        sources={each: str(source_of(each, search)) for each in answer.quotations},
    )


def report(findings: list[Finding], files: list[Item[Path, Document]]) -> Report:
    return Report(findings=findings, unread=[file.error.message for file in files if file.error])


answer = Operation(
    "answer",
    Answer,
    agent=AgentConfig("librarian"),
    consumes=[Search],
    task_blocks=["blocks://answer"],
    checks=[is_quoted],
)
ask = Operation(
    "ask",
    Report,
    sub_operations=[
        Operation("read", function=read, for_each=Path, on_error="collect"),
        Operation("search", function=search),
        Operation(
            "find",
            Finding,
            for_each=Search,
            sub_operations=[answer, Operation("cite", function=cite)],
        ),
        Operation("report", function=report),
    ],
)
