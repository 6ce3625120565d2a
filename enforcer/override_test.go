package enforcer_test

import (
	"fmt"
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// control puts an override or a reset of acme's limit l in force now.
func (w *world) control(kind policy.ControlKind, units int64, lasts time.Duration) {
	w.t.Helper()
	now := policy.Instant(w.virtual.Add(1))
	c := policy.Control{Kind: kind, Tenant: "acme", ID: fmt.Sprint(now), Limit: "l", Units: units, At: now}
	if lasts > 0 {
		c.Expires = now.Add(lasts)
	}
	c, err := w.history.CheckControl(c)
	must(w.t, err)
	must(w.t, w.history.AddControl(c))
}

func TestAnOverrideDropsLeasesAndCachedDenials(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"quota: 10000/day", "rate: 10000/day, algorithm: fixed", "concurrency: 10000"} {
		w := at(t, noon, plan("l: {"+limit+", adjustable: {max: 20000}}"))
		n := w.enforcer()
		want(t, limit+": before", n.allowed(acme, 200), 200)
		w.control(policy.Override, 0, 0)
		want(t, limit+": at 0", n.allowed(acme, 5), 0)
		w.pass(time.Second)
		w.control(policy.Override, 210, 2*time.Second)
		want(t, limit+": at 210", n.allowed(acme, 50), 10)
		want(t, limit+": the limit in the answer", n.check(acme).Limits[0].Max, 210)
		w.pass(2*time.Second - time.Millisecond)
		want(t, limit+": just before it expires", n.allowed(acme, 5), 0)
		w.virtual.Add(1000)
		want(t, limit+": once it has", n.allowed(acme, 5), 5)
	}
}

func TestUsageShowsAnOverriddenCap(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("l: {quota: 10/lifetime, precision: exact, adjustable: {max: 50}}"))
	n := w.enforcer()
	usage := func() [3]int64 {
		u, err := n.Usage(t.Context(), &acme.Request)
		must(t, err)
		return [3]int64{u.Quotas[0].Cap, u.Quotas[0].Remaining, u.Quotas[0].Included}
	}
	w.control(policy.Override, 4, 0)
	want(t, "lowered", n.allowed(acme, 9), 4)
	want(t, "its cap, what remains and what is included", usage(), [3]int64{4, 0, 4})
	w.control(policy.Override, 30, 0)
	want(t, "raised", n.allowed(acme, 20), 20)
	want(t, "its cap, what remains and what is included", usage(), [3]int64{30, 6, 24})
}

func TestACeilingCoversCreditAndARaiseComesAfterIt(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("l: {quota: 5/day, adjustable: {max: 40}}"))
	must(t, w.history.AddGrant(policy.Grant{Tenant: "acme", ID: "g", Limit: "l", Meter: policy.Requests, Units: 20, At: w.now(), Expires: policy.Forever}))
	must(t, w.store.(*counter.Memory).PositionsRestoredIn(t.Context(), counter.AllBuckets()))
	n := w.enforcer()
	w.control(policy.Override, 12, 0)
	want(t, "under a ceiling within the credit", n.allowed(acme, 50), 12)
	w.control(policy.Override, 40, time.Hour)
	want(t, "under one beyond it", n.allowed(acme, 50), 28)
	w.pass(24 * time.Hour)
	want(t, "the next day, with the credit spent", n.allowed(acme, 50), 5)
}

func TestAResetGivesTheRoomBack(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"quota: 10/day", "rate: 10/day", "rate: 10/day, algorithm: sliding", "concurrency: 10", "quota: 10/day, scope: local"} {
		w := at(t, noon, plan("l: {"+limit+"}"))
		n := w.enforcer()
		want(t, limit+": at first", n.allowed(acme, 20), 10)
		w.control(policy.Reset, 10, 0)
		want(t, limit+": after a reset", n.allowed(acme, 20), 10)
		w.control(policy.Override, 4, 0)
		w.control(policy.Reset, 20, 0)
		want(t, limit+": after another, under an override", n.allowed(acme, 20), 4)
	}
}

func TestATicketFromBeforeAResetFreesNoLaterSlot(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("l: {concurrency: 1}"))
	n := w.enforcer()
	earlier := n.check(acme).Ticket
	w.control(policy.Reset, 0, 0)
	later := n.check(acme).Ticket
	want(t, "settling the earlier", n.settle(earlier, nil), enforcer.SettleOK)
	want(t, "while the later is open", n.check(acme).Allowed, false)
	want(t, "settling the later", n.settle(later, nil), enforcer.SettleOK)
	want(t, "after that", n.check(acme).Allowed, true)
}

func TestAnOverrideHoldsWithoutRedisAndAfterAWipe(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"quota: 100/day", "rate: 100/day"} {
		w := at(t, noon, plan("l: {"+limit+", precision: exact}"))
		n := w.enforcer()
		w.control(policy.Override, 10, 0)
		w.wire.cut.Store(true)
		want(t, limit+": without Redis", n.allowed(acme, 50), 10)
	}
	w := at(t, noon, plan("l: {quota: 5/day, precision: exact}"))
	n := w.enforcer()
	want(t, "at first", n.allowed(acme, 9), 5)
	w.control(policy.Override, 3, 0)
	w.control(policy.Reset, 5, 0)
	want(t, "after a reset", n.allowed(acme, 1), 1)
	w.store.(*counter.Memory).Flush()
	w.prove()
	w.pass(time.Second)
	want(t, "after a wipe", n.allowed(acme, 9), 2)
}

func TestRegionsDivideAnOverride(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"rate: 100/hour", "quota: 100/day", "quota: 1/day, overage: {}", "quota: 2/day, adjustable: {max: 10}", "concurrency: 100"} {
		w, us, eu := twoRegions(t, "l: {"+limit+"}")
		w.control(policy.Override, 10, 0)
		want(t, limit, [2]int{us.allowed(acme, 20), eu.allowed(acme, 20)}, [2]int{5, 5})
		w.pass(time.Second)
		reported, err := us.counters.Demands(t.Context(), counter.Cursor{})
		must(t, err)
		stored, err := counter.ClaimOf(counter.SplitAccountOf(&reported.Demands[0].Claim))
		must(t, err)
		held, err := us.counters.Put(t.Context(), []counter.Put{{Claim: stored, Version: 1, Share: policy.Whole / 2, Lowest: policy.Whole}}, w.now())
		must(t, err)
		want(t, limit+": what a rebalancer divides", held[0].Whole, 10)
	}
}
