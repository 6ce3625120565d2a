import asyncio

import pytest
from rig import EDGE_TOKEN, connect, expect_tokens, losing_answers

from quotaledger import AsyncClient, Client, Denied, QuotaledgerError


def test_a_block_is_settled_however_it_ends(client: Client, tenant: str) -> None:
    with client.reserve(tenant=tenant, usage={"tokens": 400}) as call:
        call.add_usage(tokens=100)
        call.add_usage(tokens=30)
    expect_tokens(client, tenant, 130)

    def fail(tokens: int) -> None:
        with client.reserve(tenant=tenant, usage={"tokens": 400}) as call:
            call.add_usage(tokens=tokens)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail(7)
    expect_tokens(client, tenant, 137)

    # The enforcer refuses this settlement, and the block's own exception still comes out.
    with pytest.raises(KeyboardInterrupt):
        fail(-1)
    expect_tokens(client, tenant, 537)

    with pytest.raises(Denied) as denied, client.reserve(tenant=tenant, usage={"tokens": 500}):
        pytest.fail("a denied block ran")
    assert (denied.value.status, denied.value.reason, denied.value.decision["denied_by"]) == (429, "quota", "tokens")


def test_a_task_that_is_cancelled_again_and_again_is_settled(client: Client, tenant: str) -> None:
    async def work(ledger: AsyncClient, began: asyncio.Event) -> None:
        async with ledger.reserve(tenant=tenant, usage={"tokens": 400}) as call:
            call.add_usage(tokens=9)
            began.set()
            await asyncio.Event().wait()

    async def main() -> None:
        async with connect(AsyncClient) as ledger:
            task = asyncio.create_task(work(ledger, began := asyncio.Event()))
            await began.wait()
            for _ in range(5):
                task.cancel()
                await asyncio.sleep(0)
            assert task.cancelled()

    asyncio.run(main())
    expect_tokens(client, tenant, 9)


def test_work_done_again_under_one_key_is_not_silent(
    client: Client, tenant: str, caplog: pytest.LogCaptureFixture
) -> None:
    for tokens, again in [(0, False), (300, True)]:
        with client.reserve(tenant=tenant, usage={"tokens": 400}, idempotency_key="k") as call:
            call.add_usage(tokens=tokens)
        assert call.decision
        assert [call.repeat, "repeat" in call.decision, "not charged" in caplog.text] == [again] * 3


def test_a_settlement_is_repeated_and_a_check_is_not(
    client: Client, tenant: str, caplog: pytest.LogCaptureFixture
) -> None:
    with losing_answers(2) as (url, seen), connect(Client, url) as lossy:
        with pytest.raises(QuotaledgerError) as error:
            lossy.check(tenant=tenant, usage={"tokens": 1})
        assert error.value.status == 0
        ticket = client.check(tenant=tenant, usage={"tokens": 400}, reserve=True)["ticket"]
        assert lossy.settle(ticket=ticket, usage={"tokens": 10})["reason"] == "repeated"
    assert seen == ["/v1/check", "/v1/settle", "/v1/settle"]
    assert "not charged" not in caplog.text
    expect_tokens(client, tenant, 11)


def test_only_an_outage_fails_open(nobody: str) -> None:
    with connect(Client, nobody, fail_open=True) as ledger, ledger.reserve(tenant="any") as call:
        assert call.decision is None
    for ledger, name, status in [
        (connect(Client, nobody), "any", 0),
        (connect(Client, fail_open=True), "x" * 300, 400),
        (connect(Client, nobody, fail_open=True), "x" * 2_000_000, 413),
        (connect(Client, fail_open=True, token="wrong"), "any", 401),
    ]:
        with pytest.raises(QuotaledgerError) as error, ledger, ledger.reserve(tenant=name):
            pytest.fail("the block ran")
        assert error.value.status == status


def test_a_token_is_never_shown(nobody: str, caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level("DEBUG")
    with pytest.raises(ValueError, match="printable") as malformed:
        connect(Client, token=EDGE_TOKEN + "\n")
    with connect(Client, nobody) as ledger, pytest.raises(QuotaledgerError) as unanswered:
        ledger.check()
    assert EDGE_TOKEN not in f"{malformed.value!r} {unanswered.value!r} {vars(ledger)} {caplog.text}"
