package credit

import (
	"quotaledger/ledger"
	"quotaledger/policy"
)

// rollovers returns what the account's windows have passed on by an instant. statements are those of its
// windows with usage or a repayment, oldest first and filled without credit.
func rollovers(h *policy.History, a ledger.Account, statements []ledger.Statement, until policy.Instant) (grants []Grant) {
	if !h.RollsOver(a.Tenant, a.Limit) {
		return nil
	}
	from, filled := firstRecord(h, a.Tenant), make(map[policy.Window]ledger.Statement, len(statements))
	for _, s := range statements {
		if filled[s.Window] = s; s.Used > 0 {
			from = min(from, s.Window.Start)
		}
	}
	for at := from; at < until; {
		quota, found := h.Quota(a.Tenant, a.Limit, at)
		change := h.NextChange(a.Tenant, at)
		if !found || quota.Window.End > change {
			at = change
			continue
		}
		s := filled[quota.Window]
		if g, passes := passedOn(h, a, quota.Window, &s); passes && g.At <= until {
			grants = append(grants, g)
		}
		// Only the first window after a change can have an older shape, so the rest need no visit unless they roll over.
		at = quota.Window.End
		if next, _ := h.Quota(a.Tenant, a.Limit, at); at < change && next.Limit.RolloverWindows == 0 {
			at = change
		}
	}
	return grants
}

// passedOn returns the grant that a window makes of its unused allowance, by the quota as it is at the
// window's end. Before the tenant's first record, only a window with usage makes one.
func passedOn(h *policy.History, a ledger.Account, w policy.Window, s *ledger.Statement) (g Grant, passes bool) {
	quota, found := h.Quota(a.Tenant, a.Limit, w.End-1)
	if !found || quota.Window != w || quota.Limit.RolloverWindows == 0 || s.Used == 0 && w.End <= firstRecord(h, a.Tenant) {
		return Grant{}, false
	}
	if record, _ := h.Tenant(a.Tenant, w.End-1); record.Status == policy.Closed {
		return Grant{}, false
	}
	l := quota.Limit
	// A quota that gains or loses its `per` keys counts in other accounts.
	if (len(l.Per) == 0) != (a.Subject == "") {
		return Grant{}, false
	}
	units := min(l.RolloverMax, quota.Terms.Allowance(s.Granted, s.Repaid)-(s.Included-s.Credited))
	return Grant{Rollover: true, Left: units, Grant: policy.Grant{
		Tenant: a.Tenant, ID: "rollover:" + w.End.String(), Limit: a.Limit, Subject: a.Subject, Meter: l.Meter, Currency: l.Currency,
		Units: units, At: w.End, Expires: windowsLater(h, a, w, l.RolloverWindows), Made: w.End,
	}}, units > 0
}

// windowsLater returns the end of the nth window after w. Where the quota is gone or has become a lifetime, windows keep their length.
func windowsLater(h *policy.History, a ledger.Account, w policy.Window, n int) policy.Instant {
	for range n {
		next := policy.Window{Start: w.End, End: min(policy.Forever, 2*w.End-w.Start)}
		if quota, found := h.Quota(a.Tenant, a.Limit, w.End); found && quota.Window.End != policy.Forever {
			next.End = quota.Window.End
		}
		w = next
	}
	// A window's usage is not divided at a rollover's end, so one that would end within a window lasts through it.
	if quota, found := h.Quota(a.Tenant, a.Limit, w.End-1); found && quota.Window.End != policy.Forever {
		return max(w.End, quota.Window.End)
	}
	return w.End
}

// firstRecord is Forever for a tenant that has none.
func firstRecord(h *policy.History, tenant string) policy.Instant {
	if at, known := h.FirstRecord(tenant); known {
		return at
	}
	return policy.Forever
}
