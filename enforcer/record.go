package enforcer

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

var errStale = errors.New("the enforcer is too slow to record a grant before it expires")

// draft is a call's entry. Its parts are reused from call to call.
type draft struct {
	entry      ledgerv1.Entry
	body       ledgerv1.Entry_Decision
	decision   ledgerv1.Decision
	charges    []*draftCharge
	amounts    []*ledgerv1.Amount
	attributes []*ledgerv1.Attribute
	// stamp is the call's method of that name, bound once.
	stamp func(seq uint64, at policy.Instant) (*ledgerv1.Entry, error)
}

type draftCharge struct {
	ledgerv1.Charge
	tally ledgerv1.Tally
	terms ledgerv1.Terms
	claim *claim
}

func newCall(e *Enforcer) *call {
	c := &call{enforcer: e}
	c.draft.body.Decision = &c.draft.decision
	c.draft.entry.Body = &c.draft.body
	c.draft.stamp = c.stamp
	return c
}

// principal is the part that the entry speaks of: the first that names a tenant.
func (c *call) principal() *policy.Match { return c.matches[c.principalPart()] }

func (c *call) principalPart() int {
	return max(0, slices.IndexFunc(c.matches, func(m *policy.Match) bool { return m.Tenant != "" }))
}

func (c *call) reason() Reason {
	switch {
	case c.outcome != policy.OK:
		return Reason(c.outcome)
	case c.denied == nil:
		return ReasonOK
	case c.wait.timedOut:
		return ReasonQueueTimeout
	}
	return c.denied.reason()
}

func (cl *claim) reason() Reason {
	if cl.refusal != "" {
		return ReasonUnavailable
	}
	return Reason(cl.applied.Limit.Kind)
}

// record journals the decision, and returns the number of its entry.
func (c *call) record() (uint64, error) {
	c.write()
	if seq, folded := c.fold(); folded {
		return seq, nil
	}
	seq, err := c.enforcer.config.Journal.Append(c.enforcer.now(), c.draft.stamp)
	if err == nil {
		c.openFold(seq)
	}
	return seq, err
}

// write fills in all of the entry that does not depend on its place in the stream.
func (c *call) write() {
	part := c.principalPart()
	m, d := c.matches[part], &c.draft.decision
	reason := c.reason()
	*d = ledgerv1.Decision{
		Allowed: reason == ReasonOK, Reason: string(reason), PolicyVersion: m.Version, Calls: 1, Plan: m.Plan,
		Priority: c.options.Priority, TraceId: c.options.TraceID, Repeat: c.repeat,
		Limits: d.Limits[:0], ShadowDeniedBy: d.ShadowDeniedBy[:0], SoftExceeded: d.SoftExceeded[:0],
		Usage: d.Usage[:0], Attributes: d.Attributes[:0],
	}
	if c.denied != nil {
		d.DeniedBy = c.denied.Limit
	}
	if c.wait.limit != nil {
		d.QueuedBy, d.QueuedMs = c.wait.limit.Name, uint32((c.wait.spent+time.Millisecond-1)/time.Millisecond)
	}
	c.writeRequest(part)
	c.draft.entry.Tenant, c.draft.entry.Charges = m.Tenant, c.draft.entry.Charges[:0]
	for i := range c.claims {
		cl := &c.claims[i]
		d.Limits = append(d.Limits, cl.Limit)
		d.CounterSource = max(d.CounterSource, cl.source)
		switch mode := cl.applied.Limit.Mode; {
		case cl.over && mode == policy.Shadow:
			d.ShadowDeniedBy = append(d.ShadowDeniedBy, cl.Limit)
		case cl.over && mode == policy.Soft && d.Allowed:
			d.SoftExceeded = append(d.SoftExceeded, cl.Limit)
		}
		if d.Allowed && cl.Kind == counter.Quota && c.units(cl) != 0 {
			c.writeCharge(cl)
		}
		d.Reserved = d.Reserved || d.Allowed && c.reserves(cl)
	}
	d.Reserved = d.Reserved || d.Allowed && c.options.Reserve && !c.options.NeverSettles
	d.Degraded = d.CounterSource == fromAllowance
}

// writeRequest takes each field, meter and attribute from the principal part, or else the first that has it.
func (c *call) writeRequest(principal int) {
	draft, d := &c.draft, &c.draft.decision
	for n := range c.matches {
		i := (principal + n) % len(c.matches)
		m := c.matches[i]
		d.App, d.Endpoint, d.Method = cmp.Or(d.App, m.App), cmp.Or(d.Endpoint, m.Endpoint), cmp.Or(d.Method, c.parts[i].Method)
		for _, amount := range m.Usage {
			if n > 0 && slices.ContainsFunc(d.Usage, func(a *ledgerv1.Amount) bool { return a.Meter == amount.Meter }) {
				continue
			}
			a := reuse(&draft.amounts, len(d.Usage))
			a.Meter, a.Units = amount.Meter, amount.Units
			if c.parts[i].Look {
				a.Units = 0
			} else if c.parts[i].Refund {
				a.Units = -a.Units
			}
			d.Usage = append(d.Usage, a)
		}
		for _, attribute := range m.Attributes {
			if n > 0 && slices.ContainsFunc(d.Attributes, func(a *ledgerv1.Attribute) bool { return a.Key == attribute.Key }) {
				continue
			}
			a := reuse(&draft.attributes, len(d.Attributes))
			a.Key, a.Value = attribute.Key, attribute.Value
			d.Attributes = append(d.Attributes, a)
		}
	}
	if len(c.matches) > 1 {
		slices.SortFunc(d.Usage, func(a, b *ledgerv1.Amount) int { return cmp.Compare(a.Meter, b.Meter) })
		slices.SortFunc(d.Attributes, func(a, b *ledgerv1.Attribute) int { return cmp.Compare(a.Key, b.Key) })
	}
}

// reuse returns the pool's element i, which is at most one past its end.
func reuse[T any](pool *[]*T, i int) *T {
	if i == len(*pool) {
		*pool = append(*pool, new(T))
	}
	return (*pool)[i]
}

func (c *call) writeCharge(cl *claim) {
	entry := &c.draft.entry
	charge := reuse(&c.draft.charges, len(entry.Charges))
	charge.fill(cl, c.units(cl))
	if c.options.IdempotencyKey != "" {
		charge.Tally = ledger.NamedTally(ledger.ByKey, digest(c.keyName()), charge.Units)
	}
	entry.Charges = append(entry.Charges, &charge.Charge)
}

// fill is ledger.NewCharge without its allocations.
func (d *draftCharge) fill(cl *claim, units int64) {
	t := &cl.Terms
	d.claim = cl
	d.terms = ledgerv1.Terms{
		SinceUs: int64(t.Since), PolicyVersion: t.PolicyVersion, Plan: t.Plan,
		Quota: t.Quota, BorrowMax: t.BorrowMax, Repay: t.Repay, OverageMax: t.OverageMax,
	}
	d.Charge = ledgerv1.Charge{
		Tenant: cl.Tenant, Limit: cl.Limit, Subject: cl.Subject, Shadow: cl.Shadow,
		WindowStartUs: int64(cl.Window.Start), WindowEndUs: int64(cl.Window.End),
		Day: int32(cl.applied.Day), Meter: cl.applied.Limit.Meter, Units: units,
		Epoch: uint64(cl.grant.epoch), Approximate: cl.source == fromAllowance, Tally: &d.tally, Terms: &d.terms,
	}
	if cl.local {
		d.Epoch = 0
	}
}

// stamp runs in the stream's order. It lets an entry spend a grant only before the grant expires and
// within its window and day: a true up counts on that. Nothing can fail after it, so the tallies are safe to count.
func (c *call) stamp(seq uint64, at policy.Instant) (*ledgerv1.Entry, error) {
	draft := &c.draft
	if draft.decision.Allowed && !c.spendable(at) {
		c.stale = true
		c.enforcer.floor.Store(int64(at))
		return nil, errStale
	}
	for _, charge := range draft.charges[:len(draft.entry.Charges)] {
		if cl := charge.claim; charge.Tally == &charge.tally {
			of := tallyKey{terms: cl.Terms, epoch: ledger.Epoch(charge.Epoch), day: cl.applied.Day, approximate: charge.Approximate}
			cl.account.tally.add(of, seq, charge.Units, &charge.tally)
		}
	}
	return &draft.entry, nil
}

func (c *call) spendable(at policy.Instant) bool {
	const minute = policy.Instant(time.Minute / time.Microsecond)
	for i := range c.claims {
		cl := &c.claims[i]
		if cl.source == undecided || cl.grant.units > 0 && at > cl.grant.expires {
			return false
		}
		// Windows and days begin on whole minutes.
		if cl.Kind == counter.Quota && at/minute != c.now/minute {
			if day, _ := c.enforcer.config.History.Day(cl.Tenant, at); day != cl.applied.Day || !cl.Window.Contains(at) {
				return false
			}
		}
	}
	return true
}
