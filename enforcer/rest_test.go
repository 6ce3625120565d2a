package enforcer_test

import (
	"testing"
	"time"

	"quotaledger/ledger/counter"
)

func TestAnEnforcerRestsUntilAHeartbeatMatters(t *testing.T) {
	t.Parallel()
	const rest = 20 * time.Second
	w := at(t, noon, plan("daily: {quota: 100/day}"))
	w.prove()
	n, redis := w.enforcer(), w.store.(*counter.Memory)
	heartbeats := func(seconds int, offered bool) uint64 {
		before := n.journal.Stats().Appended
		for range seconds {
			if offered {
				_, err := redis.OfferRest(t.Context(), rest)
				must(t, err)
			}
			w.pass(time.Second)
		}
		return n.journal.Stats().Appended - before
	}
	want(t, "with no recorder", heartbeats(5, false), 5)
	want(t, "until the clock's next multiple of the rest", heartbeats(14, true), 0)
	want(t, "at that multiple", heartbeats(1, true), 1)

	w.publish(plan("daily: {quota: 200/day}"))
	want(t, "for a new release", heartbeats(1, true), 1)
	want(t, "after that", heartbeats(2, true), 0)

	w.wire.cut.Store(true)
	want(t, "without Redis", heartbeats(3, true), 3)
	w.wire.cut.Store(false)
	want(t, "with it again, only to say so", heartbeats(2, true), 1)

	must(t, redis.Wake(t.Context()))
	want(t, "after a wake, whatever is offered", heartbeats(11, true), 11)
	want(t, "once that is over", heartbeats(3, true), 1)
	want(t, "once the offers stop", heartbeats(5, false), 2)
}
