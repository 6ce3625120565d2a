"""Admitting a call, and settling it afterwards."""

import operator
import threading

from ._errors import Denied, QuotaledgerError
from ._steps import Server, Steps, log
from .models import CheckRequest, CheckResponse


class Call:
    """A call that was admitted. `decision` is None if no enforcer answered and the client fails open."""

    def __init__(self, decision: CheckResponse | None) -> None:
        self.decision = decision
        self._usage: dict[str, int] = {}
        self._ended = False
        self._lock = threading.Lock()

    @property
    def repeat(self) -> bool:
        """Whether an earlier check had this idempotency key. Only the first settlement of the two is charged."""
        return bool(self.decision and self.decision.get("repeat"))

    def add_usage(self, **units: int) -> None:
        """Add real usage, by meter. A meter's total replaces its estimate, and one never added to keeps it."""
        with self._lock:
            if self._ended:
                log.warning("usage came after its call was settled, and is not charged: %s", units)
            for meter, count in units.items():
                self._usage[meter] = self._usage.get(meter, 0) + operator.index(count)

    def _end(self) -> dict[str, int]:
        with self._lock:
            self._ended = True
            return dict(self._usage)


def admit(enforcer: Server, request: CheckRequest, fail_open: bool) -> Steps[Call]:
    try:
        # Never retried: the enforcer may have charged the first attempt.
        decision: CheckResponse = yield from enforcer.call("POST", "/v1/check", request, retries=0)
    except QuotaledgerError as error:
        # A check that was rejected never passes, or a caller could escape its limits with an oversized field.
        if not (fail_open and error.unanswered):
            raise
        log.warning("a call of tenant %r passes unrecorded: %s", request.get("tenant"), error)
        return Call(None)
    if not decision["allowed"]:
        raise Denied(decision)
    return Call(decision)


def settle(enforcer: Server, call: Call) -> Steps[None]:
    """Settle a call. A failure is logged and not raised, since it would hide the call's own result or exception."""
    usage = call._end()
    if not call.decision or not call.decision["ticket"]:
        return
    try:
        yield from enforcer.call("POST", "/v1/settle", {"ticket": call.decision["ticket"], "usage": usage})
    except Exception as error:
        log.warning(
            "decision %s may stay charged at its estimate, not %s: %s", call.decision["decision_id"], usage, error
        )
