# Generated from the OpenAPI file by `make generate-sdks`. Do not edit.

from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import NotRequired, TypedDict


class Account(TypedDict):
    cap: str
    """
    The most that checks will admit, and what is left of that. Both are empty for a quota with no cap.
    """
    currency: str
    override_id: str
    """
    The override in force, if there is one.
    """
    remaining: str
    subject: Mapping[str, str]
    used: str
    window_end: str | None
    window_start: str | None


class AdjustRequest(TypedDict):
    """
    Amounts are money for a limit on a money meter, and otherwise units. Give one of grant, usage, amount and decision_id.
    """

    amount: NotRequired[str | Decimal]
    """
    Money for the bill. With a minus it is a credit.
    """
    at: NotRequired[str | datetime | date]
    """
    The default is now.
    """
    decision_id: NotRequired[str]
    """
    A reserved call whose usage is to be corrected. It takes `used`, and no limit, subject or time.
    """
    dry_run: NotRequired[bool]
    expires_at: NotRequired[str | datetime | date]
    """
    A time or "never" makes the grant a lasting one. Without it, the grant is a top-up of one window.
    """
    grant: NotRequired[str | Decimal]
    """
    Adds to what the quota allows.
    """
    id: NotRequired[str]
    limit: NotRequired[str]
    """
    The quota of a grant or a usage.
    """
    paid: NotRequired[str | Decimal]
    """
    What the tenant is charged for a lasting grant.
    """
    reason: NotRequired[str]
    subject: NotRequired[Mapping[str, str]]
    """
    The account of a quota that has `per` keys, such as {"app": "web"}.
    """
    tenant: NotRequired[str]
    usage: NotRequired[str | Decimal]
    """
    Adds to what was used, or with a minus takes from it.
    """
    used: NotRequired[Mapping[str, int | str]]
    """
    That call's real usage, by meter. A meter left out stays as it is.
    """
    wait: NotRequired[str | timedelta]
    """
    How long to wait for the ledger to show an adjustment that is safe in Kafka. The default is 5 s, and the most 60 s.
    """


class ApproveRequest(TypedDict):
    dry_run: NotRequired[bool]
    """
    Answers with what the write would do now, and decides nothing.
    """
    id: NotRequired[str]
    """
    Those of the pending write. A void of imports and a restatement of all have no tenant.
    """
    reason: NotRequired[str]
    reject: NotRequired[bool]
    tenant: NotRequired[str]


class BlockRequest(TypedDict):
    dry_run: NotRequired[bool]
    expires_at: NotRequired[str | datetime | date]
    """
    A time, or a length of time from the start, such as "2h" or "7d". The default is never.
    """
    id: NotRequired[str]
    match: NotRequired[Mapping[str, str]]
    """
    What a check must have, all of it, such as {"app": "key-7"}. The keys are those of a limit's `match`.
    """
    reason: NotRequired[str]
    tenant: NotRequired[str]
    """
    Empty for every tenant.
    """


class CheckRequest(TypedDict):
    """
    CheckRequest describes one call. Every field is optional.
    """

    app: NotRequired[str]
    attributes: NotRequired[Mapping[str, str]]
    """
    What the policy's `match` and `per` refer to.
    """
    endpoint: NotRequired[str]
    """
    The name of an endpoint in the policy, in place of method and path.
    """
    idempotency_key: NotRequired[str]
    """
    A repeat within the window is charged once. The gateway sets this; never copy it from a client.
    """
    method: NotRequired[str]
    path: NotRequired[str]
    """
    Only used to find the endpoint; never stored.
    """
    priority: NotRequired[int]
    """
    A higher priority leaves a queue first.
    """
    reserve: NotRequired[bool]
    """
    The usage is an estimate: answer with a ticket for Settle.
    """
    tenant: NotRequired[str]
    """
    With no tenant, only shared limits apply.
    """
    trace_id: NotRequired[str]
    """
    Stored with the decision, to join it to traces and access logs.
    """
    usage: NotRequired[Mapping[str, int | str]]
    """
    Units by meter. `requests` defaults to the endpoint's cost, or 1.
    """


class CreditEffect(TypedDict):
    """
    CreditEffect is what a write does to the credit of one account. Amounts are money if there is a currency, and otherwise units.
    """

    at: NotRequired[str | None]
    """
    Absent for the present. A grant that has not begun has its effect as of its start.
    """
    currency: NotRequired[str]
    expired_after: NotRequired[str]
    expired_before: NotRequired[str]
    left_after: NotRequired[str]
    left_before: NotRequired[str]
    limit: NotRequired[str]
    meter: NotRequired[str]
    stranded: NotRequired[str]
    """
    Credit that the write leaves with no quota to draw on it.
    """
    subject: NotRequired[Mapping[str, str]]
    tenant: NotRequired[str]
    waived_after: NotRequired[str]
    waived_before: NotRequired[str]
    """
    Excess that is not billed.
    """


class DiscountRequest(TypedDict):
    at: NotRequired[str | datetime | date]
    """
    The default is now.
    """
    discount: NotRequired[str]
    """
    Such as "10%". "0%" ends a discount.
    """
    dry_run: NotRequired[bool]
    expires_at: NotRequired[str | datetime | date]
    """
    The default is never.
    """
    id: NotRequired[str]
    reason: NotRequired[str]
    tenant: NotRequired[str]


class Effect(TypedDict):
    """
    Effect is what a write does to the amount of one period.
    """

    after: NotRequired[str]
    before: NotRequired[str]
    closed: NotRequired[bool]
    """
    The period is closed, so the difference is posted as an adjustment.
    """
    currency: NotRequired[str]
    earned_after: NotRequired[str]
    earned_before: NotRequired[str]
    """
    What the period turns into revenue of what was paid for grants.
    """
    period_end: NotRequired[str | None]
    period_start: NotRequired[str | None]
    tenant: NotRequired[str]


class Event(TypedDict):
    app: NotRequired[str]
    attributes: NotRequired[Mapping[str, str]]
    endpoint: NotRequired[str]
    id: NotRequired[str]
    """
    Unique among the tenant's events and imported rows.
    """
    tenant: NotRequired[str]
    time: NotRequired[str | datetime]
    """
    When the usage happened.
    """
    usage: NotRequired[Mapping[str, int | str]]
    """
    Units by meter.
    """


class EventResult(TypedDict):
    detail: str
    """
    Why the event was rejected, or what to know about one that was accepted.
    """
    field: str
    """
    What was wrong in a rejected event.
    """
    id: str
    repeat: bool
    """
    The id had been accepted before, and counts once.
    """
    status: str
    """
    "accepted" or "rejected".
    """


class Explanation(TypedDict):
    text: str
    topic: str


class Grant(TypedDict):
    """
    Grant is a lasting grant or a rollover. granted = used + expired + left.
    """

    currency: str
    expired: str
    expires_at: str | None
    granted: str
    id: str
    left: str
    limit: str
    paid: str
    paid_currency: str
    starts_at: str | None
    status: str
    subject: Mapping[str, str]
    used: str


class LimitStatus(TypedDict):
    """
    LimitStatus is one limit after a decision.
    """

    currency: NotRequired[str]
    """
    Set on a money meter, where the numbers above are billionths of this currency's unit.
    """
    limit: str
    limit_amount: NotRequired[str]
    """
    Those numbers as decimal amounts, such as "4.25". A quota with no cap has neither.
    """
    name: str
    remaining: str
    remaining_amount: NotRequired[str]
    reset: str | None
    """
    The time until more is available.
    """


class Line(TypedDict):
    """
    Line has the columns of the view `charges`.
    """

    adjusts: str
    amount: str
    currency: str
    earned: str
    """
    The part of a grant's price that becomes revenue with this line. It is in no total.
    """
    id: str
    """
    These three are set on the lines of a close or of an adjustment.
    """
    item: str
    """
    The same as `kind`, unless that is "adjustment". Then it is the kind of line that is adjusted.
    """
    kind: str
    limit: str
    plan: str
    policy_version: int
    posted_at: str | None
    price: str
    reference: str
    subkind: str
    unit_price: str
    units: str


class ListAccountsResponse(TypedDict):
    accounts: Sequence[Account]
    complete_until: str | None
    next: str
    """
    Empty on the last page.
    """


class ListGrantsResponse(TypedDict):
    grants: Sequence[Grant]
    next: str
    """
    Empty on the last page.
    """


class MintTokenRequest(TypedDict):
    tenant: NotRequired[str]
    ttl: NotRequired[str | timedelta]
    """
    How long the token lasts, such as "900s". The default is an hour, and the most a day.
    """


class Outcome(TypedDict):
    """
    Outcome is what came of a write.
    """

    credits: NotRequired[Sequence[CreditEffect]]
    dry_run: NotRequired[bool]
    effects: NotRequired[Sequence[Effect]]
    repeat: NotRequired[bool]
    """
    The id had been used for the same write, so nothing was written again.
    """
    warnings: NotRequired[Sequence[str]]
    """
    What the caller may not expect, for a person to read.
    """


class Override(TypedDict):
    """
    Override is an override or a budget.
    """

    actor: str
    at: str | None
    currency: str
    end_reason: str
    ended_at: str | None
    ended_by: str
    expires_at: str | None
    id: str
    limit: str
    note: str
    """
    For a person to read, where an override in force does not now come to its value: the plan allows less, the limit has changed, a reset's room adds to it, or a lower budget or override counts in its place.
    """
    outcome: Outcome | None
    """
    Only in the answer to a write.
    """
    reason: str
    status: str
    """
    "in_force", "expired", "replaced" or "ended".
    """
    subject: Mapping[str, str]
    tenant: str
    value: str


class OverrideRequest(TypedDict):
    dry_run: NotRequired[bool]
    expires_at: NotRequired[str | datetime | date]
    """
    A time, or a length of time from the start, such as "2h" or "7d". The default is never.
    """
    id: NotRequired[str]
    limit: NotRequired[str]
    reason: NotRequired[str]
    subject: NotRequired[Mapping[str, str]]
    """
    One account of a limit that has `per` keys, such as {"app": "web"}. Without it, the override is for all of them.
    """
    tenant: NotRequired[str]
    value: NotRequired[str | Decimal]
    """
    The limit's new number: money on a money meter, and otherwise units.
    """


class Period(TypedDict):
    closed: bool
    currency: str
    lines: Sequence[Line]
    period_end: str | None
    period_start: str | None
    tenant: str
    total: str
    """
    The sum of the lines, adjustments included.
    """


class Problem(TypedDict):
    """
    An error, as in RFC 9457.
    """

    detail: NotRequired[str]
    """
    What is wrong, for a person to read.
    """
    field: NotRequired[str]
    """
    The field or parameter that is wrong.
    """
    status: int
    title: str
    type: NotRequired[str]


class QuotaUsage(TypedDict):
    """
    QuotaUsage is one account in its current window, as Redis counts it. Units that enforcers hold in leases count as used for up to a second. The `statements` view is the exact record.
    """

    borrowed: str
    borrowed_amount: NotRequired[str]
    credit: NotRequired[str]
    """
    What the account's lasting grants have left, which `remaining` includes. Absent if it has none, or while degraded.
    """
    credit_amount: NotRequired[str]
    currency: NotRequired[str]
    """
    Set on a money meter, where the numbers above are billionths of this currency's unit.
    """
    excess: str
    excess_amount: NotRequired[str]
    included: str
    """
    used = included + borrowed + overage + excess.
    """
    included_amount: NotRequired[str]
    limit: str
    """
    The most that checks will admit: allowance, borrowing and overage together.
    """
    limit_amount: NotRequired[str]
    meter: str
    name: str
    overage: str
    overage_amount: NotRequired[str]
    quota: str
    quota_amount: NotRequired[str]
    """
    Those numbers as decimal amounts, such as "4.25". A quota with no cap has no limit_amount or remaining_amount.
    """
    remaining: str
    remaining_amount: NotRequired[str]
    reset: str | None
    subject: str
    """
    The values of the limit's `per` keys.
    """
    used: str
    used_amount: NotRequired[str]
    window_end: str | None
    """
    Absent for a lifetime quota.
    """
    window_start: str | None


class Reset(TypedDict):
    actor: str
    at: str | None
    currency: str
    id: str
    limit: str
    outcome: Outcome | None
    """
    Only in the answer to a write.
    """
    reason: str
    room: str
    """
    For a quota: the room that it got back.
    """
    subject: Mapping[str, str]
    tenant: str


class ResetRequest(TypedDict):
    dry_run: NotRequired[bool]
    id: NotRequired[str]
    limit: NotRequired[str]
    reason: NotRequired[str]
    subject: NotRequired[Mapping[str, str]]
    """
    The account of a limit that has `per` keys.
    """
    tenant: NotRequired[str]


class RestateRequest(TypedDict):
    all: NotRequired[bool]
    """
    In place of a tenant.
    """
    dry_run: NotRequired[bool]
    from_: NotRequired[str | datetime | date]
    id: NotRequired[str]
    reason: NotRequired[str]
    release: NotRequired[int]
    """
    First records that this release's prices govern the span.
    """
    tenant: NotRequired[str]
    to: NotRequired[str | datetime | date]
    """
    The default is now.
    """


class SendEventsRequest(TypedDict):
    events: NotRequired[Sequence[Event]]
    """
    At most 1,000.
    """


class SendEventsResponse(TypedDict):
    results: Sequence[EventResult]
    """
    One for each event, in order.
    """


class SettleRequest(TypedDict):
    estimated: NotRequired[bool]
    """
    The usage is the caller's best guess, as for a stream that was dropped. It is charged, and marked so in the ledger.
    """
    failed: NotRequired[bool]
    """
    The work failed, so the call costs nothing: every reserved quota is refunded whole, `requests` too. A rate still counts the call's `requests`. It cannot be sent with `estimated`, or with usage above 0.
    """
    ticket: NotRequired[str]
    usage: NotRequired[Mapping[str, int | str]]
    """
    The real usage by meter. A meter left out keeps its estimate.
    """


class SettleResponse(TypedDict):
    decision_id: str
    """
    The decision that gave out the ticket.
    """
    reason: str
    """
    "ok", or why nothing changed: "repeated" or "expired". A forged ticket is INVALID_ARGUMENT.
    """
    settled: bool
    """
    False if the ticket changed nothing.
    """
    unpriced: NotRequired[str]
    """
    A meter of the real usage that a money meter has no price for. The rest is charged, and that is flagged in the ledger.
    """


class Statement(TypedDict):
    """
    Statement is one account's window. used = included + borrowed + overage + excess.
    """

    borrowed: str
    credited: str
    currency: str
    excess: str
    final: bool
    granted: str
    included: str
    limit: str
    meter: str
    overage: str
    plan: str
    quota: str
    repaid: str
    revision: int
    subject: Mapping[str, str]
    used: str
    window_end: str | None
    window_start: str | None


class Tenant(TypedDict):
    """
    Tenant is a change to a tenant, in which an empty field stays as it was, or all its changes merged.
    """

    actor: NotRequired[str]
    """
    Only in Get's `records`: who made the change.
    """
    at: NotRequired[str | None]
    """
    When the change starts. The default is now.
    """
    billing_day: NotRequired[int]
    """
    From 1 to 31.
    """
    calendar_starts_at: NotRequired[str | None]
    """
    Only in the answer to Set, where the change's time zone or billing day waits for a month's end: when it starts.
    """
    discount: NotRequired[str]
    """
    A percentage off fees and billed usage, such as "10%", within the plan's `negotiable`. "0%" ends a discount.
    """
    discount_expires_at: NotRequired[str | None]
    """
    When the discount ends. The default is never.
    """
    discount_id: NotRequired[str]
    """
    Names the discount's lines. The same id twice is one discount. The default is made from `at`.
    """
    dry_run: NotRequired[bool]
    """
    Makes Set answer with what it would do, and write nothing. Over gRPC a server of the first release passes over this field, so first send it with only `tenant`: that server refuses such a request, and a later one answers it.
    """
    home: NotRequired[str]
    """
    The region that decides the tenant's `scope: home` limits; "any" takes it away.
    """
    id: NotRequired[str]
    """
    Optional, and yours to choose for each change. A change that is sent again with its id writes nothing, even if it has been undone since. Another change with that id is ALREADY_EXISTS.
    """
    outcome: NotRequired[Outcome | None]
    """
    Only in the answer to Set. A dry run has the amounts, for a caller who may see money.
    """
    plan: NotRequired[str]
    reason: NotRequired[str]
    """
    Why, for the record. Of the answers, only Get's `records` have it.
    """
    status: NotRequired[str]
    """
    "active", "suspended" or "closed".
    """
    tenant: NotRequired[str]
    timezone: NotRequired[str]
    """
    An IANA name.
    """
    warnings: NotRequired[Sequence[str]]
    """
    Only in the answer to Set: what the change does that the caller may not expect, for a person to read.
    """


class Token(TypedDict):
    expires_at: str | None
    tenant: str
    token: str


class UsageResponse(TypedDict):
    degraded: bool
    """
    Redis has not been proven since it restarted, so the counts may be low.
    """
    limits: Sequence[QuotaUsage]
    plan: str
    policy_version: int
    tenant: str


class UsageRow(TypedDict):
    currency: str
    group: Mapping[str, str]
    meter: str
    start: str | None
    units: str


class VoidRequest(TypedDict):
    dry_run: NotRequired[bool]
    id: NotRequired[str]
    ids: NotRequired[Sequence[str]]
    """
    The ids of the tenant's events, imported rows or lasting grants.
    """
    imports: NotRequired[Sequence[str]]
    """
    In place of tenant and ids: the streams of whole imports.
    """
    only: NotRequired[str]
    """
    "rows" or "grants", for an id that names one of each.
    """
    reason: NotRequired[str]
    tenant: NotRequired[str]


class TenantChange(TypedDict):
    """
    Tenant is a change to a tenant, in which an empty field stays as it was, or all its changes merged.
    """

    actor: NotRequired[str]
    """
    Only in Get's `records`: who made the change.
    """
    at: NotRequired[str | datetime | None]
    """
    When the change starts. The default is now.
    """
    billing_day: NotRequired[int]
    """
    From 1 to 31.
    """
    calendar_starts_at: NotRequired[str | datetime | None]
    """
    Only in the answer to Set, where the change's time zone or billing day waits for a month's end: when it starts.
    """
    discount: NotRequired[str]
    """
    A percentage off fees and billed usage, such as "10%", within the plan's `negotiable`. "0%" ends a discount.
    """
    discount_expires_at: NotRequired[str | datetime | None]
    """
    When the discount ends. The default is never.
    """
    discount_id: NotRequired[str]
    """
    Names the discount's lines. The same id twice is one discount. The default is made from `at`.
    """
    dry_run: NotRequired[bool]
    """
    Makes Set answer with what it would do, and write nothing. Over gRPC a server of the first release passes over this field, so first send it with only `tenant`: that server refuses such a request, and a later one answers it.
    """
    home: NotRequired[str]
    """
    The region that decides the tenant's `scope: home` limits; "any" takes it away.
    """
    id: NotRequired[str]
    """
    Optional, and yours to choose for each change. A change that is sent again with its id writes nothing, even if it has been undone since. Another change with that id is ALREADY_EXISTS.
    """
    outcome: NotRequired[Outcome | None]
    """
    Only in the answer to Set. A dry run has the amounts, for a caller who may see money.
    """
    plan: NotRequired[str]
    reason: NotRequired[str]
    """
    Why, for the record. Of the answers, only Get's `records` have it.
    """
    status: NotRequired[str]
    """
    "active", "suspended" or "closed".
    """
    tenant: NotRequired[str]
    timezone: NotRequired[str]
    """
    An IANA name.
    """
    warnings: NotRequired[Sequence[str]]
    """
    Only in the answer to Set: what the change does that the caller may not expect, for a person to read.
    """


class ReportsListAccountsParameters(TypedDict):
    tenant: NotRequired[str]
    limit: NotRequired[str]
    after: NotRequired[str]
    """
    The previous page's `next`.
    """
    page_size: NotRequired[int]
    """
    From 1 to 1,000. The default is 100.
    """


class AdjustmentsListAdjustmentsParameters(TypedDict):
    tenant: NotRequired[str]
    after: NotRequired[str]
    """
    The previous page's `next`.
    """
    page_size: NotRequired[int]
    """
    From 1 to 1,000. The default is 100.
    """


class AdjustmentsListApprovalsParameters(TypedDict):
    tenant: NotRequired[str]
    after: NotRequired[str]
    """
    The previous page's `next`.
    """
    page_size: NotRequired[int]
    """
    From 1 to 1,000. The default is 100.
    """


class ControlsListBlocksParameters(TypedDict):
    tenant: NotRequired[str]
    after: NotRequired[str]
    """
    The previous page's `next`.
    """
    page_size: NotRequired[int]
    """
    From 1 to 1,000. The default is 100.
    """


class ControlsEndBlockParameters(TypedDict):
    id: str
    tenant: NotRequired[str]
    """
    May be left out if only one tenant has the id. A block for every tenant then comes first.
    """
    reason: NotRequired[str]
    """
    Optional.
    """
    dry_run: NotRequired[bool]


class ControlsListBudgetsParameters(TypedDict):
    tenant: NotRequired[str]
    after: NotRequired[str]
    """
    The previous page's `next`.
    """
    page_size: NotRequired[int]
    """
    From 1 to 1,000. The default is 100.
    """


class ControlsEndBudgetParameters(TypedDict):
    id: str
    tenant: NotRequired[str]
    """
    May be left out if only one tenant has the id. A block for every tenant then comes first.
    """
    reason: NotRequired[str]
    """
    Optional.
    """
    dry_run: NotRequired[bool]


class ReportsGetDecisionParameters(TypedDict):
    id: str
    """
    Any caller but a tenant may also give the id of an imported row, a void, a restatement or an adjustment.
    """
    tenant: NotRequired[str]
    """
    If it is given, another tenant's decision is not found. A tenant's token must give it.
    """


class ReportsListGrantsParameters(TypedDict):
    tenant: NotRequired[str]
    after: NotRequired[str]
    """
    The previous page's `next`.
    """
    page_size: NotRequired[int]
    """
    From 1 to 1,000. The default is 100.
    """


class ControlsListOverridesParameters(TypedDict):
    tenant: NotRequired[str]
    after: NotRequired[str]
    """
    The previous page's `next`.
    """
    page_size: NotRequired[int]
    """
    From 1 to 1,000. The default is 100.
    """


class ControlsEndOverrideParameters(TypedDict):
    id: str
    tenant: NotRequired[str]
    """
    May be left out if only one tenant has the id. A block for every tenant then comes first.
    """
    reason: NotRequired[str]
    """
    Optional.
    """
    dry_run: NotRequired[bool]


class ReportsListPeriodsParameters(TypedDict):
    tenant: NotRequired[str]
    after: NotRequired[str]
    """
    The previous page's `next`.
    """
    page_size: NotRequired[int]
    """
    From 1 to 1,000. The default is 100.
    """


class ReportsPreviewParameters(TypedDict):
    tenant: NotRequired[str]
    at: NotRequired[str | datetime | date]
    """
    A time in the period. The default is now.
    """


class ControlsListResetsParameters(TypedDict):
    tenant: NotRequired[str]
    after: NotRequired[str]
    """
    The previous page's `next`.
    """
    page_size: NotRequired[int]
    """
    From 1 to 1,000. The default is 100.
    """


class ReportsListStatementsParameters(TypedDict):
    tenant: NotRequired[str]
    limit: NotRequired[str]
    """
    Only this quota's.
    """
    after: NotRequired[str]
    """
    The previous page's `next`.
    """
    page_size: NotRequired[int]
    """
    From 1 to 1,000. The default is 100.
    """


class TenantsGetParameters(TypedDict):
    tenant: NotRequired[str]


class TenantsListParameters(TypedDict):
    after: NotRequired[str]
    """
    The previous page's `next`.
    """


class EnforcerUsageParameters(TypedDict):
    tenant: NotRequired[str]
    app: NotRequired[str]
    """
    These three choose the account of a quota that has `per` keys; without its keys it is left out.
    """
    endpoint: NotRequired[str]
    attributes: NotRequired[Mapping[str, str]]
    """
    What the policy's `match` and `per` refer to.
    """


class ReportsUsageHistoryParameters(TypedDict):
    tenant: NotRequired[str]
    from_: NotRequired[str | datetime | date]
    """
    The default is the start of the tenant's month.
    """
    to: NotRequired[str | datetime | date]
    """
    Not included, and at most 400 days after `from`. The default is the end of the tenant's day.
    """
    step: NotRequired[str]
    """
    "hour", "day" (the default) or "month", on the tenant's calendar.
    """
    group_by: NotRequired[Sequence[str]]
    """
    Up to 3 of "app", "endpoint", "method" and the attributes that the policy keeps. Repeat it, or separate the names with commas.
    """
    after: NotRequired[str]
    """
    The previous page's `next`.
    """
    meter: NotRequired[str]
    """
    Only this meter's rows.
    """
    where: NotRequired[Sequence[str]]
    """
    Only the calls with this value of a key, as in "project=search". The keys are those that `group_by` takes. Repeat it for up to 3 keys.
    """


class Adjustment(TypedDict):
    actor: str
    amount: str
    at: str | None
    currency: str
    description: str
    """
    The adjustment, in words.
    """
    expires_at: str | None
    """
    Absent unless a lasting grant expires.
    """
    grant: str
    id: str
    kind: str
    """
    As in the view `adjustments`.
    """
    limit: str
    notes: Sequence[str]
    """
    Only in the answer to a write: more about it, for a person to read.
    """
    outcome: Outcome | None
    """
    Only in the answer to a write.
    """
    paid: str
    paid_currency: str
    reason: str
    status: str
    """
    "recorded", or "pending" while it waits for a second person.
    """
    subject: Mapping[str, str]
    tenant: str
    usage: str


class Approval(TypedDict):
    actor: str
    approver: str
    approver_reason: str
    asked_at: str | None
    decided_at: str | None
    description: str
    """
    The write, in words.
    """
    expires_at: str | None
    id: str
    outcome: Outcome | None
    """
    Only in the answer to Approve.
    """
    reason: str
    status: str
    """
    "pending", "recorded", "rejected", "expired", or "begun" for an approved write that was cut short.
    """
    tenant: str
    worth: str
    """
    What the write gave away when it was asked for, such as "600.00 USD".
    """


class Block(TypedDict):
    actor: str
    at: str | None
    end_reason: str
    ended_at: str | None
    ended_by: str
    expires_at: str | None
    id: str
    match: Mapping[str, str]
    """
    The value of a private attribute is its hash.
    """
    outcome: Outcome | None
    """
    Only in the answer to a write.
    """
    reason: str
    status: str
    """
    "in_force", "expired" or "ended".
    """
    tenant: str


class CheckBatchRequest(TypedDict):
    checks: NotRequired[Sequence[CheckRequest]]
    omit_headers: NotRequired[bool]
    """
    Leave `headers` out of the answers, for a caller that would not send them on.
    """


class CheckResponse(TypedDict):
    """
    CheckResponse is one decision.
    """

    allowed: bool
    decision_id: str
    """
    Names the decision in the ledger. Empty if the enforcer refused because it could not record.
    """
    degraded: bool
    """
    The enforcer decided without Redis.
    """
    denied_by: str
    """
    The limit that gave the reason, or the id of the block.
    """
    detail: str
    """
    For `unavailable` and `unpriced`: what is wrong, in words for an operator.
    """
    headers: Mapping[str, str]
    """
    Response headers for the gateway's client, as the plan's `headers` setting allows.
    """
    limits: Sequence[LimitStatus]
    """
    The limits that applied, shadow limits left out. Empty if the plan's `headers` setting hides the numbers.
    """
    policy_version: int
    reason: str
    """
    One of: ok, rate, concurrency, quota, queue_timeout, suspended, blocked, unknown_tenant, unpriced, no_policy, unavailable.
    """
    repeat: NotRequired[bool]
    """
    Present, and true, when a counter already knew the check's idempotency key. The check is allowed whatever its content, takes nothing, and shares one settlement with the first check of that key.
    """
    retry_after: str | None
    """
    How long a denied caller should wait; zero if waiting is not known to help.
    """
    ticket: str
    """
    Set when the check reserved or holds a slot.
    """


class Correction(TypedDict):
    """
    Correction is a discount, a void or a restatement.
    """

    actor: str
    description: str
    """
    The write, in words.
    """
    id: str
    notes: Sequence[str]
    """
    What it found or did, for a person to read.
    """
    outcome: Outcome | None
    reason: str
    status: str
    """
    "recorded", or "pending" while it waits for a second person.
    """
    tenant: str


class Decision(TypedDict):
    allowed: bool
    app: str
    attributes: Mapping[str, str]
    denied_by: str
    endpoint: str
    explanation: Sequence[Explanation]
    """
    What `quotaledger explain` says.
    """
    id: str
    reason: str
    record: str
    """
    All that the ledger has of it, as `quotaledger explain --format json` prints it. Empty for a tenant's token.
    """
    tenant: str
    time: str | None
    usage: Mapping[str, str]


class GetTenantResponse(TypedDict):
    current: Tenant | None
    """
    Absent if every record is in the future.
    """
    records: Sequence[Tenant]
    """
    Each change, in the order in which they apply.
    """


class ListAdjustmentsResponse(TypedDict):
    adjustments: Sequence[Adjustment]
    next: str
    """
    Empty on the last page.
    """


class ListApprovalsResponse(TypedDict):
    approvals: Sequence[Approval]
    next: str
    """
    Empty on the last page.
    """


class ListBlocksResponse(TypedDict):
    blocks: Sequence[Block]
    next: str
    """
    Empty on the last page.
    """


class ListBudgetsResponse(TypedDict):
    budgets: Sequence[Override]
    next: str
    """
    Empty on the last page.
    """


class ListOverridesResponse(TypedDict):
    next: str
    """
    Empty on the last page.
    """
    overrides: Sequence[Override]


class ListPeriodsResponse(TypedDict):
    next: str
    """
    Empty on the last page.
    """
    periods: Sequence[Period]


class ListResetsResponse(TypedDict):
    next: str
    """
    Empty on the last page.
    """
    resets: Sequence[Reset]


class ListStatementsResponse(TypedDict):
    next: str
    """
    Empty on the last page.
    """
    statements: Sequence[Statement]


class ListTenantsResponse(TypedDict):
    next: str
    """
    Empty on the last page.
    """
    tenants: Sequence[Tenant]
    """
    At most 5,000.
    """


class UsageHistoryResponse(TypedDict):
    complete_until: str | None
    """
    The ledger has every call up to this time.
    """
    next: str
    """
    Empty on the last page.
    """
    rows: Sequence[UsageRow]
    timezone: str
    """
    The tenant's time zone at the start of this page, such as "Asia/Kolkata". Label the steps in it.
    """


class CheckBatchResponse(TypedDict):
    results: Sequence[CheckResponse]
    """
    One for each check, in the same order.
    """
