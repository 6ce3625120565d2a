"""Middleware for Starlette, FastAPI, Django and any other ASGI application."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from contextlib import AsyncExitStack
from typing import Any, TypeAlias
from urllib.parse import quote

from ._client import AsyncClient
from ._errors import Denied, QuotaledgerError, denial
from ._steps import log
from .models import CheckRequest

__all__ = ["LimitMiddleware"]

Scope: TypeAlias = MutableMapping[str, Any]
Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]


class LimitMiddleware:
    """Checks each request and WebSocket before the application gets it, and settles when the application returns.

    `describe` returns the check for a scope, or None to leave it unchecked. Take the tenant from what authentication
    established, never from a header that the caller can set. A check with no endpoint or path gets the request's method
    and path. The application finds its `Call` in `scope["state"]["quotaledger"]`.
    """

    def __init__(
        self,
        app: Callable[[Scope, Receive, Send], Awaitable[None]],
        client: AsyncClient,
        describe: Callable[[Scope], CheckRequest | Awaitable[CheckRequest | None] | None],
    ) -> None:
        self._app, self._client, self._describe = app, client, describe

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        described = self._describe(scope) if scope["type"] in ("http", "websocket") else None
        check = await described if inspect.isawaitable(described) else described
        if check is None:
            return await self._app(scope, receive, send)
        check = {"reserve": False, **check}
        if not check.get("endpoint") and not check.get("path"):
            check["method"] = scope.get("method", "GET")
            check["path"] = quote(scope.get("raw_path") or scope["path"], safe="/%:@!$&'()*+,;=")

        async with AsyncExitStack() as stack:
            try:
                call = await stack.enter_async_context(self._client.reserve(**check))
            except QuotaledgerError as error:
                return await _refuse(scope, send, error)
            headers = _encode(call.decision["headers"] if call.decision else {})

            async def send_with_headers(message: Message) -> None:
                if message["type"] in ("http.response.start", "websocket.accept"):
                    message = {**message, "headers": [*message.get("headers", ()), *headers]}
                await send(message)

            scope.setdefault("state", {})["quotaledger"] = call
            return await self._app(scope, receive, send_with_headers)


async def _refuse(scope: Scope, send: Send, error: QuotaledgerError) -> None:
    headers: Mapping[str, str] = {}
    if isinstance(error, Denied):
        problem, headers = error.problem, error.decision["headers"]
    elif error.status in (400, 413):
        problem = {"type": "about:blank", "title": "Bad Request", "status": 400, "detail": error.detail}
    else:
        log.warning("a call is refused, because its check failed: %s", error)
        problem = denial("unavailable")
    if scope["type"] == "websocket":
        return await send({"type": "websocket.close"})
    body = json.dumps(problem).encode()
    headers = {**headers, "Content-Type": "application/problem+json", "Content-Length": str(len(body))}
    await send({"type": "http.response.start", "status": problem["status"], "headers": _encode(headers)})
    return await send({"type": "http.response.body", "body": body})


def _encode(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode(), value.encode()) for name, value in headers.items()]
