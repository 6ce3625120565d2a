package counter_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	"quotaledger/test/storetest"
)

// creditHistory has the tenant acme, from the instant `future`, on a plan with the one limit `calls`.
func creditHistory(t *testing.T, limit string) *policy.History {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte("plans: {p: {limits: {calls: "+limit+"}}}\ntenants: {acme: {plan: p}}"))
	check(t, err)
	h := policy.NewHistory(policy.PrivateKey{})
	check(t, h.AddRelease(policy.Release{Version: 1, Effective: future, Policy: p}))
	return h
}

func grant(id string, units int64, at, expires policy.Instant) policy.Grant {
	return policy.Grant{Tenant: "acme", ID: id, Limit: "calls", Meter: policy.Requests, Units: units, At: at, Expires: expires}
}

func claimAt(h *policy.History, at policy.Instant, need int64) counter.Claim {
	a, _ := h.Quota("acme", "calls", at)
	return counter.Claim{
		AccountWindow: ledger.AccountWindow{Account: ledger.Account{Tenant: "acme", Limit: "calls"}, Window: a.Window},
		Terms:         a.Terms, Credit: a.Credit, Need: need,
	}
}

// creditRun is one account on counters in memory, with no reconciler.
type creditRun struct {
	*testing.T
	history *policy.History
	memory  *counter.Memory
	now     policy.Instant
}

func newCreditRun(t *testing.T, limit string, grants ...policy.Grant) *creditRun {
	t.Helper()
	r := &creditRun{T: t, history: creditHistory(t, limit), now: future}
	r.memory = counter.NewMemory(func() policy.Instant { return r.now }, rand.Uint64)
	for _, g := range grants {
		check(t, r.history.AddGrant(g))
	}
	return r
}

func (r *creditRun) calls(tries int) int {
	return allowed(r.T, r.memory, tries, claimAt(r.history, r.now, 1))
}

const day = 24 * time.Hour

func TestCreditOutlivesItsWindowWithoutAReconciler(t *testing.T) {
	r := newCreditRun(t, "{quota: 10/day}", grant("pack", 100, future, policy.Forever))
	want(t, "the first day", r.calls(40), 40)
	r.now = r.now.Add(40 * day)
	want(t, "the allowance and what is left", r.calls(200), 10+70)
	r.now = r.now.Add(day)
	want(t, "the allowance alone", r.calls(200), 10)
}

func TestTheGrantThatExpiresFirstIsDrawnFirst(t *testing.T) {
	r := newCreditRun(t, "{quota: 0/lifetime}", grant("late", 50, future, policy.Forever), grant("soon", 30, future, future.Add(time.Hour)))
	want(t, "before the expiry", r.calls(20), 20)
	r.now = r.now.Add(time.Hour)
	want(t, "after it", r.calls(200), 50)
}

func TestARefundFromBeforeAnExpiryIsNotSpentAfterIt(t *testing.T) {
	r := newCreditRun(t, "{quota: 0/lifetime}", grant("soon", 30, future, future.Add(time.Minute)), grant("late", 5, future, policy.Forever))
	reserved := claimAt(r.history, r.now, 30)
	o := take(t, r.memory, reserved)
	r.now = r.now.Add(time.Minute)
	want(t, "after the expiry", r.calls(2), 2)
	_, err := r.memory.Settle(t.Context(), counter.Settlement{
		Ticket: "t", Tenant: "acme", Until: r.now, Changes: []counter.Change{{Claim: reserved, Units: -25, Epoch: o.Results[0].Epoch, At: o.Now}},
	})
	check(t, err)
	want(t, "after the refund", r.calls(100), 3)
}

func TestATopUpDoesNotPayForEarlierExcess(t *testing.T) {
	r := newCreditRun(t, "{quota: 0/lifetime}", grant("first", 10, future, policy.Forever))
	happened := claimAt(r.history, r.now, 17)
	happened.Mode = counter.Force
	take(t, r.memory, happened)
	lagging := r.history.Clone()
	r.now = r.now.Add(time.Second)
	check(t, r.history.AddGrant(grant("second", 5, r.now, policy.Forever)))
	want(t, "the top-up", r.calls(2), 2)
	want(t, "an enforcer that has not heard of it", allowed(t, r.memory, 9, claimAt(lagging, r.now, 1)), 0)
	want(t, "the rest", r.calls(9), 3)
}

func TestAVoidedGrantCannotBeDrawn(t *testing.T) {
	g := grant("mistake", 100, future, policy.Forever)
	r := newCreditRun(t, "{quota: 0/lifetime}", g)
	want(t, "before", r.calls(3), 3)
	g.Voided = true
	check(t, r.history.AddGrant(g))
	want(t, "after", r.calls(3), 0)
}

func TestACheckOfAnEndedWindowGetsNoCreditThatHasMovedOn(t *testing.T) {
	r := newCreditRun(t, "{quota: 0/day}", grant("pack", 10, future, policy.Forever))
	want(t, "the first day", r.calls(4), 4)
	late := claimAt(r.history, r.now, 1)
	r.now = r.now.Add(day)
	want(t, "the second", r.calls(9), 6)
	want(t, "a check from before midnight", allowed(t, r.memory, 9, late), 0)
}

func TestAClockThatIsAheadDoesNotMoveCreditOn(t *testing.T) {
	r := newCreditRun(t, "{quota: 0/day}", grant("pack", 10, future, policy.Forever))
	want(t, "a check of next week", allowed(t, r.memory, 3, claimAt(r.history, r.now.Add(7*day), 1)), 0)
	want(t, "today", r.calls(20), 10)
}

func TestUnusedAllowanceRollsOverWithoutAReconciler(t *testing.T) {
	r := newCreditRun(t, "{quota: 10/day, rollover: {max: 6, windows: 2}}")
	want(t, "the first day", r.calls(7), 7)
	r.now = r.now.Add(2 * day)
	want(t, "the third, after an idle one", r.calls(14), 14)
	r.now = r.now.Add(day)
	want(t, "the fourth: 3 and 1 of 6 were drawn", r.calls(99), 10+5)
	r.now = r.now.Add(30 * day)
	want(t, "after a month", r.calls(99), 10+6+6)
}

func TestNoGrantIsDrawnUntilPositionsAreRestored(t *testing.T) {
	r := newCreditRun(t, "{quota: 0/lifetime}", grant("pack", 10, future, policy.Forever))
	r.memory.Flush()
	check(t, counter.Assume(t.Context(), r.memory))
	want(t, "proven by a reconciler that knows of no grant", r.calls(3), 0)
	check(t, r.memory.PositionsRestoredIn(t.Context(), counter.AllBuckets()))
	want(t, "restored", r.calls(30), 10)
}

func TestRacingTakesSpendEachGrantOnce(t *testing.T) {
	url, h := storetest.Redis(t).URL, creditHistory(t, "{quota: 0/lifetime}")
	stores := []*counter.Redis{open(t, url), open(t, url), open(t, url)}
	check(t, counter.Assume(t.Context(), stores[0]))
	check(t, stores[0].PositionsRestoredIn(t.Context(), counter.AllBuckets()))
	var admitted atomic.Int64
	now := func() policy.Instant { return policy.InstantOf(time.Now()) }
	spend := func(r *counter.Redis) bool {
		// A take that others keep overtaking fails, and has spent nothing.
		o, _ := r.Take(t.Context(), counter.Take{Claims: []counter.Claim{claimAt(h, now(), 3)}})
		if o.Allowed {
			admitted.Add(3)
		}
		return o.Allowed
	}
	var racing sync.WaitGroup
	for _, r := range stores {
		racing.Go(func() {
			for i := range 40 {
				if i%10 == 0 {
					_ = h.AddGrant(grant(string(rune('a'+i/10)), 60, now(), policy.Forever)) // Each grant is added three times, and counts once.
				}
				spend(r)
			}
		})
	}
	racing.Wait()
	for spend(stores[0]) {
		continue
	}
	want(t, "admitted", admitted.Load(), 4*60)
}

func TestAHundredMillionDollarsAreCountedToTheBillionth(t *testing.T) {
	r := open(t, storetest.Redis(t).URL)
	check(t, counter.Assume(t.Context(), r))
	c := quota("acme", 100_000_000*policy.Billionths+1, policy.MaxMoneyAmount-1)
	want(t, "calls of nearly a million", allowed(t, r, 101, c), 100)
	c.Need = 1
	want(t, "calls of a billionth", allowed(t, r, 110, c), 101)
}
