"""Requests and their retries, without I/O.

What a client does is written once, as a generator that yields a request to send or the seconds to wait, and is given
the response. `Client` and `AsyncClient` differ only in how they run such steps.
"""

import json
import logging
import random
import re
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote

import httpx

from ._errors import QuotaledgerError

log = logging.getLogger("quotaledger")

T = TypeVar("T")
# A request that got no response is resumed with the error, and a wait with None.
Reply: TypeAlias = httpx.Response | Exception | None
Steps: TypeAlias = Generator[httpx.Request | float, Reply, T]

_FIRST_WAIT, _LONGEST_WAIT = 0.2, 5.0
_MOST_BYTES = 1 << 20
_SETTLED_BEFORE = (
    "decision %s was already settled, so %s is not charged; work that is done again needs a new idempotency key"
)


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
        attempt, retries = 0, self.retries if retries is None else retries
        while True:
            response = yield request
            try:
                answer = _answer(response)
            except QuotaledgerError as error:
                if attempt >= retries or not (error.unanswered or error.status == 429):
                    raise
            else:
                # A later attempt may be the repeat of one whose answer was lost.
                if path == "/v1/settle" and attempt == 0 and answer.get("reason") == "repeated":
                    log.warning(_SETTLED_BEFORE, answer["decision_id"], fields.get("usage", {}))
                return answer
            wait = _FIRST_WAIT * 2 ** min(attempt, 10) * random.uniform(0.5, 1)
            yield min(max(wait, _retry_after(response)), _LONGEST_WAIT)
            attempt += 1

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
            params=None if method == "POST" else tuple(_query(json.loads(encode(fields)))),
            extensions={"timeout": httpx.Timeout(self.timeout).as_dict()},
        )


def encode(fields: Mapping[str, Any]) -> str:
    """Write a request as JSON, in ASCII."""
    return json.dumps(fields, default=_plain)


def _plain(value: object) -> object:
    """Spell a value that JSON lacks as the API takes it."""
    match value:
        case Mapping():
            return dict(value)
        case Decimal():
            return f"{value:f}"
        case datetime() if value.utcoffset() is None:
            raise ValueError(f"the time {value} has no time zone; give it one, as datetime.now(UTC) does")
        case datetime():
            return value.astimezone(UTC).isoformat()
        case date():
            return value.isoformat()
        case timedelta():
            seconds, micros = divmod(abs(value) // timedelta.resolution, 1_000_000)
            return f"{'-' * (value.days < 0)}{seconds}.{micros:06}s"
    raise TypeError(f"a request cannot hold a {type(value).__name__}")


def _query(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}.{key}", item) for key, item in value.items())
        elif isinstance(value, list):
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
