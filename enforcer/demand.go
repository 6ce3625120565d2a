package enforcer

import (
	"context"
	"sync"
	"time"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// maxAsks bounds the demands that wait for a tick. An account past it is reported in a later second.
const maxAsks = 1 << 16

// asks is what checks have asked of split accounts since the last report. Leases and cached denials
// keep most checks from Redis, so only the enforcer can count them.
type asks struct {
	mu      sync.Mutex
	demands []counter.Demand
	// places holds each account's latest demand.
	places map[*account]int
}

// noteDemand counts a decided claim, unless the call was refused for some other limit.
func (c *call) noteDemand(cl *claim) {
	if cl.account == nil || c.repeat || cl.Need <= 0 && !cl.over || !cl.over && c.denied != nil {
		return
	}
	a, units := cl.account, max(1, cl.Need)
	a.shard.mu.Lock()
	used, share, whole := a.used(), a.view.share, a.shape.max
	if cl.Kind == counter.Quota {
		whole = a.seen().Cap(cl.Terms)
	}
	claim := a.claim()
	a.shard.mu.Unlock()
	claim.Terms = cl.Terms

	s, second := &c.enforcer.asks, secondOf(c.now)
	s.mu.Lock()
	defer s.mu.Unlock()
	i, known := s.places[a]
	if !known || s.demands[i].Second < second {
		if i = len(s.demands); i == maxAsks {
			return
		}
		if s.places == nil {
			s.places = map[*account]int{}
		}
		s.places[a] = i
		s.demands = append(s.demands, counter.Demand{Claim: claim, Floor: cl.applied.Limit.Floor, Second: second, Priority: c.options.Priority})
	}
	d := &s.demands[i]
	d.Asked, d.Priority = min(policy.MaxUnits, d.Asked+units), max(d.Priority, c.options.Priority)
	d.Used, d.Share, d.Whole = used, share, whole
	if cl.over {
		d.Denied = min(policy.MaxUnits, d.Denied+units)
	}
}

func secondOf(i policy.Instant) int64 { return int64(i) / time.Second.Microseconds() }

// due takes out the demands of seconds that are over, and at once those that met a denial.
func (s *asks) due(second int64) (due []counter.Demand) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.demands) == 0 {
		return nil
	}
	moved, kept := make([]int, len(s.demands)), s.demands[:0]
	for i, d := range s.demands {
		if d.Second < second || d.Denied > 0 {
			moved[i], due = -1, append(due, d)
		} else {
			moved[i], kept = len(kept), append(kept, d)
		}
	}
	s.demands = kept
	for a, i := range s.places {
		if s.places[a] = moved[i]; moved[i] < 0 {
			delete(s.places, a)
		}
	}
	return due
}

// reportDemand drops what Redis does not take: the next second's demand says as much.
func (e *Enforcer) reportDemand(ctx context.Context) {
	if due := e.asks.due(secondOf(e.now())); len(due) > 0 && !e.redis.breaker.isOpen() {
		_ = e.redis.run(ctx, e.redis.wait, func(ctx context.Context) error { return e.config.Report(ctx, due) })
	}
}
