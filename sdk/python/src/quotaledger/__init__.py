"""A client of quotaledger. The shapes of requests and answers are in `quotaledger.models`."""

from ._client import AsyncClient, Client
from ._errors import Denied, QuotaledgerError
from ._events import Rejected, Sent
from ._reserve import Call
from ._routes import AsyncListing, Listing
from ._tokens import TokenCounter
from ._webhooks import verify_webhook

__all__ = [
    "AsyncClient",
    "AsyncListing",
    "Call",
    "Client",
    "Denied",
    "Listing",
    "QuotaledgerError",
    "Rejected",
    "Sent",
    "TokenCounter",
    "verify_webhook",
]
