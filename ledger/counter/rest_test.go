package counter_test

import (
	"testing"
	"time"

	"quotaledger/ledger/counter"
	"quotaledger/test/storetest"
)

func TestAWakeEndsARest(t *testing.T) {
	t.Parallel()
	r, err := counter.Open(t.Context(), counter.Config{URL: storetest.Redis(t).URL})
	check(t, err)
	defer func() { check(t, r.Close()) }()
	offer := func(wantTaken bool, wantRest time.Duration) {
		t.Helper()
		taken, err := r.OfferRest(t.Context(), 24*time.Second)
		check(t, err)
		pulse, err := r.Renew(t.Context(), counter.Renewal{Enforcer: "one", Live: "stream"})
		check(t, err)
		if taken != wantTaken || pulse.Rest != wantRest {
			t.Errorf("the offer was taken: %t, and the rest is %s; want %t and %s", taken, pulse.Rest, wantTaken, wantRest)
		}
	}
	offer(true, 24*time.Second)
	check(t, r.Wake(t.Context()))
	offer(false, 0)
}
