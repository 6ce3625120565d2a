"""Checking that a webhook came from quotaledger."""

from collections.abc import Iterable, Mapping
from typing import Any

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from ._errors import QuotaledgerError


def verify_webhook(body: bytes | str, headers: Mapping[str, str], secrets: str | Iterable[str]) -> dict[str, Any]:
    """Return the billing event, if one of the secrets signed it within five minutes of now. Otherwise raise a 401.

    `body` must be the request's bytes as they came. An event may come twice, so ignore an `id` that you have seen.
    """
    verifiers = [Webhook(secret) for secret in ([secrets] if isinstance(secrets, str) else secrets)]
    if not verifiers:
        raise ValueError("no webhook secret was given")
    for verifier in verifiers:
        try:
            event: dict[str, Any] = verifier.verify(body, dict(headers.items()))
            return event
        except WebhookVerificationError as error:
            why = str(error)
    raise QuotaledgerError(401, f"the webhook is not verified: {why}")
