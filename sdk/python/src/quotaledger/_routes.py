"""Descriptors that make one line into a typed method of both clients.

A method's keyword arguments are the keys of the request's TypedDict, which is taken here as its own constructor.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from ._steps import Steps

if TYPE_CHECKING:
    from ._client import AsyncClient, BaseClient, Client

P = ParamSpec("P")
Answer = TypeVar("Answer")
Item = TypeVar("Item")

_ENFORCER_PATHS = ("/v1/check", "/v1/check-batch", "/v1/settle", "/v1/usage")


@dataclass(frozen=True)
class Route(Generic[P, Answer]):
    """A route with one answer."""

    method: str
    path: str
    request: Callable[P, object]
    answer: type[Answer]
    safe_to_repeat: bool = True

    def steps(self, client: "BaseClient", fields: dict[str, Any]) -> Steps[Any]:
        server = client._enforcer if self.path in _ENFORCER_PATHS else client._api
        return server.call(self.method, self.path, fields, retries=None if self.safe_to_repeat else 0)

    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[P, Answer]: ...
    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> Callable[P, Coroutine[Any, Any, Answer]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        return self if client is None else lambda **fields: client._run(self.steps(client, fields))


class Paged(Generic[P, Answer, Item]):
    """A route whose answer is a page, with its items under `key`."""

    def __init__(self, path: str, request: Callable[P, object], page: type[Answer], key: str, item: type[Item]) -> None:
        self.route = Route("GET", path, request, page)
        self.key, self.item = key, item

    @overload
    def __get__(self, client: "Client", owner: type) -> "Callable[P, Listing[Answer, Item]]": ...
    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> "Callable[P, AsyncListing[Answer, Item]]": ...
    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self
        return lambda **fields: client._listing(partial(self.route.__get__(client, owner), **fields), self.key)


@dataclass(frozen=True)
class Listing(Generic[Answer, Item]):
    """The items of every page. A page is fetched when the iteration reaches it."""

    _fetch: Callable[..., Any]
    _key: str

    def pages(self) -> Iterator[Answer]:
        """Yield whole answers, for their other fields, such as `complete_until`."""
        yield (page := self._fetch())
        while page["next"]:
            yield (page := self._fetch(after=page["next"]))

    def __iter__(self) -> Iterator[Item]:
        page: Any
        for page in self.pages():
            yield from page[self._key]


@dataclass(frozen=True)
class AsyncListing(Generic[Answer, Item]):
    """A `Listing` for `async for`."""

    _fetch: Callable[..., Any]
    _key: str

    async def pages(self) -> AsyncIterator[Answer]:
        """Yield whole answers, for their other fields, such as `complete_until`."""
        yield (page := await self._fetch())
        while page["next"]:
            yield (page := await self._fetch(after=page["next"]))

    async def __aiter__(self) -> AsyncIterator[Item]:
        page: Any
        async for page in self.pages():
            for item in page[self._key]:
                yield item
