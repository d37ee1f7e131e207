import asyncio
import base64
import json
import os
import ssl
from contextlib import AsyncExitStack

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from crewmaster.errors import DriverError, LimitExceededError
from crewmaster_http import END, HttpClient, request_headers


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT"):
            monkeypatch.delenv(name)


async def echo(request):
    return web.json_response(
        {
            "line": f"{request.method} {request.raw_path}",
            "headers": {name.lower(): value for name, value in request.headers.items()},
            "body": await request.text(),
            "port": request.transport.get_extra_info("peername")[1],
        }
    )


@pytest.fixture
async def serve():
    async with AsyncExitStack() as stack:

        async def start(handler=echo, **options):
            server = RawTestServer(handler, host="127.0.0.1")
            await server.start_server(**options)
            stack.push_async_callback(server.close)
            return str(server.make_url(""))

        yield start


async def fetch(url, method="GET", body=None, params=None, **options):
    client = HttpClient(url, **options)
    try:
        async with await client.request(method, "/x", body, params) as response:
            return await response.json()
    finally:
        await client.aclose()


async def test_each_method_keeps_the_base_urls_path_and_query(serve):
    url = f"{await serve()}/v1/?version=1"
    assert (await fetch(url, params={"after": "a b"}))["line"] == "GET /v1/x?version=1&after=a+b"
    assert (await fetch(url, "DELETE"))["line"] == "DELETE /v1/x?version=1"
    posted = await fetch(url, "POST", {"é": [1]})
    assert json.loads(posted["body"]) == {"é": [1]}
    assert posted["headers"]["content-type"] == "application/json"


@pytest.mark.filterwarnings("error::ResourceWarning:aiohttp")
async def test_a_large_body_arrives_whole(serve):
    async def count(request):
        return web.json_response(len(await request.content.read()))

    assert await fetch(await serve(count), "POST", "x" * 2**21) == 2**21 + 2


async def test_a_login_in_the_url_becomes_the_authorization(serve):
    url = (await serve()).replace("//", "//me:p%40ss@")
    seen = await fetch(url, headers={"Authorization": "Bearer none"})
    assert seen["headers"]["authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


@pytest.mark.parametrize(("direct", "connections"), [(False, 1), (True, 3)])
async def test_a_connection_is_kept_alive_unless_direct(serve, direct, connections):
    client, ports = HttpClient(await serve(), direct=direct), set()
    for _ in range(3):
        async with await client.request("GET", "/") as response:
            ports.add((await response.json())["port"])
    await client.aclose()
    assert len(ports) == connections


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
async def test_the_environments_proxy_is_used_unless_the_host_is_exempt(
    serve, monkeypatch, variable
):
    url, proxy = await serve(), await serve()
    monkeypatch.setenv(variable, proxy.replace("http://", "me:secret@"))
    seen = await fetch(url)
    assert seen["line"] == f"GET {url}/x"
    assert seen["headers"]["proxy-authorization"].startswith("Basic ")
    assert (await fetch(url, direct=True))["line"] == "GET /x"
    for entry in ("127.0.0.1", "*", "127.0.0.0/8", "http://127.0.0.1", url):
        monkeypatch.setenv("NO_PROXY", f"other.example, {entry}")
        assert (await fetch(url))["line"] == "GET /x", entry
    for entry in ("10.0.0.0/8", "::1/128", "https://127.0.0.1", "http://127.0.0.1:1", "http://a:b"):
        monkeypatch.setenv("NO_PROXY", f"other.example, {entry},")
        assert (await fetch(url))["line"] == f"GET {url}/x", entry


@pytest.fixture
def tls(tmp_path):
    """A server's context, and the file of the authority that signed its certificate."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context, str(tmp_path / "ca.pem")


async def test_a_private_authority_is_trusted_only_through_ssl_cert_file(serve, monkeypatch, tls):
    url = await serve(ssl=tls[0])
    with pytest.raises(DriverError, match="CERTIFICATE_VERIFY_FAILED"):
        await fetch(url)
    monkeypatch.setenv("SSL_CERT_FILE", tls[1])
    assert (await fetch(url))["line"] == "GET /x"


async def test_https_goes_through_the_proxys_tunnel(serve, monkeypatch, tls):
    url, asked, ended = await serve(ssl=tls[0]), [], asyncio.Event()

    async def copy(source, target):
        while data := await source.read(2**16):
            target.write(data)
        target.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[0])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", url.split(":")[2])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        both = copy(reader, far_writer), copy(far_reader, writer)
        await asyncio.gather(*both, return_exceptions=True)
        ended.set()

    async with await asyncio.start_server(tunnel, "127.0.0.1") as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", tls[1])
        assert ((await fetch(url))["line"], asked) == ("GET /x", [b"CONNECT"])
        await ended.wait()


async def test_an_endless_error_is_cut_and_keeps_its_status(serve):
    async def endless(request):
        response = web.StreamResponse(status=401)
        await response.prepare(request)
        while True:
            await response.write(b"x" * 2**18)

    with pytest.raises(DriverError, match=r"answered 401: x+\. Check the key") as caught:
        await fetch(await serve(endless), advice={401: "Check the key."})
    assert len(str(caught.value)) < 3000


async def test_a_body_that_is_not_json_is_not_sent_or_retried(serve):
    with pytest.raises(DriverError, match="cannot be sent") as caught:
        await fetch(await serve(), "POST", {"hint": object()})
    assert not caught.value.retryable


async def test_a_responses_limit_can_be_changed(serve):
    client = HttpClient(await serve())
    async with await client.request("GET", "/") as response:
        response.limit = 10
        with pytest.raises(LimitExceededError):
            await response.json()
    await client.aclose()


async def test_events_skip_comments_join_lines_and_end_at_done(serve):
    async def stream(_):
        text = ': hello\n\nevent: a\r\ndata: [1,\r\ndata:2]\r\n\r\ndata: [DONE]\n\ndata: "late"\n\n'
        return web.Response(text=text, content_type="text/event-stream")

    client = HttpClient(await serve(stream))
    async with await client.request("GET", "/") as response:
        first, last = [event async for events in response.events() for event in events]
    await client.aclose()
    assert (first, last is END) == ([1, 2], True)


def test_later_headers_win_whatever_their_case(monkeypatch):
    monkeypatch.setenv("EXTRA", "A: environment\nB: c:d\nnonsense")
    headers = request_headers({"a": "default", "C": "x", "D": None}, "EXTRA", {"c": 5})
    assert headers == {"a": "environment", "b": "c:d", "c": "5"}
