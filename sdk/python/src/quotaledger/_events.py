"""Sending any number of events, in batches that the API takes."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ._steps import Server, Steps, encode
from .models import Event, SendEventsResponse

_BATCH_EVENTS = 1000
# A body may have 1 MiB. This leaves room for what stands around and between the events.
_BATCH_BYTES = 1_000_000


@dataclass(frozen=True)
class Rejected:
    """An event that was not recorded, and would be rejected again."""

    event: Event
    field: str
    detail: str


@dataclass
class Sent:
    """What came of some events. `accepted` includes the `repeats`, which had been sent before and count once."""

    accepted: int = 0
    repeats: int = 0
    rejected: list[Rejected] = field(default_factory=list)


def send(api: Server, events: Iterable[Event]) -> Steps[Sent]:
    sent = Sent()
    batch: list[Event] = []
    room = _BATCH_BYTES
    for event in events:
        size = len(encode(event))
        if size > _BATCH_BYTES:
            sent.rejected.append(Rejected(event, "", f"the event has {size} bytes, and no request may have that many"))
            continue
        if len(batch) == _BATCH_EVENTS or size > room:
            yield from _send_batch(api, batch, sent)
            batch, room = [], _BATCH_BYTES
        batch.append(event)
        room -= size
    if batch:
        yield from _send_batch(api, batch, sent)
    return sent


def _send_batch(api: Server, batch: list[Event], sent: Sent) -> Steps[None]:
    answer: SendEventsResponse = yield from api.call("POST", "/v1/events", {"events": batch})
    for event, result in zip(batch, answer["results"], strict=True):
        if result["status"] == "accepted":
            sent.accepted += 1
            sent.repeats += result["repeat"]
        else:
            sent.rejected.append(Rejected(event, result["field"], result["detail"]))
