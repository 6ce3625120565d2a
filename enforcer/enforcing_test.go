package enforcer_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func tenant(name string) enforcer.Check { return enforcer.Check{Request: policy.Request{Tenant: name}} }

func app(name string) enforcer.Check {
	return enforcer.Check{Request: policy.Request{Tenant: "acme", App: name}}
}

// race sends the checks all at once, spread over the enforcers, and counts those allowed.
func race(nodes []*node, check enforcer.Check, times int) int {
	var allowed atomic.Int64
	var wg sync.WaitGroup
	for i := range times {
		wg.Go(func() { allowed.Add(int64(nodes[i%len(nodes)].allowed(check, 1))) })
	}
	wg.Wait()
	return int(allowed.Load())
}

func TestDenialsTakeNothingFromOtherLimits(t *testing.T) {
	t.Parallel()
	for _, precision := range []string{"leased", "exact"} {
		w := onRedis(t, plan(fmt.Sprintf("all: {quota: 10/lifetime, precision: %s}, each: {quota: 5/lifetime, per: [app]}", precision)))
		e := w.enforcer()
		want(t, "app A", e.allowed(app("a"), 8), 5)
		want(t, "app B", e.allowed(app("b"), 5), 5)
		want(t, "used", of(w.recorded().used, "all"), 10)
	}
}

func TestATenantsDenialGivesSharedUnitsBack(t *testing.T) {
	t.Parallel()
	for _, precision := range []string{"leased", "exact"} {
		w := onRedis(t, plan("own: {quota: 2/lifetime}")+"shared: {pool: {quota: 5/lifetime, precision: "+precision+"}}")
		e := w.enforcer()
		want(t, "acme", e.allowed(acme, 10), 2)
		want(t, "second", e.allowed(tenant("second"), 10), 2)
		want(t, "third", e.allowed(tenant("third"), 10), 1)
		denial := e.check(tenant("fourth"))
		want(t, "denied by", denial.DeniedBy, "pool")
		want(t, "what the tenant has left", denial.Limits[0].Remaining, 2)
	}
}

func TestThreeEnforcersRaceForAQuota(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("q: {quota: 50/lifetime}"))
	nodes := []*node{w.enforcer(), w.enforcer(), w.enforcer()}
	want(t, "allowed", race(nodes, acme, 1000), 50)
	recorded := w.recorded()
	want(t, "used", of(recorded.used, "q"), 50)
	want(t, "decisions", len(recorded.decisions), 1000)
	want(t, "in Redis", w.inRedis("q"), 50)
}

func TestLeasesNeverOverspendAndLeakNothing(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("q: {quota: 5000/day}"))
	nodes := []*node{w.enforcer(), w.enforcer(), w.enforcer()}
	allowed := race(nodes, acme, 4000)
	want(t, "allowed below the cap", allowed, 4000)
	w.pass(time.Second)
	want(t, "in Redis once the leases are back", w.inRedis("q"), 4000)
	allowed += race(nodes, acme, 2000)
	w.pass(time.Second)
	want(t, "allowed in all", allowed+nodes[0].allowed(acme, 100), 5000)
	want(t, "used", of(w.recorded().used, "q"), 5000)
}

func TestSevenCallsOverSeveralLeaseLives(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("q: {quota: 100000/day}"))
	e := w.enforcer()
	for i := range int64(7) {
		want(t, "remaining", e.check(acme).Limits[0].Remaining, 100000-i-1)
		w.pass(400 * time.Millisecond)
	}
	w.pass(time.Second)
	want(t, "used", of(w.recorded().used, "q"), 7)
	want(t, "in Redis", w.inRedis("q"), 7)
}

func TestAnIdleEnforcerGivesItsLeaseBack(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("q: {quota: 100000/lifetime}"))
	want(t, "allowed", w.enforcer().allowed(acme, 100), 100)
	w.await("Redis holds what was used", func() bool { return w.inRedis("q") == 100 })
}

func TestAHotTenantRarelyCallsRedis(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("r: {rate: 100000/second}, q: {quota: 100000000/day}"))
	e := w.enforcer()
	const checks = 15000
	for range checks / 500 {
		want(t, "allowed", e.allowed(acme, 500), 500)
		w.pass(100 * time.Millisecond)
	}
	if calls := e.Stats().RedisCalls; calls > checks/100 {
		t.Errorf("%d checks made %d calls to Redis", checks, calls)
	}
}

func TestAQuietTenantLeasesAFewChecks(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("q: {quota: 100000/day}"))
	e := w.enforcer()
	e.check(acme)
	want(t, "in Redis after a first check", w.inRedis("q"), 1)
	w.pass(2500 * time.Millisecond)
	want(t, "allowed", e.allowed(acme, 2), 2)
	want(t, "in Redis after two more", w.inRedis("q"), 6)
	w.pass(counter.LongestLease)
	e.check(acme)
	want(t, "in Redis after a long pause and one more", w.inRedis("q"), 4)
}

func TestQuietEnforcersDenyNothingBelowALimit(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("r: {rate: 100/second, algorithm: fixed}"))
	for range 6 {
		w.enforcer(func(c *enforcer.Config) { c.Enforcers = 6 })
	}
	for range 3 {
		for _, e := range w.nodes {
			want(t, "allowed", e.allowed(acme, 1), 1)
		}
		want(t, "of the rest of the window", w.nodes[0].allowed(acme, 100), 94)
		w.pass(2 * time.Second)
	}
}

func TestALeaseIsWholeNeeds(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("q: {quota: 10000/day}"))
	large := enforcer.Check{Request: policy.Request{Tenant: "acme", Usage: map[string]int64{"requests": 1000}}}
	want(t, "allowed", w.enforcer().allowed(large, 9)+w.enforcer().allowed(large, 2), 10)
}

func TestOnlyARateThatCouldBindGetsItsLeaseBack(t *testing.T) {
	t.Parallel()
	for limit, returned := range map[string]int64{
		"rate: 100000/second":                   0,
		"rate: 1000/second, algorithm: fixed":   0,
		"rate: 1000/minute":                     4,
		"rate: 1000/minute, algorithm: fixed":   4,
		"rate: 1000/minute, algorithm: sliding": 4,
		"quota: 100000/day":                     4,
	} {
		w := at(t, noon, plan("l: {"+limit+"}"))
		want(t, "allowed", w.enforcer().allowed(acme, 2), 2)
		w.pass(time.Second)
		want(t, "given back under "+limit, w.wire.returned.Load(), returned)
	}
}

func TestABucketDoesNotDoubleAtTheTurnOfAMinute(t *testing.T) {
	t.Parallel()
	w := at(t, "2026-03-10T12:00:59Z", plan("r: {rate: 60/minute, burst: 60}"))
	e := w.enforcer()
	allowed := e.allowed(acme, 60)
	w.pass(time.Second)
	want(t, "allowed", allowed+e.allowed(acme, 60), 61)
	want(t, "retry after", e.check(acme).RetryAfter, time.Second)
}

func TestALeaseEndsWithItsFixedWindow(t *testing.T) {
	t.Parallel()
	w := at(t, "2026-03-10T12:00:59.5Z", plan("r: {rate: 1000/minute, algorithm: fixed}"))
	e := w.enforcer()
	want(t, "at the end of a minute", e.allowed(acme, 300), 300)
	w.virtual.Add(600_000)
	want(t, "in the next", e.allowed(acme, 1200), 1000)
}

func TestTheTighterOfTwoLimitsDecides(t *testing.T) {
	t.Parallel()
	e := onRedis(t, plan("wide: {quota: 1000/lifetime}, tight: {quota: 10/lifetime}")).enforcer()
	want(t, "allowed", e.allowed(acme, 20), 10)
	denial := e.check(acme)
	want(t, "reason", denial.Reason, enforcer.ReasonQuota)
	want(t, "denied by", denial.DeniedBy, "tight")
	want(t, "retry after, for a lifetime quota", denial.RetryAfter, 0)
	want(t, "wide has", denial.Limits[0].Remaining, 990)
	want(t, "tight has", denial.Limits[1].Remaining, 0)
}

func TestShadowAndSoftLimitsNeverDeny(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("shadow: {quota: 1/lifetime, mode: shadow}, soft: {quota: 2/lifetime, mode: soft}, hard: {quota: 3/lifetime}"))
	want(t, "allowed", w.enforcer().allowed(acme, 5), 3)
	recorded := w.recorded()
	want(t, "allowed calls that the shadow would have denied", recorded.count(func(d *ledgerv1.Decision) bool {
		return d.GetAllowed() && slices.Equal(d.GetShadowDeniedBy(), []string{"shadow"})
	}), 2)
	want(t, "calls past the soft limit", recorded.count(func(d *ledgerv1.Decision) bool { return len(d.GetSoftExceeded()) > 0 }), 1)
	want(t, "the shadow counted", of(recorded.used, "shadow"), 1)
	want(t, "the soft limit counted", of(recorded.used, "soft"), 3)
}

func TestClocksTenSecondsApart(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("r: {rate: 4/day, burst: 4}"))
	skewed := []*node{w.enforcer(w.clock(5 * time.Second)), w.enforcer(w.clock(-5 * time.Second))}
	want(t, "allowed", race(skewed, acme, 20), 4)
	want(t, "degraded", w.recorded().count((*ledgerv1.Decision).GetDegraded), 0)
}

func TestNewTermsTakeHoldAtOnce(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("q: {quota: 10/day}"))
	e := w.enforcer()
	want(t, "used", e.allowed(acme, 8), 8)
	three := enforcer.Check{Request: policy.Request{Tenant: "acme", Usage: map[string]int64{"requests": 3}}}
	want(t, "three more, whose denial is cached", e.allowed(three, 2), 0)
	w.publish(plan("q: {quota: 12/day}"))
	want(t, "three more under 12", e.allowed(three, 2), 1)
	want(t, "and the last one", e.allowed(acme, 5), 1)

	w.publish(plan("q: {quota: 100000/day}"))
	want(t, "with a lease in hand", e.allowed(acme, 100), 100)
	w.publish(plan("q: {quota: 5/day}"))
	want(t, "under 5", e.allowed(acme, 5), 0)
}

func TestSuspensionTakesHoldDespiteALease(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("q: {quota: 100000/day}"))
	e := w.enforcer()
	e.allowed(acme, 100)
	must(t, w.history.AddRecord(policy.TenantRecord{Tenant: "acme", At: w.now(), Plan: "p", Status: policy.Suspended}))
	want(t, "reason", e.check(acme).Reason, enforcer.ReasonSuspended)
}

func TestALeaseThatIsTooSmallDoesNotCauseADenial(t *testing.T) {
	t.Parallel()
	e := at(t, noon, plan("q: {quota: 10000/day}")).enforcer()
	e.allowed(acme, 100)
	rest := enforcer.Check{Request: policy.Request{Tenant: "acme", Usage: map[string]int64{"requests": 9900}}}
	want(t, "all the rest at once", e.check(rest).Allowed, true)
}

func TestLocalLimitsCountAtEachEnforcer(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("r: {rate: 3/minute, scope: local}"))
	a, b := w.enforcer(), w.enforcer()
	w.wire.cut.Store(true)
	want(t, "first", a.allowed(acme, 5), 3)
	want(t, "second", b.allowed(acme, 5), 3)
	want(t, "reason", b.check(acme).Reason, enforcer.ReasonRate)
	want(t, "degraded", w.recorded().count((*ledgerv1.Decision).GetDegraded), 0)
}

func TestAMeterThatACallDoesNotUseCannotDenyIt(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("calls: {quota: 3/day}, tokens: {quota: 10/day, meter: tokens}"))
	e := w.enforcer()
	spent := reserve(50)
	spent.Reserve, spent.Happened = false, true
	want(t, "usage that has happened", e.check(spent).Allowed, true)
	want(t, "a reservation with no estimate", e.check(reserve(0)).DeniedBy, "tokens")
	want(t, "calls without tokens", e.allowed(acme, 5), 2)
}

func TestOneTenantFloods(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("r: {rate: 10/second}")+"shared: {pool: {rate: 100/second}, slots: {concurrency: 100, max_share: 20%}}")
	e := w.enforcer()
	want(t, "the flood", race([]*node{e}, tenant("flood"), 20), 10)
	// The order of the racers' replies decides what the enforcer still has to learn. One check caches
	// the denial and gives its slots back, and the next looks at the slots again.
	want(t, "two more", e.allowed(tenant("flood"), 2), 0)
	before := e.Stats().RedisCalls
	want(t, "more of the flood", e.allowed(tenant("flood"), 5000), 0)
	want(t, "its calls to Redis", e.Stats().RedisCalls-before, 0)
	for i := range 9 {
		want(t, "another tenant", e.allowed(tenant(fmt.Sprint(i)), 10), 10)
	}
}

func TestNoTenantTakesAWholePool(t *testing.T) {
	t.Parallel()
	e := onRedis(t, plan("")+"shared: {backend: {concurrency: 10, max_share: 30%, hold: 1h}}").enforcer()
	want(t, "the flood", race([]*node{e}, acme, 100), 3)
	want(t, "another tenant", e.allowed(tenant("other"), 5), 3)
}

func TestMadeUpTenantsDoNotGrowMemory(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("q: {quota: 3/day}"))
	e := w.enforcer(func(c *enforcer.Config) { c.AccountBytes = 200 << 10 })
	want(t, "before the flood", e.allowed(acme, 2), 2)
	for i := range 3000 {
		e.check(tenant(fmt.Sprint(i)))
	}
	if accounts := e.Stats().Accounts; accounts > 400 {
		t.Errorf("%d accounts are in memory", accounts)
	}
	want(t, "after it, in a new tally", e.allowed(acme, 2), 1)
	want(t, "used", of(w.recorded().used, "q"), 3003)
}

func TestUsageShowsWhatWasSpentAndNotWhatIsLeased(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("q: {quota: 100/day, overage: {max: 100000}}, each: {quota: 500/day, per: [app]}, r: {rate: 1000/second}"))
	e := w.enforcer()
	e.allowed(app("a"), 130)
	for _, cut := range []bool{false, true} {
		w.wire.cut.Store(cut)
		usage, err := e.Usage(t.Context(), &acme.Request)
		must(t, err)
		want(t, "degraded", usage.Degraded, cut)
		want(t, "quotas without an app", len(usage.Quotas), 1)
		want(t, "split", usage.Quotas[0].Split, policy.Split{Included: 100, Overage: 30})
		want(t, "reset", usage.Quotas[0].Reset, 12*time.Hour)
	}
	usage, err := e.Usage(t.Context(), new(app("a").Request))
	must(t, err)
	want(t, "the app has", usage.Quotas[1].Remaining, 370)
}
