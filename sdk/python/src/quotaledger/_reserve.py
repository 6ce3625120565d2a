"""Admitting a call, and settling it afterwards."""

import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ._errors import Denied, QuotaledgerError
from ._steps import Server, Steps, log
from ._tokens import TokenCounter, is_provider_error
from .models import CheckRequest, CheckResponse, SettleRequest


class Call:
    """A call that was admitted. `decision` is None if no enforcer answered and the client fails open."""

    def __init__(self, decision: CheckResponse | None, input_estimate: int = 0) -> None:
        self.decision = decision
        self._input_estimate = input_estimate
        self._counters: list[TokenCounter] = []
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

    @contextmanager
    def count_tokens(self) -> Iterator[TokenCounter]:
        """Count one request to an LLM provider, and add its tokens to this call's usage.

        An error of the provider's SDK that leaves the block counts as the provider's failure.
        """
        counter = TokenCounter(self._input_estimate)
        with self._lock:
            if self._ended:
                log.warning("tokens are counted after their call was settled, and are not charged")
            self._counters.append(counter)
        try:
            yield counter
        except Exception as error:
            if is_provider_error(error):
                counter.fail()
            raise

    def _end(self) -> SettleRequest:
        with self._lock:
            self._ended = True
            usage, counters = dict(self._usage), list(self._counters)
        if counters and all(counter.failed for counter in counters) and not any(usage.values()):
            return {"failed": True}
        for counter in counters:
            for meter, count in counter.usage.items():
                usage[meter] = usage.get(meter, 0) + count
        if any(counter.estimated for counter in counters):
            return {"usage": usage, "estimated": True}
        return {"usage": usage}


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
    return Call(decision, int((request.get("usage") or {}).get("input_tokens") or 0))


def settle(enforcer: Server, call: Call) -> Steps[None]:
    """Settle a call. A failure is logged and not raised, since it would hide the call's own result or exception."""
    outcome = call._end()
    if not call.decision or not call.decision["ticket"]:
        return
    try:
        yield from enforcer.call("POST", "/v1/settle", {"ticket": call.decision["ticket"], **outcome})
    except Exception as error:
        log.warning(
            "decision %s may stay charged at its estimate, not %s: %s", call.decision["decision_id"], outcome, error
        )
