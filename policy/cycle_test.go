package policy_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"quotaledger/policy"
)

// Billers compare the digests in stored entries with these, so other tenants' quarters and years must not change them.
func TestLongSpansLeaveOtherTenantsTheirBasis(t *testing.T) {
	const monthly = `
plans:
  a: {limits: {calls: {quota: 10/month}}}
  b: {on_change: prorate, limits: {calls: {quota: 10/week}}}
`
	for _, document := range []string{monthly, monthly + "  c: {period: year, limits: {calls: {quota: 1/quarter}}}\nshared: {pool: {quota: 1/year}}"} {
		h := historyOf(t, document)
		for at, plan := range map[string]string{"2026-01-05": "a", "2026-02-10": "b"} {
			if err := h.AddRecord(policy.TenantRecord{Tenant: "acme", At: instant(t, at), Plan: plan}); err != nil {
				t.Fatal(err)
			}
		}
		for at, want := range map[string]uint64{"2026-01-20": 16982649902972695823, "2026-02-11": 10957071913104363667, "2026-06-01": 1962182196118240075} {
			if got := h.Basis("acme", instant(t, at)).Digest; got != want {
				t.Errorf("the digest at %s is %d, and was %d before there were quarters", at, got, want)
			}
		}
	}
}

// The zones skip midnight, or lie a day apart.
func TestPeriodsAndLongWindowsLeaveNoGapAndNeverOverlap(t *testing.T) {
	const limits = ", limits: {q: {quota: 90/quarter}, y: {quota: 90/year}}}\n"
	document := "plans:\n  m: {period: month" + limits + "  q: {period: quarter" + limits + "  y: {period: year" + limits + "  p: {period: quarter, on_change: prorate" + limits
	zones := strings.Fields("UTC America/Santiago Pacific/Kiritimati Pacific/Pago_Pago Asia/Kathmandu")
	start := instant(t, "2027-06-01")
	for seed := range uint64(30) {
		rng, h, at := rand.New(rand.NewPCG(seed, 0)), historyOf(t, document), start
		for range 6 {
			r := policy.TenantRecord{Tenant: "acme", At: at, Plan: string("mqyp"[rng.IntN(4)]), Status: []policy.Status{policy.Active, policy.Active, policy.Closed}[rng.IntN(3)]}
			if rng.IntN(2) == 0 {
				r.Timezone, r.BillingDay = zones[rng.IntN(len(zones))], []int{1, 2, 28, 29, 30, 31}[rng.IntN(6)]
			}
			if err := h.AddRecord(r); err != nil {
				t.Fatal(err)
			}
			at = at.Add(time.Duration(rng.IntN(150*24)) * time.Hour)
		}
		for name, spanAt := range map[string]func(policy.Instant) policy.Window{
			"period":  func(at policy.Instant) policy.Window { return h.Period("acme", at).Window },
			"quarter": func(at policy.Instant) policy.Window { a, _ := h.Quota("acme", "q", at); return a.Window },
			"year":    func(at policy.Instant) policy.Window { a, _ := h.Quota("acme", "y", at); return a.Window },
		} {
			for w := spanAt(start); w.Start < at.Add(policy.LongestPeriod); {
				next := spanAt(w.End)
				if spanAt(w.End-1) != w || next.Start != w.End || next.End <= next.Start || w.End.Sub(w.Start) >= policy.LongestPeriod {
					t.Fatalf("seed %d: the %s %s ends as %s, and is followed by %s", seed, name, window(w), window(spanAt(w.End-1)), window(next))
				}
				w = next
			}
		}
	}
}
