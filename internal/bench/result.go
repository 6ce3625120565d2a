package bench

import (
	"cmp"
	"math"
	"sync/atomic"
	"time"
)

// Result is what came of a load.
type Result struct {
	Counts
	// Unsent counts the checks of an open loop that found MaxCallers calls unanswered.
	Unsent  int64
	Elapsed time.Duration
	// Latency is of the answered calls, each from the time when it was due.
	Latency *Histogram
}

// PerSecond is the rate of answered checks.
func (r *Result) PerSecond() float64 { return float64(r.Answered()) / r.Elapsed.Seconds() }

// Counts are of checks, however many a call held.
type Counts struct {
	Allowed, Denied, Unavailable int64
	// Degraded is 0 over Envoy's protocol, whose answers do not say.
	Degraded int64
	// Failed checks got an error in place of an answer, and Failure is one of the errors.
	Failed  int64
	Failure error
	// Expired counts those of the failed checks whose deadline passed.
	Expired int64
	// Recorded answers had a decision id. Digest is the sum of each id's XXH64, to compare with the ledger's.
	Recorded int64
	Digest   uint64
}

// Answered is the checks that were allowed or refused.
func (c *Counts) Answered() int64 { return c.Allowed + c.Denied + c.Unavailable }

// Add adds other counts.
func (c *Counts) Add(o Counts) {
	*c = Counts{
		Allowed: c.Allowed + o.Allowed, Denied: c.Denied + o.Denied, Unavailable: c.Unavailable + o.Unavailable,
		Degraded: c.Degraded + o.Degraded, Failed: c.Failed + o.Failed, Failure: cmp.Or(c.Failure, o.Failure),
		Expired: c.Expired + o.Expired, Recorded: c.Recorded + o.Recorded, Digest: c.Digest + o.Digest,
	}
}

// stepsPerDoubling makes each bucket about 1% wider than the one before.
const stepsPerDoubling = 64

// Histogram counts durations from a microsecond to an hour. It is safe for concurrent use.
type Histogram struct {
	buckets [32 * stepsPerDoubling]atomic.Int64
}

// Add counts one duration.
func (h *Histogram) Add(d time.Duration) {
	step := math.Ceil(math.Log2(max(1, float64(d)/float64(time.Microsecond))) * stepsPerDoubling)
	h.buckets[min(int(step), len(h.buckets)-1)].Add(1)
}

// Quantile returns what that share of the durations did not exceed, rounded up to its bucket; 0 if there are none.
func (h *Histogram) Quantile(share float64) time.Duration {
	var total int64
	for i := range h.buckets {
		total += h.buckets[i].Load()
	}
	left := max(1, int64(math.Ceil(share*float64(total))))
	for i := range h.buckets {
		if left -= h.buckets[i].Load(); left <= 0 {
			return time.Duration(math.Exp2(float64(i)/stepsPerDoubling) * float64(time.Microsecond))
		}
	}
	return 0
}
