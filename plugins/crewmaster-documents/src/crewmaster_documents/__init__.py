"""Reads documents, splits them by tokens, and reduces any number of results to one."""

from crewmaster_documents.documents import Document
from crewmaster_documents.formats import DocumentError
from crewmaster_documents.reducing import tree_reduce
from crewmaster_documents.splitting import Chunk, split

__all__ = ["Chunk", "Document", "DocumentError", "split", "tree_reduce"]
