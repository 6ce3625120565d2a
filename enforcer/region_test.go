package enforcer_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// site is one region: its counters, its enforcer, and its way to the other's counters.
type site struct {
	*node
	counters *counter.Memory
	abroad   *wire
}

// twoRegions makes eu the home of acme.
func twoRegions(t *testing.T, limits string) (w *world, us, eu *site) {
	t.Helper()
	w = at(t, noon, "regions: [us, eu]\ntenants: {acme: {plan: p, home: eu}}\n"+plan(limits))
	us, eu = &site{counters: counter.NewMemory(w.now, rand.Uint64)}, &site{counters: counter.NewMemory(w.now, rand.Uint64)}
	start := func(s *site, name string, other *site, otherName string) {
		s.abroad = &wire{Counters: other.counters}
		s.node = w.enforcer(func(c *enforcer.Config) {
			c.Region, c.Counters, c.Report, c.Peers = name, s.counters, s.counters.Report, map[string]counter.Counters{otherName: s.abroad}
		})
	}
	start(us, "us", eu, "eu")
	start(eu, "eu", us, "us")
	return w, us, eu
}

func TestEachScopeCountsWhereItSays(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"rate: 10/hour", "quota: 10/day", "concurrency: 10"} {
		for scope, allowed := range map[string][2]int{"global": {5, 5}, "region": {10, 10}, "home": {10, 0}} {
			_, us, eu := twoRegions(t, fmt.Sprintf("l: {%s, scope: %s}", limit, scope))
			if scope != "home" {
				us.abroad.cut.Store(true)
			}
			want(t, limit+", "+scope, [2]int{us.allowed(acme, 20), eu.allowed(acme, 20)}, allowed)
		}
	}
}

func TestACheckRefusedAtHomeTakesNothingHere(t *testing.T) {
	t.Parallel()
	_, us, _ := twoRegions(t, "tight: {rate: 2/hour, scope: home, match: {app: sms}}, wide: {quota: 10/day, scope: region}")
	want(t, "with the home limit", us.allowed(enforcer.Check{Request: policy.Request{Tenant: "acme", App: "sms"}}, 9), 2)
	want(t, "without it", us.allowed(acme, 20), 8)
}

func TestAnUnreachableHomeDegradesByRisk(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"rate: 10/hour", "quota: 10/day"} {
		_, us, _ := twoRegions(t, "l: {"+limit+", scope: home}")
		us.abroad.cut.Store(true)
		want(t, limit+": degraded", us.check(acme).Degraded, true)
		want(t, limit+": allowed after that, of this region's half", us.allowed(acme, 20), 4)
	}
	_, us, _ := twoRegions(t, "otp: {rate: 3/hour, scope: home, risk: high, match: {app: sms}}, l: {rate: 10/hour}")
	us.abroad.cut.Store(true)
	for range 5 {
		answer := us.check(enforcer.Check{Request: policy.Request{Tenant: "acme", App: "sms"}})
		want(t, "at high risk", answer.Reason, enforcer.ReasonUnavailable)
		want(t, "the detail names the home: "+answer.Detail, strings.Contains(answer.Detail, `region "eu"`), true)
	}
	answer := us.check(acme)
	want(t, "another limit is allowed, and not degraded", answer.Allowed && !answer.Degraded, true)
}

func TestATicketFreesItsSlotFromAnyRegion(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"concurrency: 1, scope: home", "concurrency: 2"} {
		_, us, eu := twoRegions(t, "l: {"+limit+"}")
		for _, settler := range []*site{us, eu, us} {
			ticket := us.check(acme).Ticket
			want(t, limit+": while the slot is held", us.check(acme).Reason, enforcer.ReasonConcurrency)
			want(t, limit+": settling", settler.settle(ticket, nil), enforcer.SettleOK)
		}
	}
}

func TestAWipedRegionDegradesWithinTheShareThatItLastHad(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"rate: 100/hour", "quota: 100/day"} {
		w, us, _ := twoRegions(t, "l: {"+limit+", precision: exact}")
		us.check(acme)
		w.pass(time.Second)
		reported, err := us.counters.Demands(t.Context(), counter.Cursor{})
		must(t, err)
		_, err = us.counters.Put(t.Context(), []counter.Put{{Claim: reported.Demands[0].Claim, Version: 1, Share: policy.Whole / 5, Lowest: policy.Whole}}, w.now())
		must(t, err)
		want(t, limit+": remaining of a fifth", us.check(acme).Limits[0].Remaining <= 20, true)
		us.counters.Flush()
		allowed := us.allowed(acme, 100)
		want(t, fmt.Sprint(limit, ": ", allowed, " more are within it"), allowed > 0 && allowed <= 19, true)
	}
}

func TestDemandIncludesCallsThatNeverReachedRedis(t *testing.T) {
	t.Parallel()
	w, us, _ := twoRegions(t, "l: {rate: 100/hour}")
	us.allowed(enforcer.Check{Request: acme.Request, Options: enforcer.Options{Priority: 3}}, 80)
	w.pass(100 * time.Millisecond)
	reported, err := us.counters.Demands(context.Background(), counter.Cursor{})
	must(t, err)
	want(t, "reports within the same second, since it ran dry", len(reported.Demands), 1)
	d := reported.Demands[0]
	want(t, "asked, denied, priority", [3]int64{d.Asked, d.Denied, int64(d.Priority)}, [3]int64{80, 30, 3})
}

func TestAnEnforcerInAnUnknownRegionIsNotReady(t *testing.T) {
	t.Parallel()
	w, us, _ := twoRegions(t, "l: {rate: 100/hour}")
	must(t, us.Ready())
	w.publish("regions: [usa, eu]\n" + plan("l: {rate: 100/hour}"))
	want(t, "the cause", strings.Contains(fmt.Sprint(us.Ready()), `no region "us"`), true)
	want(t, "allowed", us.allowed(acme, 5), 0)
}
