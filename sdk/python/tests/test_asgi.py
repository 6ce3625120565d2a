import asyncio
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import httpx
import uvicorn
from rig import EDGE_TOKEN, URL, connect, eventually, expect_tokens
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Scope

from quotaledger import AsyncClient, Client
from quotaledger.asgi import LimitMiddleware
from quotaledger.models import CheckRequest


async def describe(scope: Scope) -> CheckRequest | None:
    query = Request(scope).query_params
    if "tenant" not in query:
        return None
    usage = int(query.get("tokens", 400))
    return {"tenant": query["tenant"], "app": query.get("app", ""), "reserve": True, "usage": {"tokens": usage}}


async def stream(request: Request) -> Response:
    async def chunks() -> AsyncIterator[str]:
        for _ in range(3):
            request.state.quotaledger.add_usage(tokens=10)
            yield "word "
            if "stall" in request.query_params:
                await asyncio.Event().wait()

    return StreamingResponse(chunks())


async def fail(request: Request) -> Response:
    request.state.quotaledger.add_usage(tokens=1)
    raise RuntimeError


@contextmanager
def serving(url: str = URL, **options: Any) -> Iterator[httpx.Client]:
    ledger = connect(AsyncClient, url, **options)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with ledger:
            yield

    app = Starlette(
        routes=[Route("/", stream), Route("/fail", fail)],
        middleware=[Middleware(LimitMiddleware, client=ledger, describe=describe)],
        lifespan=lifespan,
    )
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=5))
    with socket.create_server(("127.0.0.1", 0)) as port:
        thread = threading.Thread(target=server.run, args=[[port]])
        thread.start()
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port.getsockname()[1]}", timeout=60) as http:
                yield http
        finally:
            server.should_exit = True
            thread.join()


def test_a_response_is_settled_when_it_ends_fails_or_is_abandoned(client: Client, tenant: str) -> None:
    with serving() as http:
        response = http.get("/", params={"tenant": tenant})
        assert response.text == "word word word "
        assert '"tokens";r=600' in response.headers["RateLimit"]
        expect_tokens(client, tenant, 30)

        with http.stream("GET", "/", params={"tenant": tenant, "stall": 1}) as response:
            next(response.iter_bytes())
        expect_tokens(client, tenant, 40)

        assert http.get("/unchecked").status_code == 404
        assert http.get("/fail", params={"tenant": tenant}).status_code == 500
        expect_tokens(client, tenant, 41)


def test_a_denial_is_worded_as_the_server_words_it(client: Client, tenant: str) -> None:
    client.set_block(id="b", reason="test", tenant=tenant, match={"app": "leaked"})
    eventually(lambda: client.check(tenant=tenant, app="leaked")["reason"] == "blocked")
    with serving() as http:
        for name, app in [(tenant, "leaked"), ("stranger", "")]:
            ours = http.get("/", params={"tenant": name, "app": app})
            headers = {"Quotaledger-Token": EDGE_TOKEN, "Quotaledger-Tenant": name, "Quotaledger-App": app}
            theirs = httpx.get(URL + "/v1/auth", headers=httpx.Headers(headers, encoding="utf-8"), timeout=30)
            assert (ours.status_code, ours.headers["Content-Type"]) == (403, theirs.headers["Content-Type"])
            assert ours.json() == theirs.json() | {"decision_id": ours.json()["decision_id"]}

        client.check(tenant=tenant, usage={"tokens": 700})
        over = http.get("/", params={"tenant": tenant})
        assert (over.status_code, over.json()["violated-policies"]) == (429, ["tokens"])
        assert int(over.headers["Retry-After"]) > 0
        assert http.get("/", params={"tenant": "x" * 300}).status_code == 400


def test_with_no_enforcer_a_call_is_refused_unless_it_fails_open(nobody: str) -> None:
    with serving(nobody) as http:
        refused = http.get("/?tenant=any")
        assert (refused.status_code, refused.json()["reason"]) == (503, "unavailable")
    with serving(nobody, fail_open=True) as http:
        assert http.get("/?tenant=any").text == "word word word "
    with serving(token="wrong", fail_open=True) as http:
        assert http.get("/?tenant=any").status_code == 503
