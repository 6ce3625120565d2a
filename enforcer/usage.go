package enforcer

import (
	"context"
	"slices"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// Usage returns a tenant's quotas, or the shared ones for no tenant, and spends and records nothing.
// A quota with `per` keys is included if the request gives them. Without a proven Redis the counts
// are the enforcer's last, and are marked degraded.
func (e *Enforcer) Usage(ctx context.Context, request *policy.Request) (Usage, error) {
	e.introduce(ctx)
	c := e.callOf(&Check{Request: *request}, nil)
	defer c.recycle()
	if err := c.match(e.now()); err != nil {
		return Usage{}, err
	}
	m := c.principal()
	usage := Usage{Reason: Reason(m.Outcome), Plan: m.Plan, PolicyVersion: m.Version}
	if m.Outcome == policy.TenantSuspended || m.Unmatched {
		usage.Reason = ReasonOK
	}
	if usage.Reason != ReasonOK {
		return usage, nil
	}

	c.claims = c.claims[:0]
	for _, a := range e.config.History.Accounts(m.Tenant, c.now) {
		if a.Limit.Kind != policy.Quota || a.Limit.Mode == policy.Shadow || a.Tenant != m.Tenant {
			continue
		}
		if len(a.Limit.Per) > 0 {
			i := slices.IndexFunc(m.Limits, func(b policy.Applied) bool { return b.Limit.Name == a.Limit.Name })
			if i < 0 {
				continue
			}
			a = m.Limits[i]
		}
		a.Units = 0
		c.claim(0, &a)
	}
	c.describeAll()
	for _, stage := range c.stages() {
		for part := range slices.Chunk(stage, counter.MaxClaims) {
			usage.Degraded = c.read(ctx, part, &usage) || usage.Degraded
		}
	}
	return usage, nil
}

// read adds the stage's quotas to the usage, and reports whether Redis could not vouch for one.
func (c *call) read(ctx context.Context, stage []*claim, usage *Usage) (degraded bool) {
	look := counter.Take{Look: true}
	if stage[0].local {
		look.Claims = c.claimsOf(stage)
		outcome, err := c.enforcer.local.Take(ctx, look)
		for i, r := range outcome.Results {
			usage.add(stage[i], c.now, r.Used, r.Granted, r.Repaid)
		}
		return err != nil
	}
	f := c.launch(ctx, stage, look)
	for _, cl := range stage {
		a := cl.account
		a.shard.mu.Lock()
		seen, used := a.seen(), a.used()
		a.shard.mu.Unlock()
		if f == nil || f.outcome.Unproven || len(f.stakes) < len(stage) {
			degraded, used = true, seen.Used+c.enforcer.book.Debt(cl.AccountWindow).Spent
		}
		usage.add(cl, c.now, used, seen.Granted, seen.Repaid)
	}
	return degraded
}

func (u *Usage) add(cl *claim, now policy.Instant, used, granted, repaid int64) {
	q := QuotaUsage{
		AccountWindow: cl.account.key.AccountWindow, Meter: cl.applied.Limit.Meter, Reset: cl.status(now).Reset,
		Quota: cl.Terms.Quota, Cap: cl.Terms.Cap(granted, repaid), Used: used,
		Split: cl.Terms.Split(used, policy.Split{}, granted, repaid),
	}
	if cl.Split {
		q.Cap = cl.account.shareSeen().Of(q.Cap)
	}
	q.Remaining = max(0, q.Cap-used)
	u.Quotas = append(u.Quotas, q)
}
