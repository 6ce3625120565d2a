package enforcer_test

import (
	"fmt"
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// live moves the virtual clock a tick at a time, so that the enforcers renew as they do when they run.
func (w *world) live(d time.Duration) {
	const tick = 100 * time.Millisecond
	for range d / tick {
		w.pass(tick)
	}
	w.virtual.Add(1) // A take of the same instant as a renewal may have come before it.
}

// leasing returns an enforcer that has allowed a check three times, and has held the rest of its lease for two seconds.
func (w *world) leasing(check enforcer.Check) *node {
	w.t.Helper()
	e := w.enforcer()
	w.live(time.Second)
	want(w.t, "allowed", e.allowed(check, 3), 3)
	w.live(2 * time.Second)
	return e
}

func ofTokens(n int64) enforcer.Check {
	return enforcer.Check{Request: policy.Request{Tenant: "acme", Usage: map[string]int64{"tokens": n}}}
}

func TestATenantThatCallsOnceASecondRarelyCallsRedis(t *testing.T) {
	t.Parallel()
	reservation := ofTokens(500)
	reservation.Reserve = true
	for _, c := range []struct {
		limits string
		check  enforcer.Check
		most   uint64
	}{
		{"r: {rate: 1000/second}, q: {quota: 100000/day}", acme, 20},
		{"r: {rate: 1000/minute, algorithm: sliding}", acme, 15},
		{"r: {rate: 10000/hour, algorithm: fixed}", acme, 15},
		{"r: {rate: 100/second}", acme, 22},
		{"r: {rate: 1000000/minute, meter: tokens}, q: {quota: 100000000/day, meter: tokens}", reservation, 20},
	} {
		w := at(t, noon, plan(c.limits))
		e := w.enforcer()
		for range 120 {
			w.live(time.Second)
			want(t, "allowed under "+c.limits, e.check(c.check).Allowed, true)
		}
		if calls := e.Stats().RedisCalls; calls > c.most {
			t.Errorf("120 checks under %s made %d calls to Redis, give-backs included", c.limits, calls)
		}
	}
}

func TestALastingLeaseIsBackBeforeItsCounterIsSealed(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("q: {quota: 100000/day}"))
	e := w.enforcer(func(c *enforcer.Config) { c.SealEvery = 10 * time.Second })
	w.live(time.Second)
	want(t, "allowed", e.allowed(acme, 3), 3)
	w.live(9 * time.Second)
	want(t, "in Redis with the lease", w.inRedis("q"), 6)
	w.live(900 * time.Millisecond)
	want(t, "in Redis", w.inRedis("q"), 3)
}

func TestALastingLeaseIsBackWithinASecondOf(t *testing.T) {
	t.Parallel()
	repair := func(w *world, r counter.Repair) {
		quota, _ := w.history.Quota("acme", "q", w.now())
		read, err := w.store.Read(t.Context(), []ledger.AccountWindow{{Account: ledger.Account{Tenant: "acme", Limit: "q"}, Window: quota.Window}})
		must(t, err)
		r.Read, r.WrittenKnown = read[0], true
		_, err = w.store.Repair(t.Context(), []counter.Repair{r})
		must(t, err)
	}
	for name, c := range map[string]struct {
		event func(w *world)
		used  int64
	}{
		"nothing":            {func(*world) {}, 6},
		"a small take":       {func(w *world) { w.enforcer().check(ofTokens(400)) }, 406},
		"half the room used": {func(w *world) { w.enforcer().check(ofTokens(600)) }, 603},
		"a denial":           {func(w *world) { w.enforcer().check(ofTokens(997)) }, 3},
		"a top-up":           {func(w *world) { repair(w, counter.Repair{Granted: 5}) }, 3},
		"an import":          {func(w *world) { repair(w, counter.Repair{Total: 10, Written: 10}) }, 13},
		"a read of usage": {func(w *world) {
			_, err := w.enforcer().Usage(t.Context(), &acme.Request)
			must(t, err)
		}, 3},
		"a settlement far above its estimate": {func(w *world) {
			e, reservation := w.enforcer(), ofTokens(1)
			reservation.Reserve = true
			e.settle(e.check(reservation).Ticket, map[string]int64{"tokens": 2000})
		}, 2003},
		"a renewal by an enforcer that makes no recalls": {func(w *world) {
			_, err := w.store.Renew(t.Context(), counter.Renewal{Live: "older"})
			must(t, err)
		}, 3},
	} {
		w := at(t, noon, plan("q: {quota: 1000/day, meter: tokens}"))
		w.leasing(ofTokens(1))
		want(t, "in Redis before "+name, w.inRedis("q"), 6)
		c.event(w)
		w.live(700 * time.Millisecond)
		want(t, "in Redis after "+name, w.inRedis("q"), c.used)
	}
}

func TestAChangeOfALimitBringsItsLeasesBack(t *testing.T) {
	t.Parallel()
	for _, credit := range []bool{false, true} {
		for _, elsewhere := range []bool{false, true} {
			w := at(t, noon, plan("l: {quota: 1000/day, adjustable: {max: 2000}}"))
			if credit {
				must(t, w.history.AddGrant(policy.Grant{Tenant: "acme", ID: "g", Limit: "l", Meter: policy.Requests, Units: 500, At: w.now(), Expires: policy.Forever}))
				must(t, w.store.(*counter.Memory).PositionsRestoredIn(t.Context(), counter.AllBuckets()))
			}
			e := w.leasing(acme)
			want(t, "in Redis with the lease", w.inRedis("l"), 6)
			if w.control(policy.Override, 10, 0); elsewhere {
				w.live(100 * time.Millisecond)
				e = w.enforcer()
			}
			want(t, fmt.Sprint("allowed with credit ", credit, " at another enforcer ", elsewhere), e.allowed(acme, 20), 7)
		}
	}
}

func TestADeniedRateRecallsItsLeases(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("r: {rate: 1000/hour, algorithm: sliding, meter: tokens}"))
	w.leasing(ofTokens(1))
	other := w.enforcer()
	want(t, "allowed all that is unspent, at once", other.check(ofTokens(997)).Allowed, false)
	w.live(time.Second)
	want(t, "allowed it a second later", other.check(ofTokens(997)).Allowed, true)
}

func TestALastingLeaseEndsWithinASecondWithoutAProvenRedis(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*world){
		"cut off": func(w *world) { w.wire.cut.Store(true) },
		"wiped":   func(w *world) { w.store.(*counter.Memory).Flush() },
	} {
		w := at(t, noon, plan("q: {quota: 1000/day}"))
		e := w.leasing(acme)
		fault(w)
		want(t, "degraded as Redis is "+name, e.check(acme).Degraded, false)
		w.live(time.Second)
		want(t, "degraded a second after it was "+name, e.check(acme).Degraded, true)
	}
}

func TestAnswersFromALastingLeaseCountDown(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("r: {rate: 1000/second}"))
	e := w.leasing(acme)
	for _, remaining := range []int64{999, 998} {
		want(t, "remaining of a bucket that had drained", e.check(acme).Limits[0].Remaining, remaining)
	}

	w = at(t, noon, plan("q: {quota: 1000000/day, meter: tokens}"))
	reservation := ofTokens(100)
	reservation.Reserve = true
	e = w.leasing(reservation)
	calls, ticket := e.Stats().RedisCalls, e.check(reservation).Ticket
	want(t, "calls to Redis for a reservation", e.Stats().RedisCalls-calls, 0)
	e.settle(ticket, map[string]int64{"tokens": 10})
	want(t, "remaining after a refund", e.check(reservation).Limits[0].Remaining, 1000000-300-10-100)
}
