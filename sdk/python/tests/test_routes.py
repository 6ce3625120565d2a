import asyncio
import json
import os
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import assert_type

import pytest
from rig import URL, connect, eventually, losing_answers

import quotaledger
from quotaledger import AsyncClient, Client, QuotaledgerError
from quotaledger._client import BaseClient
from quotaledger._routes import Paged, Route
from quotaledger.models import Event


def event(tenant: str, name: str, rows: int = 1) -> Event:
    return {"id": name, "time": datetime.now(UTC).isoformat(), "tenant": tenant, "usage": {"rows": rows}}


async def checked_by_mypy(client: Client, awaited: AsyncClient) -> None:
    """Under --strict, an ignore that is not needed is an error."""
    client.check(tennant="acme")  # type: ignore[call-arg]
    client.adjust(grant=1.5)  # type: ignore[arg-type]
    assert_type(client.preview()["total"], str)
    assert_type((await awaited.check())["allowed"], bool)
    assert_type([grant["left"] async for grant in awaited.list_grants()], list[str])


def test_the_package_under_test_is_the_installed_one() -> None:
    assert "site-packages" in quotaledger.__file__
    assert Path(quotaledger.__file__).with_name("py.typed").exists()


def test_each_route_of_the_openapi_file_has_a_method_with_its_types() -> None:
    def name(message: dict[str, dict[str, dict[str, dict[str, str]]]]) -> str:
        return message["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]

    described = {
        (method.upper(), path): (
            name(operation["requestBody"])
            if method == "post"
            else operation["operationId"].replace("_", "") + "Parameters",
            name(operation["responses"]["200"]),
        )
        for path, methods in json.loads(Path(os.environ["OPENAPI"]).read_text())["paths"].items()
        for method, operation in methods.items()
        if path.startswith("/v1/")
    }
    del described["POST", "/v1/events"]  # send_events
    described["POST", "/v1/tenants"] = ("TenantChange", "Tenant")  # Only a request may hold a datetime.
    routes = [member.route if isinstance(member, Paged) else member for member in vars(BaseClient).values()]
    assert described == {
        (route.method, route.path): (route.request.__name__, route.answer.__name__)
        for route in routes
        if isinstance(route, Route)
    }


def test_money_keeps_every_digit(client: Client, tenant: str) -> None:
    spend = next(limit for limit in client.usage(tenant=tenant)["limits"] if limit["name"] == "spend")
    assert (spend["quota"], spend["quota_amount"]) == ("999999999999999999", "999999999.999999999")


def test_a_request_takes_decimals_times_and_durations(client: Client, tenant: str) -> None:
    now = datetime.now(timezone(timedelta(hours=5, minutes=30)))
    end = now + timedelta(days=1)
    override = client.set_override(
        id="o", reason="test", tenant=tenant, limit="tokens", value=Decimal("2E+3"), expires_at=end
    )
    assert (override["value"], datetime.fromisoformat(override["expires_at"] or "")) == ("2000", end)
    token = client.mint_token(tenant=tenant, ttl=timedelta(hours=2, milliseconds=5))
    assert (datetime.fromisoformat(token["expires_at"] or "") - now) // timedelta(hours=1) == 2
    assert list(client.usage_history(tenant=tenant, from_=(now - timedelta(days=2)).date(), to=end).pages())
    with pytest.raises(ValueError, match="no time zone"):
        client.set_tenant(tenant=tenant, at=now.replace(tzinfo=None))


def test_an_error_has_its_status_and_field(client: Client, tenant: str) -> None:
    with pytest.raises(QuotaledgerError) as error:
        client.set_override(id="o", reason="test", tenant=tenant, limit="tokens", value="5001")
    assert (error.value.status, error.value.field) == (400, "value")
    assert "5000" in error.value.detail.replace(",", "")

    with pytest.raises(QuotaledgerError) as error:
        client.mint_token(tenant="nobody")
    assert (error.value.status, error.value.field) == (400, "tenant")
    with pytest.raises(QuotaledgerError, match="its source, a space and its id"):
        client.void(id="v", reason="test", tenant=tenant, ids=["7"])

    token = client.mint_token(tenant=tenant)["token"]
    with Client(URL, token=token) as dashboard, pytest.raises(QuotaledgerError) as error:
        dashboard.preview(tenant="another")
    assert error.value.status == 403


def test_lists_are_paged_and_ids_are_escaped(client: Client, tenant: str, nobody: str) -> None:
    ids = ["a b?#%é", "a/b", "plain"]
    for name in ids:
        client.set_block(id=name, reason="test", tenant=tenant, match={"app": name})
        assert client.end_block(id=name, reason="test", tenant=tenant)["status"] == "ended"
    blocks = client.list_blocks(tenant=tenant, page_size=2)
    assert [len(page["blocks"]) for page in blocks.pages()] == [2, 1]
    assert sorted(block["id"] for block in blocks) == ids

    async def main() -> list[str]:
        # The API's routes need no enforcer.
        async with connect(AsyncClient, nobody) as ledger:
            assert (await ledger.get_tenant(tenant=tenant))["records"][0]["plan"] == "metered"
            return [block["id"] async for block in ledger.list_blocks(tenant=tenant, page_size=1)]

    assert sorted(asyncio.run(main())) == ids


def test_events_are_batched_and_repeated_and_count_once(client: Client, tenant: str) -> None:
    negative, huge = event(tenant, "negative", -1), event(tenant, "x" * 2_000_000)
    events = [negative, huge, *(event(tenant, f"small-{n}") for n in range(1100))]
    # These fill a request by their size, and not by their number.
    for n in range(40):
        events.append({**event(tenant, f"large-{n}"), "attributes": {f"a{k}": "v" * 1000 for k in range(30)}})
    with losing_answers(1) as (url, seen), connect(Client, api_url=url) as lossy:
        sent = lossy.send_events(iter(events))
    assert (sent.accepted, len(seen)) == (1140, 4)
    assert [rejected.event for rejected in sent.rejected] == [huge, negative]
    assert sent.rejected[1].field.startswith("usage")
    eventually(lambda: client.preview(tenant=tenant)["total"] == "11.40")
    assert client.send_events(events[2:5]).repeats == 3


def test_retries_are_bounded(tenant: str) -> None:
    with (
        losing_answers(9) as (url, seen),
        connect(Client, api_url=url, retries=1) as lossy,
        pytest.raises(QuotaledgerError, match="did not answer"),
    ):
        lossy.send_events([event(tenant, "one")])
    assert len(seen) == 2
