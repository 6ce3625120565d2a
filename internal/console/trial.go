package console

import (
	"context"
	"time"

	"quotaledger/ledger/release"
)

// tried is a shadow or a canary, and how it compares with the live release so far.
type tried struct {
	*release.Release
	// Figures is nil until a first comparison.
	Figures *trialFigures
}

type trialFigures struct {
	Through      time.Time `ch:"through"`
	Calls        int64     `ch:"calls"`
	NewlyDenied  int64     `ch:"newly_denied"`
	NewlyAllowed int64     `ch:"newly_allowed"`
}

// Share is that of the tenants whom the trial governs.
func (t *tried) Share() string { return release.FormatShare(t.Trial.GetCanaryBasisPoints()) }

// trialOf returns nil for a live release.
func trialOf(r *release.Release) *tried {
	if r.Trial == nil {
		return nil
	}
	return &tried{Release: r}
}

// figures returns nil before a trial's first comparison, and while ClickHouse is away.
func (c *console) figures(ctx context.Context, version uint32) *trialFigures {
	found, _ := selectRows[trialFigures](ctx, c.Store, 1,
		`SELECT through, calls, newly_denied, newly_allowed FROM trials WHERE version = {version:UInt32}`, params{}.with("version", version))
	if len(found) == 0 {
		return nil
	}
	return &found[0]
}
