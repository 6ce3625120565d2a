package adjustments

import (
	"testing"
	"time"

	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func TestOnlyWritesThatCanStillBeApprovedAreWaiting(t *testing.T) {
	records := []*ledgerv1.Write{
		{Status: pending, AskedUs: 10, ExpiresUs: 100}, {Status: rejected, AskedUs: 20, ExpiresUs: 200}, {Status: recorded, AskedUs: 30},
		{Status: pending, AskedUs: 40, ExpiresUs: 200}, {Status: pending, AskedUs: 90, ExpiresUs: 200},
	}
	if count, longest := Waiting(records, 100); count != 2 || longest != 60*time.Microsecond {
		t.Errorf("%d wait, the oldest for %s", count, longest)
	}
}
