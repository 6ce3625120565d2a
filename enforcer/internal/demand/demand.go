// Package demand counts what checks ask of the accounts that are split among regions, for the rebalancer.
// Leases and cached denials keep most checks from Redis, so only the enforcer can count them. It reaches no store.
package demand

import (
	"sync"
	"time"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/claim"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// maxPending bounds the demands that wait to be reported. An account past it is reported in a later second.
const maxPending = 1 << 16

// Pending is the demand that has not been reported, for each account and second. The zero value is empty.
type Pending struct {
	mu      sync.Mutex
	demands []counter.Demand
	// latest is the index in demands of each account's latest second.
	latest map[*account.State]int
}

// Note counts a decided check's split claims. One that fitted is left out if another limit refused the check.
func (p *Pending) Note(s *claim.Set) {
	for i := range s.Claims {
		if c := &s.Claims[i]; c.Split && c.State != nil && !s.Repeat && (c.Over || c.Need > 0 && s.Denied == nil) {
			p.add(c, secondOf(s.Now), s.Options.Priority)
		}
	}
}

func (p *Pending) add(c *claim.Claim, second int64, priority int32) {
	known, units := c.State.Snapshot(), max(1, c.Need)
	known.Claim.Terms, known.Claim.Ceiling = c.Terms, c.Ceiling
	whole := known.Claim.Max
	if c.Kind == counter.Quota {
		whole = c.Ceiling.Over(known.Seen.Cap(c.Terms))
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	i, listed := p.latest[c.State]
	if !listed || p.demands[i].Second < second {
		if i = len(p.demands); i == maxPending {
			return
		}
		if p.latest == nil {
			p.latest = map[*account.State]int{}
		}
		p.latest[c.State] = i
		p.demands = append(p.demands, counter.Demand{Claim: known.Claim, Floor: c.Applied.Limit.Floor, Second: second, Priority: priority})
	}
	d := &p.demands[i]
	d.Asked, d.Priority = min(policy.MaxUnits, d.Asked+units), max(d.Priority, priority)
	d.Used, d.Share, d.Whole = known.Used, known.Share, whole
	if c.Over {
		d.Denied = min(policy.MaxUnits, d.Denied+units)
	}
}

// Due takes out the demands of seconds that are over, and at once those that met a denial.
func (p *Pending) Due(now policy.Instant) (due []counter.Demand) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.demands) == 0 {
		return nil
	}
	// moved is each demand's new index, or -1 if it is taken out.
	moved, kept := make([]int, len(p.demands)), p.demands[:0]
	for i, d := range p.demands {
		if d.Second < secondOf(now) || d.Denied > 0 {
			moved[i], due = -1, append(due, d)
		} else {
			moved[i], kept = len(kept), append(kept, d)
		}
	}
	p.demands = kept
	for a, i := range p.latest {
		if p.latest[a] = moved[i]; moved[i] < 0 {
			delete(p.latest, a)
		}
	}
	return due
}

func secondOf(i policy.Instant) int64 { return int64(i) / time.Second.Microseconds() }
