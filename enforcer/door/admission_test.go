package door

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallsPastTheCapacityWaitInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, start := newAdmission(100), time.Now()
		var mu sync.Mutex
		var entered []time.Duration
		var calls sync.WaitGroup
		for i, checks := range []int{60, 40, 90, 5, 1000, 1} {
			entered = append(entered, -1)
			calls.Go(func() {
				permit, at := gate.acquire(t.Context(), checks, time.Now())
				defer gate.release(permit)
				mu.Lock()
				entered[i] = at.Sub(start) / time.Millisecond
				mu.Unlock()
				<-time.After(10 * time.Millisecond)
			})
			synctest.Wait()
		}
		calls.Wait()
		equal(t, "milliseconds until each entered", entered, []time.Duration{0, 0, 10, 10, 20, 30})
	})
}

func TestCallsThatWaitForAStoreDoNotKeepOthersOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, start := newAdmission(100), time.Now()
		stalled, _ := gate.acquire(t.Context(), 100, start)
		_, at := gate.acquire(t.Context(), 100, start)
		equal(t, "the wait behind a stalled call", at.Sub(start), longestRound)
		gate.release(stalled)
		_, at = gate.acquire(t.Context(), 1, at)
		equal(t, "the wait once that call has left", at.Sub(start), 2*longestRound)
	})
}
