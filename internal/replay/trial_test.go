package replay_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/replay"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// try starts a trial, and returns what compares it, in two strides, once the calls are made.
func (w *world) try(text string, share uint32) func() string {
	w.now = w.now.Add(time.Millisecond)
	r := &release.Release{Version: 2, RollbackTo: 1, Effective: w.now, Trial: &ledgerv1.Trial{CanaryBasisPoints: share}}
	must(w.t, w.history.AddTrial(policy.Release{Version: 2, Effective: w.now, Policy: parse(w.t, text)}, share))
	return func() string {
		trial, err := replay.StartTrial(w.t.Context(), w.record(), w.history, r)
		must(w.t, err)
		must(w.t, trial.Advance(w.t.Context(), (r.Effective+w.now)/2))
		must(w.t, trial.Advance(w.t.Context(), w.now+1))
		c := trial.Comparison()
		return fmt.Sprintf("%d calls, denied %d to %d, +%d -%d %v, Redis %d to %d",
			c.Calls, c.Live.Denied, c.Trial.Denied, c.NewlyDenied, c.NewlyAllowed, c.WorstTenants, c.Live.RedisCalls, c.Trial.RedisCalls)
	}
}

const tenADay = "default_plan: pro\nplans: {pro: {limits: {daily: {quota: 10/day}}}}\n"

func TestAShadowSeesRoutesAndAttributesThatTheLiveReleaseIgnores(t *testing.T) {
	w := newWorld(t, historyOf(t, tenADay))
	w.calls(8, policy.Request{Tenant: "busy"})
	compare := w.try(strings.Replace(tenADay, "10/day}", "12/day}, user: {rate: 2/hour, per: [user], match: {endpoint: search}, precision: exact}", 1)+
		"endpoints: {search: {route: GET /search}}", 0)
	w.calls(5, policy.Request{Tenant: "busy"})
	w.calls(6, policy.Request{Tenant: "acme", Method: "GET", Path: "/search", Attributes: map[string]string{"user": "u1"}})
	if got, want := compare(), "11 calls, denied 3 to 5, +4 -2 [acme], Redis 0 to 6"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestACanaryIsBlamedForItsOwnDenialsAlone(t *testing.T) {
	var inside, outside string
	for i := 0; inside == "" || outside == ""; i++ {
		if name := fmt.Sprint("t", i); policy.InCanary(name, 500) {
			inside = name
		} else {
			outside = name
		}
	}
	live := tenADay + "shared: {all: {rate: 3/hour, match: {app: scarce}}}"
	w := newWorld(t, historyOf(t, live))
	// The log keeps no path, so only the real answers show this limit.
	compare := w.try(strings.Replace(live, "10/day}", "10/day}, slow: {rate: 1/hour, match: {path: /slow}}", 1), 500)
	w.calls(20, policy.Request{Tenant: outside, App: "scarce"})
	w.calls(5, policy.Request{Tenant: inside, App: "scarce"})
	w.calls(3, policy.Request{Tenant: inside, Path: "/slow"})
	w.calls(8, policy.Request{Tenant: inside})
	if got, want := compare(), "16 calls, denied 1 to 3, +2 -0 ["+inside+"], Redis 0 to 0"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
