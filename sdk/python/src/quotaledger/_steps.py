"""Requests and their retries, without I/O.

What a client does is written once, as a generator that yields a request to send or the seconds to wait, and is given
the response. `Client` and `AsyncClient` differ only in how they run such steps.
"""

import json
import random
import re
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote

import httpx

from ._errors import QuotaledgerError

T = TypeVar("T")
# A request that got no response is resumed with the error, and a wait with None.
Reply: TypeAlias = httpx.Response | Exception | None
Steps: TypeAlias = Generator[httpx.Request | float, Reply, T]

_FIRST_WAIT, _LONGEST_WAIT = 0.2, 5.0
_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Server:
    """An address, and how to call it."""

    url: str
    token: str | None = field(repr=False)
    timeout: float
    retries: int

    def __post_init__(self) -> None:
        if not self.url.startswith(("http://", "https://")):
            raise ValueError("an address must start with http:// or https://")
        # httpx would put a header that it cannot send into its error.
        if self.token and not re.fullmatch(r"[!-~]+", self.token):
            raise ValueError("a token must be printable ASCII, with no space or line break")

    def call(self, method: str, path: str, fields: Mapping[str, Any], *, retries: int | None = None) -> Steps[Any]:
        """Call a route, and return its answer. A route that is not safe to repeat needs retries=0."""
        request = self._request(method, path, fields)
        # A server may hang up on a body that is too large, which would look like an outage, and might fail open.
        if len(request.content) > _MOST_BYTES:
            raise QuotaledgerError(413, "a request may have at most 1 MiB")
        left, wait = self.retries if retries is None else retries, _FIRST_WAIT
        while True:
            response = yield request
            try:
                return _answer(response)
            except QuotaledgerError as error:
                if left <= 0 or not (error.unanswered or error.status == 429):
                    raise
            yield min(max(wait * random.uniform(0.5, 1), _retry_after(response)), _LONGEST_WAIT)
            left, wait = left - 1, wait * 2

    def _request(self, method: str, path: str, fields: Mapping[str, Any]) -> httpx.Request:
        # A field that is one of Python's keywords ends in an underscore, as `from_` does.
        fields = {name.removesuffix("_"): value for name, value in fields.items() if value is not None}
        if "{id}" in path:
            # Dots are escaped too, or the id ".." would name another route.
            path = path.replace("{id}", quote(fields.pop("id", ""), safe="").replace(".", "%2E"))
        headers = {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        return httpx.Request(
            method,
            self.url.rstrip("/") + path,
            headers=headers,
            content=encode(fields) if method == "POST" else None,
            params=None if method == "POST" else tuple(_query(fields)),
            extensions={"timeout": httpx.Timeout(self.timeout).as_dict()},
        )


def encode(fields: Mapping[str, Any]) -> str:
    """Write a request as JSON, in ASCII."""

    def plain(value: object) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        raise TypeError(f"a request cannot hold a {type(value).__name__}; give times and money as strings")

    return json.dumps(fields, default=plain)


def _query(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}.{key}", item) for key, item in value.items())
        elif isinstance(value, list | tuple):
            yield from ((name, item) for item in value)
        else:
            yield name, value


def _answer(response: Reply) -> dict[str, Any]:
    if not isinstance(response, httpx.Response):
        raise QuotaledgerError(0, f"quotaledger did not answer: {response!r}")
    try:
        body = response.json()
    except ValueError:
        body = None
    if not isinstance(body, dict):
        # A proxy's page is not quoted, since it may repeat the request's headers.
        raise QuotaledgerError(response.status_code, "the answer is not quotaledger's JSON; check the address")
    if not response.is_success:
        raise QuotaledgerError(
            response.status_code, body.get("detail") or response.reason_phrase, body.get("field", "")
        )
    return body


def _retry_after(response: Reply) -> int:
    seconds = response.headers.get("Retry-After", "") if isinstance(response, httpx.Response) else ""
    return int(seconds) if seconds.isdecimal() else 0
