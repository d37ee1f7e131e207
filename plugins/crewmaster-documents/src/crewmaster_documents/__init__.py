"""Reads documents, and splits them by tokens."""

from crewmaster_documents.documents import Document
from crewmaster_documents.formats import DocumentError
from crewmaster_documents.splitting import Chunk, split

__all__ = ["Chunk", "Document", "DocumentError", "split"]
