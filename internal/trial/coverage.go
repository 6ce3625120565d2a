package trial

import (
	"context"
	"slices"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
)

// Coverage is the version that should be in force, and the running enforcers with what their heartbeats say is.
type Coverage struct {
	Version   uint32
	Enforcers []ledger.Stream
}

// ReadCoverage reads the enforcers' latest heartbeats.
func ReadCoverage(ctx context.Context, store *clickhouse.Store, version uint32) (Coverage, error) {
	streams, err := store.OpenStreams(ctx)
	return Coverage{version, slices.DeleteFunc(streams, func(s ledger.Stream) bool { return s.Kind != ledger.EnforcerStream || s.Closed })}, err
}

// Complete reports whether there are enforcers, and all have the version.
func (c Coverage) Complete() bool { return len(c.Enforcers) > 0 && c.Current() == len(c.Enforcers) }

// Current counts the enforcers that have the version.
func (c Coverage) Current() (n int) {
	for _, e := range c.Enforcers {
		if e.PolicyVersion == c.Version {
			n++
		}
	}
	return n
}
