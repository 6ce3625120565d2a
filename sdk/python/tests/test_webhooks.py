"""The guide's test verifies a message that the server sent."""

import base64
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks.webhooks import Webhook

from quotaledger import QuotaledgerError, verify_webhook

OLD, NEW = ("whsec_" + base64.b64encode(key * 32).decode() for key in (b"o", b"n"))
BODY = '{"data": {"used": 999999999999999999}}'


def signed(age: timedelta = timedelta()) -> dict[str, str]:
    at = datetime.now(UTC) - age
    signature = Webhook(NEW).sign("e1", at, BODY)
    return {"Webhook-Id": "e1", "Webhook-Timestamp": str(int(at.timestamp())), "Webhook-Signature": signature}


def test_any_of_the_secrets_may_have_signed() -> None:
    assert verify_webhook(BODY.encode(), signed(), [OLD, NEW]) == {"data": {"used": 999999999999999999}}


def test_what_is_not_verified_is_a_401() -> None:
    for body, headers, secret in [
        (BODY, signed(), OLD),
        (BODY + " ", signed(), NEW),
        (BODY, signed(timedelta(minutes=6)), NEW),
        (BODY, signed() | {"Webhook-Signature": "é"}, NEW),
        (BODY, {}, NEW),
    ]:
        with pytest.raises(QuotaledgerError, match=r"^401"):
            verify_webhook(body, headers, secret)
