package adjustments

import (
	"context"
	"errors"
	"fmt"
	"testing"

	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func TestTheQueueRunsFewCallsAndOneForEachKey(t *testing.T) {
	var q queue
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	waits := func(key string) bool {
		_, err := q.enter(gone, [2]string{key})
		return errors.Is(err, context.Canceled)
	}
	leave := must(q.enter(t.Context(), [2]string{"first"}))
	if !waits("first") {
		t.Error("two calls with one key ran at once")
	}
	for i := 1; i < maxRunning; i++ {
		if waits(fmt.Sprint(i)) {
			t.Errorf("call %d had to wait", i)
		}
	}
	if !waits("last") {
		t.Error("too many calls ran")
	}
	go leave()
	must(q.enter(t.Context(), [2]string{"last"}))
}

func TestOnlyWritesThatStillWaitCountTowardsTheBound(t *testing.T) {
	var records []*ledgerv1.Write
	for range maxPendingPerTenant {
		records = append(records, &ledgerv1.Write{Tenant: "acme", Status: pending, ExpiresUs: 10})
	}
	if checkRoomToWait(records, "acme", 9) == nil || checkRoomToWait(records, "globex", 9) != nil || checkRoomToWait(records, "acme", 10) != nil {
		t.Error("only acme should be refused, and only until its writes expire")
	}
}
