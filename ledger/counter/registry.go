package counter

import (
	"context"
	"slices"
	"strings"
	"time"

	"quotaledger/policy"
)

const (
	// aliveFor is how long after a renewal its enforcer counts as alive.
	aliveFor = 5 * time.Second
	// registeredFor is how long a stream stays in the registry. A shipped one stays too: until the
	// recorder has read it, only the registry tells the watermark to wait.
	registeredFor = time.Hour
)

// streams visits each stream of a renewal, and says whether it is live.
func (r *Renewal) streams(visit func(stream string, live bool)) {
	for _, stream := range slices.Concat(r.Unshipped, r.Shipped) {
		if stream != r.Live || slices.Contains(r.Shipped, stream) {
			visit(stream, false)
		}
	}
	if r.Live != "" && !slices.Contains(r.Shipped, r.Live) {
		visit(r.Live, true)
	}
}

type memoryRegistry struct {
	server      uint64
	since, used policy.Instant
	// streams is sorted by name.
	streams []Registration
	// older is the latest renewal by an enforcer that makes no recalls.
	older policy.Instant
	clock clockState
}

func (m *Memory) openRegistry(now policy.Instant) *memoryRegistry {
	r := &m.registry
	if r.since == 0 || r.server != m.server || now.Sub(r.used) > registeredFor {
		r.server, r.since = m.server, now
	}
	r.since, r.used = min(r.since, now), now // The clock may have gone back.
	r.streams = slices.DeleteFunc(r.streams, func(s Registration) bool { return now.Sub(s.Renewed) > registeredFor || datedAhead(s.Renewed, now) })
	return r
}

// Renew registers an enforcer's streams.
func (m *Memory) Renew(_ context.Context, renewal Renewal) (Pulse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	pulse := Pulse{Now: m.now()}
	pulse.Rest = m.rest(pulse.Now)
	pulse.Agreed = m.compareClock(pulse.Now, renewal.Clock)
	pulse.Proven = m.markers().Proven()
	r := m.openRegistry(pulse.Now)
	renewal.streams(func(stream string, live bool) {
		i, found := slices.BinarySearchFunc(r.streams, stream, func(s Registration, name string) int { return strings.Compare(s.Stream, name) })
		if !found {
			r.streams = slices.Insert(r.streams, i, Registration{Stream: stream, First: pulse.Now})
		}
		r.streams[i].Enforcer, r.streams[i].Renewed, r.streams[i].Live = renewal.Enforcer, pulse.Now, live
		if r.streams[i].Drained = 0; live {
			r.streams[i].Drained = renewal.Drained
		}
		if live && !renewal.Recalls {
			r.older = pulse.Now
		}
	})
	for _, s := range r.streams {
		if s.Live && pulse.Now.Sub(s.Renewed) < aliveFor {
			pulse.Enforcers++
		}
	}
	if renewal.Recalls && pulse.Now.Sub(r.older) >= aliveFor {
		pulse.Recalls = m.recalled(pulse.Now)
	}
	return pulse, nil
}

// Registry returns the streams that enforcers have renewed.
func (m *Memory) Registry(context.Context) (Registry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	r := m.openRegistry(now)
	// A renewal from before the clock stepped back counts as one of now, so that the stream can fall silent.
	for i := range r.streams {
		r.streams[i].Renewed = min(r.streams[i].Renewed, now)
	}
	return Registry{Now: now, Since: r.since, Streams: append([]Registration(nil), r.streams...)}, nil
}

// Prover is the part of Redis and Memory that writes markers.
type Prover interface {
	BeginProof(ctx context.Context, token string) (*Markers, error)
	FinishProof(ctx context.Context, begun *Markers) (int, error)
}
