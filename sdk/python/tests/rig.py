"""Ways to reach the server, and to wait for it."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, TypeVar

import httpx

from quotaledger import AsyncClient, Client

URL, EDGE_TOKEN, SHOP_TOKEN = os.environ["DEV_URL"], os.environ["EDGE_TOKEN"], os.environ["SHOP_TOKEN"]
C = TypeVar("C", Client, AsyncClient)


def connect(kind: type[C], url: str = URL, **options: Any) -> C:
    defaults: dict[str, Any] = {"token": EDGE_TOKEN, "api_url": URL, "api_token": SHOP_TOKEN, "timeout": 30}
    return kind(url, **defaults | options)


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)


def expect_tokens(client: Client, tenant: str, used: int) -> None:
    eventually(lambda: ("tokens", str(used)) in [(q["name"], q["used"]) for q in client.usage(tenant=tenant)["limits"]])


@contextmanager
def losing_answers(count: int) -> Iterator[tuple[str, list[str]]]:
    """A proxy that passes every POST on, and hangs up on the first few. It yields its address, and the paths it saw."""
    seen: list[str] = []

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            answer = httpx.post(URL + self.path, content=body, headers=dict(self.headers.items()), timeout=30)
            seen.append(self.path)
            if len(seen) > count:
                self.send_response(answer.status_code)
                self.end_headers()
                self.wfile.write(answer.content)

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}", seen
        finally:
            proxy.shutdown()
