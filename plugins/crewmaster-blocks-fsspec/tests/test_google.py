"""gcsfs against a stand-in for the few calls of the JSON API that reading needs."""

import json
import os
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from crewmaster.errors import BlockNotFoundError, BlockStoreError
from crewmaster.plugins import load_block_store
from crewmaster.testing import BlockStoreContract


@pytest.fixture
def objects():
    return {}


@pytest.fixture
def open_store(serve, objects):
    def describe(name):
        return {"bucket": "team", "name": name, "size": str(len(objects[name]))}

    def answer(url):
        bucket, *rest = url.path.partition("/b/")[2].rstrip("/").split("/", 2)
        name = unquote(rest[1]) if len(rest) == 2 else None
        if bucket != "team" or (name and name not in objects):
            return (403 if bucket == "private" else 404), {"error": {"message": "No"}}
        if name:
            return 200, objects[name] if "alt=media" in url.query else describe(name)
        prefix = parse_qs(url.query).get("prefix", [""])[0]
        items = [describe(each) for each in objects if each.startswith(prefix)]
        return 200, {"items": items} if rest else {"name": bucket}

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(urlsplit(self.path))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    options = {"endpoint_url": f"http://{serve(Api)}", "token": "anon", "project": "test"}
    return lambda url: load_block_store(url, **options)


def test_blocks_are_read_and_edits_seen(open_store, objects):
    store = open_store("gs://team/prompts")
    with pytest.raises(BlockNotFoundError):
        store.resolve("blocks://tasks/a")
    for text in ("one", "the second"):
        objects["prompts/tasks/a.j2"] = text.encode()
        assert store.list() == ["blocks://tasks/a.j2"]
        assert store.resolve("blocks://tasks/a").content == text


@pytest.mark.parametrize(("bucket", "reason"), [("absent", "no such"), ("private", "Forbidden")])
def test_a_missing_or_forbidden_bucket_is_not_a_missing_block(open_store, bucket, reason):
    with pytest.raises(BlockStoreError, match=reason):
        open_store(f"gs://{bucket}/prompts").resolve("blocks://a.j2")


def test_usage_reporting_is_switched_off(open_store, monkeypatch):
    monkeypatch.delenv("GCSFS_NO_TELEMETRY")
    monkeypatch.setenv("DO_NOT_TRACK", "1")  # so that even a failure sends nothing
    assert open_store("gs://team").list() == []
    assert os.environ["GCSFS_NO_TELEMETRY"] == "1"


class TestGoogleStore(BlockStoreContract):
    @pytest.fixture
    def block_store(self, open_store, objects):
        objects.update({f"prompts/{name}": content for name, content in self.FILES.items()})
        return open_store("gs://team/prompts")
