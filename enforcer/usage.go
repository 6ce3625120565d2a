package enforcer

import (
	"context"
	"slices"
	"time"

	"quotaledger/enforcer/internal/take"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// Usage returns a tenant's quotas, or the shared ones for no tenant, and spends and records nothing.
// A quota with `per` keys is included if the request gives them. Without a proven Redis the counts
// are the enforcer's last, and are marked degraded.
func (e *Enforcer) Usage(ctx context.Context, request *policy.Request) (Usage, error) {
	e.syncClockOnce(ctx)
	c := callOf(&Check{Request: *request}, nil)
	defer c.free()
	if err := e.pipeline.match(c.alone[:]); err != nil {
		return Usage{}, err
	}
	m := c.Principal()
	usage := Usage{Reason: Reason(m.Outcome), Plan: m.Plan, PolicyVersion: m.Version}
	if m.Outcome == policy.TenantSuspended || m.Unmatched {
		usage.Reason = ReasonOK
	}
	if usage.Reason != ReasonOK {
		return usage, nil
	}
	e.pipeline.matcher.MatchQuotas(&c.Set)
	readings, degraded := e.taker.Read(ctx, &c.Check)
	usage.Degraded = degraded
	for _, r := range readings {
		usage.Quotas = append(usage.Quotas, quotaUsage(r, c.Now))
	}
	e.splitByTerms(ctx, readings, usage.Quotas, c.Now)
	return usage, nil
}

// recordedWait is the longest that Usage waits for the ledger.
const recordedWait = 10 * time.Second

// splitByTerms corrects the split of each window whose quota has changed. A counter has only the total, and
// units stay what they were under the terms that allowed them, so those of earlier terms are read from the ledger.
func (e *Enforcer) splitByTerms(ctx context.Context, readings []take.Reading, quotas []QuotaUsage, now policy.Instant) {
	if e.config.Recorded == nil {
		return
	}
	var places []int
	var windows []ledger.AccountWindow
	for i, r := range readings {
		// A region's counter of a split quota holds only a part of what the ledger has.
		if q := quotas[i]; r.Used > 0 && !r.Claim.Split && r.Balance == nil && r.Claim.Terms.Since > q.Window.Start && e.termsChanged(q, now) {
			places, windows = append(places, i), append(windows, q.AccountWindow)
		}
	}
	if len(windows) == 0 {
		return
	}
	wait := recordedWait
	if deadline, ok := ctx.Deadline(); ok {
		// Half of the caller's time is left for answering without the ledger.
		wait = min(wait, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	recorded, err := e.config.Recorded(ctx, windows)
	if err != nil {
		e.config.Logger.Warn("usage: cannot read the ledger, so a window whose quota has changed is split by its present terms", "cause", err)
		return
	}
	for n, i := range places {
		r := readings[i]
		present := ledger.Usage{Terms: r.Claim.Terms, Used: r.Used, Granted: r.Granted}
		earlier := slices.DeleteFunc(recorded[n], func(u ledger.Usage) bool { return u.Terms.Compare(present.Terms) >= 0 })
		for _, u := range earlier {
			present.Used, present.Granted = present.Used-u.Used, present.Granted-u.Granted
		}
		quotas[i].Split = ledger.NewStatement(windows[n], append(earlier, present), r.Repaid).Split
	}
}

// termsChanged reports whether earlier terms may have split a window's usage in another way than the present ones do.
func (e *Enforcer) termsChanged(q QuotaUsage, now policy.Instant) bool {
	h, soFar := e.config.History, policy.Window{Start: q.Window.Start, End: now + 1}
	return q.Used > q.Included && len(h.ControlTimes(q.Tenant, q.Limit, q.Subject, soFar)) > 0 || h.QuotaChanged(q.Tenant, q.Limit, soFar)
}

func quotaUsage(r take.Reading, now policy.Instant) QuotaUsage {
	c, known := r.Claim, r.Claim.State.Snapshot()
	q := QuotaUsage{
		AccountWindow: known.Claim.AccountWindow, Meter: c.Applied.Limit.Meter, Currency: c.Applied.Limit.Currency, Reset: statusOf(c, now).Reset,
		Quota: c.Terms.Quota, Cap: c.Ceiling.Over(c.Terms.Cap(r.Granted, r.Repaid)), Used: r.Used,
		Split: c.Terms.Split(r.Used, policy.Split{}, r.Granted, r.Repaid),
	}
	if c.Split {
		q.Cap = known.Share.Of(q.Cap)
	}
	q.Remaining = max(0, q.Cap-r.Used)
	q.Cap, q.Used = q.Cap+r.Offset, q.Used+r.Offset
	if r.Balance == nil {
		return q
	}
	// The counter holds this enforcer's lease too, which is not used yet.
	s, left := r.Balance.Fill(q.Used)
	if q.Credit = new(min(left, q.Remaining)); !c.Split {
		q.Split = s
	}
	return q
}
