package link

import (
	"slices"
	"sync"

	"quotaledger/ledger/counter"
	"quotaledger/ledger/journal"
)

// Streams works out what each renewal says of an enforcer's streams. A stream of an earlier boot is
// renewed until Kafka has all of it, and is then reported as shipped until Redis has acknowledged that.
type Streams struct {
	enforcer string
	journal  Journal

	mu sync.Mutex
	// earlier is the streams of earlier boots that Redis has not been told are shipped.
	earlier []string
}

// Journal is the part of a *journal.Journal that knows of streams.
type Journal interface {
	Stream() string
	Unshipped() []journal.Pending
}

// NewStreams notes the streams that are unshipped now, since they may be shipped before the first renewal.
func NewStreams(enforcer string, journal Journal) *Streams {
	s := &Streams{enforcer: enforcer, journal: journal}
	s.Renewal()
	return s
}

// Renewal is what to tell Redis now.
func (s *Streams) Renewal() counter.Renewal {
	own := s.journal.Stream()
	r := counter.Renewal{Enforcer: s.enforcer, Live: own, Recalls: true}
	for _, pending := range s.journal.Unshipped() {
		switch {
		case pending.Stream != own:
			r.Unshipped = append(r.Unshipped, pending.Stream)
		case pending.Drained:
			r.Drained = pending.Since
		case pending.Stuck: // It takes nothing more, so it falls silent and can be abandoned.
			r.Live = ""
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range s.earlier {
		if !slices.Contains(r.Unshipped, name) {
			r.Shipped = append(r.Shipped, name)
		}
	}
	s.earlier = slices.Concat(r.Unshipped, r.Shipped)
	return r
}

// LastRenewal is that of an enforcer that has closed its journal, whose own stream is no longer live.
func (s *Streams) LastRenewal() counter.Renewal {
	r := s.Renewal()
	own := s.journal.Stream()
	r.Live = ""
	if slices.ContainsFunc(s.journal.Unshipped(), func(p journal.Pending) bool { return p.Stream == own }) {
		r.Unshipped = append(r.Unshipped, own)
	} else {
		r.Shipped = append(r.Shipped, own)
	}
	return r
}

// Acknowledged notes that Redis got a renewal.
func (s *Streams) Acknowledged(r counter.Renewal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.earlier = slices.DeleteFunc(s.earlier, func(name string) bool { return slices.Contains(r.Shipped, name) })
}
