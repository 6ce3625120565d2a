package node

import (
	"testing"
	"time"

	"quotaledger/test/storetest"
)

func TestACommandThatWaitsEndsARest(t *testing.T) {
	ctx, stores := t.Context(), &Stores{}
	stores.KeepAwake(ctx)() // A config need not name Redis.

	stores.Config.Redis = storetest.Redis(t).URL
	defer stores.Close()
	counters, err := stores.Counters(ctx)
	if err != nil {
		t.Fatal(err)
	}
	rests := func() bool {
		taken, err := counters.OfferRest(ctx, longestRest)
		if err != nil {
			t.Fatal(err)
		}
		return taken
	}
	if !rests() {
		t.Fatal("the region does not rest")
	}
	defer stores.KeepAwake(ctx)()
	for deadline := time.Now().Add(time.Minute); rests(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the region still rests")
		}
	}
}
