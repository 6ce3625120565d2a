"""The two clients, and the table of routes that they share."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Self, TypeVar, Unpack, cast

import httpx

from . import _events, _reserve
from . import models as m
from ._routes import AsyncListing, Listing, Paged, Route
from ._steps import Reply, Server, Steps

T = TypeVar("T")


class BaseClient:
    """What `Client` and `AsyncClient` have in common: their settings and their routes."""

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        api_url: str | None = None,
        api_token: str | None = None,
        timeout: float = 1.0,
        api_timeout: float = 30.0,
        retries: int = 3,
        fail_open: bool = False,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """
        Args:
            url, token: the enforcer, which takes checks, settlements and `usage`.
            api_url, api_token: the server of every other route. Each defaults to the enforcer's.
            timeout: the seconds to wait for the enforcer. Keep it above the longest queue wait in the policy.
            api_timeout: the seconds to wait for the API.
            retries: how often to repeat a call that got no answer, or a 429, 502, 503 or 504, unless it is a check.
            fail_open: lets `reserve` and the middleware pass a call, unrecorded, when no enforcer answers.
            tls: a private authority, or a client certificate.
        """
        self._enforcer = Server(url, token, timeout, retries)
        self._api = Server(api_url or url, api_token or token, api_timeout, retries)
        self._fail_open = fail_open
        self._open(tls or True)

    def _open(self, verify: ssl.SSLContext | bool) -> None:
        raise NotImplementedError

    check = Route("POST", "/v1/check", m.CheckRequest, m.CheckResponse, safe_to_repeat=False)
    check_batch = Route("POST", "/v1/check-batch", m.CheckBatchRequest, m.CheckBatchResponse, safe_to_repeat=False)
    settle = Route("POST", "/v1/settle", m.SettleRequest, m.SettleResponse)
    usage = Route("GET", "/v1/usage", m.EnforcerUsageParameters, m.UsageResponse)

    set_tenant = Route("POST", "/v1/tenants", m.TenantChange, m.Tenant)
    get_tenant = Route("GET", "/v1/tenant", m.TenantsGetParameters, m.GetTenantResponse)
    list_tenants = Paged("/v1/tenants", m.TenantsListParameters, m.ListTenantsResponse, "tenants", m.Tenant)
    mint_token = Route("POST", "/v1/tokens", m.MintTokenRequest, m.Token)

    adjust = Route("POST", "/v1/adjustments", m.AdjustRequest, m.Adjustment)
    list_adjustments = Paged(
        "/v1/adjustments",
        m.AdjustmentsListAdjustmentsParameters,
        m.ListAdjustmentsResponse,
        "adjustments",
        m.Adjustment,
    )
    give_discount = Route("POST", "/v1/discounts", m.DiscountRequest, m.Correction)
    void = Route("POST", "/v1/voids", m.VoidRequest, m.Correction)
    restate = Route("POST", "/v1/restatements", m.RestateRequest, m.Correction)
    approve = Route("POST", "/v1/approvals", m.ApproveRequest, m.Approval)
    list_approvals = Paged(
        "/v1/approvals", m.AdjustmentsListApprovalsParameters, m.ListApprovalsResponse, "approvals", m.Approval
    )

    set_override = Route("POST", "/v1/overrides", m.OverrideRequest, m.Override)
    end_override = Route("DELETE", "/v1/overrides/{id}", m.ControlsEndOverrideParameters, m.Override)
    list_overrides = Paged(
        "/v1/overrides", m.ControlsListOverridesParameters, m.ListOverridesResponse, "overrides", m.Override
    )
    set_budget = Route("POST", "/v1/budgets", m.OverrideRequest, m.Override)
    end_budget = Route("DELETE", "/v1/budgets/{id}", m.ControlsEndBudgetParameters, m.Override)
    list_budgets = Paged("/v1/budgets", m.ControlsListBudgetsParameters, m.ListBudgetsResponse, "budgets", m.Override)
    set_block = Route("POST", "/v1/blocks", m.BlockRequest, m.Block)
    end_block = Route("DELETE", "/v1/blocks/{id}", m.ControlsEndBlockParameters, m.Block)
    list_blocks = Paged("/v1/blocks", m.ControlsListBlocksParameters, m.ListBlocksResponse, "blocks", m.Block)
    reset_limit = Route("POST", "/v1/resets", m.ResetRequest, m.Reset)
    list_resets = Paged("/v1/resets", m.ControlsListResetsParameters, m.ListResetsResponse, "resets", m.Reset)

    usage_history = Paged(
        "/v1/usage/history", m.ReportsUsageHistoryParameters, m.UsageHistoryResponse, "rows", m.UsageRow
    )
    list_accounts = Paged(
        "/v1/accounts", m.ReportsListAccountsParameters, m.ListAccountsResponse, "accounts", m.Account
    )
    list_grants = Paged("/v1/grants", m.ReportsListGrantsParameters, m.ListGrantsResponse, "grants", m.Grant)
    list_statements = Paged(
        "/v1/statements", m.ReportsListStatementsParameters, m.ListStatementsResponse, "statements", m.Statement
    )
    list_periods = Paged("/v1/periods", m.ReportsListPeriodsParameters, m.ListPeriodsResponse, "periods", m.Period)
    preview = Route("GET", "/v1/preview", m.ReportsPreviewParameters, m.Period)
    get_decision = Route("GET", "/v1/decisions/{id}", m.ReportsGetDecisionParameters, m.Decision)


class Client(BaseClient):
    """A client that blocks. It is safe to share among threads."""

    _listing = Listing

    def _open(self, verify: ssl.SSLContext | bool) -> None:
        self._http = httpx.Client(verify=verify)

    def send_events(self, events: Iterable[m.Event]) -> _events.Sent:
        """Send events in batches, and return once they are durable. After an error, all are safe to send again."""
        return self._run(_events.send(self._api, events))

    @contextmanager
    def reserve(self, **request: Unpack[m.CheckRequest]) -> Iterator[_reserve.Call]:
        """Reserve `usage` or raise `Denied`, and settle however the block ends."""
        call = self._run(_reserve.admit(self._enforcer, {"reserve": True, **request}, self._fail_open))
        try:
            yield call
        finally:
            self._run(_reserve.settle(self._enforcer, call))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: Steps[T]) -> T:
        reply: Reply = None
        while True:
            try:
                step, reply = steps.send(reply), None
            except StopIteration as done:
                return cast(T, done.value)
            if not isinstance(step, httpx.Request):
                time.sleep(step)
                continue
            try:
                reply = self._http.send(step)
            except (httpx.RequestError, RuntimeError) as error:  # httpx raises the second once it is closed.
                reply = error


class AsyncClient(BaseClient):
    """A client for asyncio. Its methods are `Client`'s, to be awaited."""

    _listing = AsyncListing

    def _open(self, verify: ssl.SSLContext | bool) -> None:
        self._http = httpx.AsyncClient(verify=verify)
        self._settling: set[asyncio.Task[None]] = set()

    async def send_events(self, events: Iterable[m.Event]) -> _events.Sent:
        """Send events in batches, and return once they are durable. After an error, all are safe to send again."""
        return await self._run(_events.send(self._api, events))

    @asynccontextmanager
    async def reserve(self, **request: Unpack[m.CheckRequest]) -> AsyncIterator[_reserve.Call]:
        """Reserve `usage` or raise `Denied`, and settle however the block ends, even if its task is cancelled."""
        call = await self._run(_reserve.admit(self._enforcer, {"reserve": True, **request}, self._fail_open))
        try:
            yield call
        finally:
            # A task of its own outlives a cancellation of this one.
            settling = asyncio.create_task(self._run(_reserve.settle(self._enforcer, call)))
            self._settling.add(settling)
            settling.add_done_callback(self._settling.discard)
            await asyncio.shield(settling)

    async def aclose(self) -> None:
        """Wait for the settlements of cancelled calls, and close the connections."""
        if self._settling:
            await asyncio.wait(self._settling)
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, steps: Steps[T]) -> T:
        reply: Reply = None
        while True:
            try:
                step, reply = steps.send(reply), None
            except StopIteration as done:
                return cast(T, done.value)
            if not isinstance(step, httpx.Request):
                await asyncio.sleep(step)
                continue
            try:
                reply = await self._http.send(step)
            except (httpx.RequestError, RuntimeError) as error:  # httpx raises the second once it is closed.
                reply = error
