// Package allowance bounds what one enforcer admits without Redis, and keeps that bound on disk, so
// that neither a flapping Redis nor a restart renews it.
package allowance

import (
	"time"

	"quotaledger/policy"
)

// Share is one enforcer's part of the units that remain.
func Share(remaining int64, enforcers int, risk policy.Risk) int64 {
	share := divideUp(max(0, remaining), int64(enforcers))
	switch risk {
	case policy.Low:
		return share
	case policy.Medium:
		return divideUp(share, 4)
	default:
		return 0
	}
}

// Part is one region's part of a limit, rounded up as every allowance is.
func Part(limit int64, share policy.Share) int64 {
	if share == policy.Whole {
		return limit
	}
	return limit - (policy.Whole - share).Of(limit)
}

// Life is how far into an outage a share may be spent.
func Life(risk policy.Risk) time.Duration {
	switch risk {
	case policy.Low:
		return 15 * time.Minute
	case policy.Medium:
		return 5 * time.Minute
	default:
		return 0
	}
}

func divideUp(n, by int64) int64 { return (n + by - 1) / by }

// Seen is a proven quota counter as the enforcer last knew it. The zero value is one never seen.
type Seen struct {
	At policy.Instant
	// Used leaves out the enforcer's unspent lease, and all that it admitted without Redis.
	Used            int64
	Granted, Repaid int64
}

// Cap is the account's cap under the terms.
func (s Seen) Cap(terms policy.Terms) int64 {
	if s.At == 0 && terms.Repay {
		return terms.Cap(0, terms.BorrowMax)
	}
	return terms.Cap(s.Granted, s.Repaid)
}
