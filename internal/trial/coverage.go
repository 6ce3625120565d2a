package trial

import (
	"cmp"
	"context"
	"slices"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

const (
	// silentAfter is above the longest pause between the heartbeats of a resting region.
	silentAfter = 30 * time.Second
	// givenUpFor is how long an enforcer is counted after its stream has timed out.
	givenUpFor = time.Hour
)

// Contact is how well the ledger hears an enforcer.
type Contact string

// The kinds of contact.
const (
	InContact Contact = "heard"
	Silent    Contact = "silent"
	CutOff    Contact = "cut off"
	GivenUp   Contact = "given up"
)

// Explain says in a sentence what the contact means, or nothing if all is well.
func (c Contact) Explain() string {
	return map[Contact]string{
		Silent:  "It is silent: it is cut off from Kafka or has died, or the ledger is behind.",
		CutOff:  "It is running, but is cut off from Kafka.",
		GivenUp: "Neither Kafka nor Redis has heard from it for minutes. If it still runs, it is cut off from both.",
	}[c]
}

// Enforcer is what was last heard of one.
type Enforcer struct {
	Name, Region, Stream string
	// Heard is the time of its latest entry, in this boot or an earlier one. It is 0 if there is none.
	Heard policy.Instant
	// Version and Stale are what it then said of its release.
	Version uint32
	Stale   bool
	Contact Contact
}

// Coverage is the version that should be in force, and the enforcers that may be running.
type Coverage struct {
	Version   uint32
	Enforcers []Enforcer
}

// ReadCoverage reads the enforcers' latest heartbeats, and what the recorders noted of those that send none.
func ReadCoverage(ctx context.Context, store *clickhouse.Store, version uint32, now policy.Instant) (Coverage, error) {
	t := tables.Of(store)
	unheard, err := t.UnheardStreams(ctx, now.Add(-givenUpFor))
	if err != nil {
		return Coverage{}, err
	}
	related, err := t.StreamsRelatedTo(ctx, unheard)
	if err != nil {
		return Coverage{}, err
	}
	streams, err := store.OpenStreams(ctx, related...)
	return Coverage{version, enforcersOf(streams, unheard, now)}, err
}

// boot is one stream of an enforcer, as the ledger and Redis know it.
type boot struct {
	ledger.Stream
	// began and seen are its first and its latest sign of life, in either store.
	began, seen policy.Instant
	// renewed is its latest renewal that a recorder noted, or 0.
	renewed policy.Instant
	// mayRun says that it has not closed, and that no person has given up on it.
	mayRun bool
}

func bootsOf(streams []ledger.Stream, unheard []tables.UnheardStream) (boots []boot) {
	places := map[string]int{}
	for _, s := range streams {
		if s.Kind == ledger.EnforcerStream {
			places[s.Name] = len(boots)
			boots = append(boots, boot{Stream: s, began: s.FirstTime, seen: s.LastTime, mayRun: !s.Closed && !s.Abandoned()})
		}
	}
	for _, u := range unheard {
		i, known := places[u.Stream]
		if !known && u.Renewed == 0 {
			continue // It is an import's.
		} else if !known {
			i, boots = len(boots), append(boots, boot{Stream: ledger.Stream{Name: u.Stream, Region: u.Region}})
		}
		b := &boots[i]
		b.Enforcer, b.began = cmp.Or(b.Enforcer, u.Enforcer), cmp.Or(b.began, u.Registered)
		b.seen, b.renewed, b.mayRun = max(b.seen, u.Renewed), u.Renewed, !b.Closed
	}
	return boots
}

// enforcersOf counts an enforcer once, however many of its boots have not closed.
func enforcersOf(streams []ledger.Stream, unheard []tables.UnheardStream, now policy.Instant) (enforcers []Enforcer) {
	boots, byName := bootsOf(streams, unheard), map[[2]string][]boot{}
	key := func(b boot) [2]string { return [2]string{b.Region, cmp.Or(b.Enforcer, b.Name)} }
	for _, b := range boots {
		byName[key(b)] = append(byName[key(b)], b)
	}
	for _, b := range boots {
		own := byName[key(b)]
		if !b.mayRun || slices.ContainsFunc(own, func(later boot) bool { return later.began > b.seen }) {
			continue
		}
		heard := b
		if b.HighestSeq == 0 {
			heard = slices.MaxFunc(own, func(x, y boot) int { return cmp.Compare(x.LastTime, y.LastTime) })
		}
		enforcers = append(enforcers, Enforcer{
			Name: key(b)[1], Region: b.Region, Stream: b.Name,
			Heard: heard.LastTime, Version: heard.PolicyVersion, Stale: heard.PolicyStale, Contact: b.contact(now),
		})
	}
	return enforcers
}

func (b boot) contact(now policy.Instant) Contact {
	switch {
	case b.Abandoned() && b.renewed <= b.AbandonedAt:
		return GivenUp
	case now.Sub(b.seen) > silentAfter:
		return Silent
	case b.HighestSeq == 0 || b.Abandoned():
		return CutOff
	}
	return InContact
}

// Running leaves out the enforcers that were given up on. Most of those have died, so nothing should wait for them.
func (c Coverage) Running() Coverage {
	return Coverage{c.Version, slices.DeleteFunc(slices.Clone(c.Enforcers), func(e Enforcer) bool { return e.Contact == GivenUp })}
}

// Complete reports whether there are enforcers, and all have the version.
func (c Coverage) Complete() bool { return len(c.Enforcers) > 0 && c.Current() == len(c.Enforcers) }

// Current counts the enforcers that have the version.
func (c Coverage) Current() (n int) {
	for _, e := range c.Enforcers {
		if e.Version == c.Version {
			n++
		}
	}
	return n
}
