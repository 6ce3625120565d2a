"""The error that the client raises, and the wording of a denial."""

from typing import Any

from .models import CheckResponse

_REGISTRY = "https://iana.org/assignments/http-problem-types#"


class QuotaledgerError(Exception):
    """A call that failed. `status` is HTTP's, or 0 if nothing answered. `field` names what was wrong in a 400."""

    def __init__(self, status: int, detail: str, field: str = "") -> None:
        super().__init__(status, detail, field)
        self.status = status
        self.detail = detail
        self.field = field

    def __str__(self) -> str:
        return f"{self.status}: {self.detail}" if self.status else self.detail

    @property
    def unanswered(self) -> bool:
        """The server could not be reached, or said that it is unavailable."""
        return self.status in (0, 502, 503, 504)


class Denied(QuotaledgerError):
    """A reservation that was refused. Answer your caller with `status`, the decision's `headers` and `problem`."""

    def __init__(self, decision: CheckResponse) -> None:
        self.decision = decision
        self.reason = decision["reason"]
        self.problem = denial(self.reason, decision["denied_by"], decision["decision_id"])
        by = f' by "{decision["denied_by"]}"' if decision["denied_by"] else ""
        super().__init__(self.problem["status"], f"denied{by}: {self.reason}")
        self.args = (decision,)


def denial(reason: str, denied_by: str = "", decision_id: str = "") -> dict[str, Any]:
    """Return the problem+json body that gateways give a denial. It never holds a limit's numbers."""
    problem: dict[str, Any]
    match reason:
        case "rate" | "concurrency" | "quota" | "queue_timeout":
            problem = {"type": _REGISTRY + "quota-exceeded", "title": "A usage limit was reached", "status": 429}
        case "suspended" | "unknown_tenant" | "blocked" | "unpriced":
            problem = {"type": "about:blank", "title": "Forbidden", "status": 403}
        case _:
            # Neither a missing policy nor a reason that this version does not know is the caller's doing.
            title = "The call cannot be admitted right now"
            problem = {"type": _REGISTRY + "temporary-reduced-capacity", "title": title, "status": 503}
    optional = {
        "detail": reason == "unpriced" and "The call uses something that has no price.",
        # A block's id is for staff.
        "violated-policies": reason != "blocked" and denied_by and [denied_by],
        "reason": reason,
        "decision_id": decision_id,
    }
    return problem | {key: value for key, value in optional.items() if value}
