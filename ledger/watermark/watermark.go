// Package watermark finds the instant up to which every enforcer's stream is complete in the ledger.
package watermark

import (
	"slices"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// Registration is a stream that an enforcer has not fully shipped, as Redis knows it.
type Registration struct {
	Stream  string
	Renewed policy.Instant
}

// Sample is what a region's Redis knew at one instant.
type Sample struct {
	// Time is Redis's clock, read no later than the streams.
	Time    policy.Instant
	Streams []Registration
	// ProofStarted is when the latest proof of this Redis began, or 0.
	ProofStarted policy.Instant
}

// Hold is a stream that the watermark waits for.
type Hold struct {
	ledger.Stream
	// Renewed is when Redis last heard of the stream, or 0.
	Renewed policy.Instant
}

// Holds lists the streams of a region that may still bring entries: those that the ledger has not
// seen end, and those that only Redis knows of. The furthest behind comes first.
func Holds(region string, sample Sample, streams []ledger.Stream) []Hold {
	renewed := make(map[string]policy.Instant, len(sample.Streams))
	for _, r := range sample.Streams {
		renewed[r.Stream] = r.Renewed
	}
	var holds []Hold
	for _, s := range streams {
		at, registered := renewed[s.Name]
		delete(renewed, s.Name)
		// An abandoned enforcer that renews its stream is taking from Redis again.
		returned := !s.Closed && at > s.AbandonedAt
		if (registered || s.Kind == ledger.EnforcerStream && s.Region == region) && (!s.Ended() || returned) {
			holds = append(holds, Hold{Stream: s, Renewed: at})
		}
	}
	for _, r := range sample.Streams {
		if _, unknown := renewed[r.Stream]; unknown {
			holds = append(holds, Hold{Stream: ledger.Stream{Name: r.Stream, Kind: ledger.EnforcerStream, Region: region}, Renewed: r.Renewed})
		}
	}
	slices.SortStableFunc(holds, func(a, b Hold) int { return int(a.CompleteTime - b.CompleteTime) })
	return holds
}

// Of returns the watermark: every entry stamped before it is in the ledger. The holds must come from
// streams that were read after the recorder had stored all that Kafka held at the sample's time.
func Of(sample Sample, holds []Hold) policy.Instant {
	mark := sample.Time
	for _, h := range holds {
		mark = min(mark, h.CompleteTime)
	}
	return mark
}
