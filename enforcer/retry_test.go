package enforcer_test

import (
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

func spending(used usage) enforcer.Check {
	return enforcer.Check{Request: policy.Request{Tenant: "acme", Usage: used}}
}

func (n *node) report(used usage) {
	n.world.t.Helper()
	check := spending(used)
	check.Happened = true
	want(n.world.t, "a report", n.check(check).Allowed, true)
}

// grant gives acme credit on its limit l, from some time after now.
func (w *world) grant(units int64, after time.Duration) {
	w.t.Helper()
	from := w.now().Add(after)
	must(w.t, w.history.AddGrant(policy.Grant{Tenant: "acme", ID: from.String(), Limit: "l", Meter: policy.Requests, Units: units, At: from, Expires: policy.Forever}))
	must(w.t, w.store.(*counter.Memory).PositionsRestoredIn(w.t.Context(), counter.AllBuckets()))
}

// Each wait is also tried: the call is denied until just before its end, and allowed then.
func TestRetryAfterIsWhenTheCallFits(t *testing.T) {
	t.Parallel()
	const never, midnight, nextMonth = 0, 12 * time.Hour, 516 * time.Hour
	credit := func(units int64) func(*world) { return func(w *world) { w.grant(units, 0) } }
	override := func(units int64, lasts time.Duration) func(*world) {
		return func(w *world) { w.virtual.Add(-1); w.control(policy.Override, units, lasts) }
	}
	// later adds to a setup a grant that starts in two hours.
	later := func(units int64, setup func(*world)) func(*world) {
		return func(w *world) { setup(w); w.grant(units, 2*time.Hour) }
	}
	nothing := func(*world) {}
	for name, c := range map[string]struct {
		limits     string
		setup      func(*world)
		used, need int64
		wait       time.Duration
	}{
		"larger than a quota":             {"l: {quota: 10/day}", nil, 0, 11, never},
		"larger than a bucket":            {"l: {rate: 10/minute, burst: 5}", nil, 0, 6, never},
		"larger than a fixed window":      {"l: {rate: 10/minute, algorithm: fixed}", nil, 0, 11, never},
		"larger than a sliding window":    {"l: {rate: 10/minute, algorithm: sliding, scope: local}", nil, 0, 11, never},
		"a quota of 0":                    {"l: {quota: 0/day}", nil, 0, 1, never},
		"a rate of 0":                     {"l: {rate: 0/minute}", nil, 0, 1, never},
		"no slots":                        {"l: {concurrency: 0}", nil, 0, 1, never},
		"a lifetime quota":                {"l: {quota: 10/lifetime}", nil, 10, 1, never},
		"a spent rate and a small quota":  {"r: {rate: 10/minute, scope: local}, l: {quota: 5/day}", nil, 10, 6, never},
		"a spent rate and a spent quota":  {"r: {rate: 10/minute, scope: local}, l: {quota: 10/day}", nil, 10, 1, midnight},
		"a whole quota":                   {"l: {quota: 10/day, overage: {max: 5}}", nil, 1, 15, midnight},
		"borrowing to repay":              {"l: {quota: 10/day, borrow: {max: 5}}", nil, 15, 12, midnight + 24*time.Hour},
		"rollover":                        {"l: {quota: 10/day, rollover: {}}", credit(1), 2, 15, midnight},
		"prepaid credit that is spent":    {"l: {quota: 0/month}", credit(20), 20, 1, never},
		"prepaid credit that is too low":  {"l: {quota: 0/month}", credit(20), 17, 4, never},
		"a quota with the credit left":    {"l: {quota: 10/month}", credit(20), 27, 13, nextMonth},
		"more than that":                  {"l: {quota: 10/month}", credit(20), 27, 14, never},
		"credit that starts later":        {"l: {quota: 0/month}", func(w *world) { w.grant(5, time.Hour) }, 0, 5, time.Hour},
		"later credit after excess":       {"l: {quota: 10/month, deny_when_spent: true}", later(2, nothing), 15, 0, 2 * time.Hour},
		"too little of it":                {"l: {quota: 10/month}", later(2, nothing), 15, 3, nextMonth},
		"later credit after overage":      {"l: {quota: 10/month, overage: {max: 5}}", later(2, credit(3)), 30, 2, 2 * time.Hour},
		"later credit when overdrawn":     {"l: {quota: 0/month}", later(2, credit(20)), 25, 2, 2 * time.Hour},
		"later credit after a raise":      {"l: {quota: 10/month, adjustable: {max: 50}}", later(20, override(50, time.Hour)), 40, 20, 2 * time.Hour},
		"later credit under a ceiling":    {"l: {quota: 10/month}", later(2, override(10, 0)), 15, 1, nextMonth},
		"a quota held at 0":               {"l: {quota: 10/day}", override(0, time.Hour), 0, 1, time.Hour},
		"a quota held at 0 past its end":  {"l: {quota: 10/day}", override(0, 50*time.Hour), 0, 1, 50 * time.Hour},
		"a quota held at 0 for good":      {"l: {quota: 10/day}", override(0, 0), 0, 1, never},
		"a lifetime quota held low":       {"l: {quota: 10/lifetime}", override(3, time.Hour), 3, 1, time.Hour},
		"held low, and spent in any case": {"l: {quota: 10/day}", override(3, time.Hour), 10, 1, midnight},
		"a raise that ends first":         {"l: {quota: 10/day, adjustable: {max: 50}}", override(50, time.Hour), 40, 20, never},
		"a rate held at 0":                {"l: {rate: 10/minute}", override(0, time.Hour), 0, 1, time.Hour},
		"a rate held low":                 {"l: {rate: 10/day, algorithm: fixed}", override(2, time.Hour), 2, 1, time.Hour},
		"slots held at 0":                 {"l: {concurrency: 5}", override(0, time.Hour), 0, 1, time.Hour},
		"either of two budgets":           {"a: {quota: 1/day, quota_mode: true}, b: {quota: 1/hour, quota_mode: true}", nil, 1, 1, time.Hour},
		"deny_when_spent on a quota":      {"l: {quota: 10/day, deny_when_spent: true}", nil, 12, 0, midnight},
		"deny_when_spent on a bucket":     {"l: {rate: 60/minute, deny_when_spent: true}", nil, 70, 0, 11 * time.Second},
		"deny_when_spent on credit":       {"l: {quota: 0/month, deny_when_spent: true}", credit(20), 25, 0, never},
	} {
		t.Run(name, func(t *testing.T) {
			w := at(t, noon, plan(c.limits))
			if c.setup != nil {
				c.setup(w)
			}
			e, check := w.enforcer(), spending(usage{"requests": c.need})
			e.report(usage{"requests": c.used})
			for _, source := range []string{"a counter's", "a cached"} {
				a := e.check(check)
				want(t, source+" answer", a.Allowed, false)
				want(t, source+" wait", a.RetryAfter, c.wait)
			}
			if c.wait == never {
				w.pass(40 * 24 * time.Hour)
				want(t, "much later", e.check(check).Allowed, false)
				return
			}
			w.pass(c.wait - time.Millisecond)
			want(t, "just before", e.check(check).Allowed, false)
			w.pass(time.Millisecond)
			want(t, "after the wait", e.check(check).Allowed, true)
		})
	}
}

func TestRetryAfterKnowsOfAScheduledPlan(t *testing.T) {
	t.Parallel()
	w := at(t, noon, "default_plan: p\nplans: {p: {limits: {l: {quota: 0/month}}}, big: {limits: {l: {quota: 9/month}}}}")
	must(t, w.history.AddRecord(policy.TenantRecord{Tenant: "acme", Plan: "big", At: w.now().Add(time.Hour)}))
	want(t, "wait", w.enforcer().check(acme).RetryAfter, time.Hour)
}
