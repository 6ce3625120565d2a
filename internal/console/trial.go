package console

import (
	"context"

	"quotaledger/internal/tables"
	"quotaledger/internal/trial"
	"quotaledger/ledger/release"
)

// tried is a shadow or a canary, and how it compares with the live release so far.
type tried struct {
	trial.Stated
	// Figures is nil until a first comparison.
	Figures *tables.Comparison
	// FiguresRead says that the ledger could be asked for them.
	FiguresRead bool
}

// Share is that of the tenants whom the trial governs.
func (t *tried) Share() string { return release.FormatShare(t.Trial.GetCanaryBasisPoints()) }

// trialOf returns nil for a live release.
func trialOf(r trial.Stated) *tried {
	if r.Trial == nil {
		return nil
	}
	return &tried{Stated: r}
}

// readFigures does nothing for a nil trial.
func (c *console) readFigures(ctx context.Context, t *tried) {
	if t == nil {
		return
	}
	comparison, err := c.tables.Comparison(ctx, t.Version)
	if t.FiguresRead = err == nil; t.FiguresRead && comparison.Through != 0 {
		t.Figures = &comparison
	}
}
