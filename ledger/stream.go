package ledger

import (
	"fmt"

	"quotaledger/policy"
)

// StreamKind says what wrote a stream.
type StreamKind string

// The kinds of stream. The watermark waits only for those of enforcers.
const (
	EnforcerStream   StreamKind = "enforcer"
	ImportStream     StreamKind = "import"
	AdjustmentStream StreamKind = "adjustment"
)

// Gap is a run of missing entries, from First to Last inclusive.
type Gap struct {
	First, Last uint64
}

// String names the missing entries in messages.
func (g Gap) String() string {
	if g.First == g.Last {
		return fmt.Sprintf("entry %d", g.First)
	}
	return fmt.Sprintf("entries %d to %d", g.First, g.Last)
}

// Stream is how much of a stream the ledger holds.
type Stream struct {
	Name             string
	Kind             StreamKind
	Region, Enforcer string
	// Source and Span are an import's file, and its earliest and latest usage. An enforcer's Span has when it last lost and regained Redis.
	Source string
	Span   policy.Window
	// HighestSeq and LastTime are those of the latest entry held.
	HighestSeq          uint64
	FirstTime, LastTime policy.Instant
	// Gaps lists the entries below HighestSeq that are missing, in order.
	Gaps []Gap
	// CompleteTime is the time of the last entry before the first of OpenGaps; LastTime if there is none.
	CompleteTime policy.Instant
	// Closed is set once the closing marker is held.
	Closed bool
	// PolicyVersion and PolicyStale are from the latest marker.
	PolicyVersion uint32
	PolicyStale   bool
	// AbandonedAt is when the stream was last abandoned, or 0.
	AbandonedAt policy.Instant
	// AbandonedSeq is what HighestSeq was then. Nothing waits any longer for a gap below it.
	AbandonedSeq uint64
}

// OpenGaps are the gaps that no abandonment has given up on.
func (s Stream) OpenGaps() []Gap {
	for i, gap := range s.Gaps {
		if gap.Last > s.AbandonedSeq {
			return s.Gaps[i:]
		}
	}
	return nil
}

// Abandoned reports whether the stream was abandoned and has sent nothing since.
func (s Stream) Abandoned() bool { return s.AbandonedAt != 0 && s.HighestSeq <= s.AbandonedSeq }

// Ended reports whether the ledger expects nothing more of the stream.
func (s Stream) Ended() bool { return s.Abandoned() || s.Closed && len(s.OpenGaps()) == 0 }

// StreamState is a stream's `state` in the view `streams`.
type StreamState string

// The states of a stream.
const (
	StreamOpen       StreamState = "open"
	StreamIncomplete StreamState = "incomplete"
	StreamClosed     StreamState = "closed"
	StreamAbandoned  StreamState = "abandoned"
)

// State says how far the stream has come.
func (s Stream) State() StreamState {
	switch {
	case s.Closed && len(s.Gaps) == 0:
		return StreamClosed
	case s.Ended():
		return StreamAbandoned
	case len(s.Gaps) > 0:
		return StreamIncomplete
	}
	return StreamOpen
}
