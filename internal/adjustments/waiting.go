package adjustments

import (
	"time"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Waiting returns how many of the writes wait for a second person, and for how long the oldest has.
func Waiting(records []*ledgerv1.Write, now policy.Instant) (count int64, longest time.Duration) {
	for _, record := range records {
		if statusOf(record, now) == pending {
			count, longest = count+1, max(longest, now.Sub(policy.Instant(record.GetAskedUs())))
		}
	}
	return count, longest
}
