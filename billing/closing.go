package billing

import (
	"context"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/ledger"
)

// Closing asks for a close, and for the amounts that it posts.
type Closing struct {
	// All looks at the whole ledger, and not only at what has changed, and so emits what Unposted names.
	// It makes one attempt, and fails if another biller takes the turn.
	All bool
	// DryRun emits nothing. It counts the restatements and repayments that the close would first make,
	// but works those repayments out from the usage as it is before the restatements.
	DryRun bool
}

// CloseWithEffects is Close, with an effect for each amount that it posts, billed or earned, even if it then fails.
// Before is what had been posted to the period, and so 0 for its close.
func (b *Biller) CloseWithEffects(ctx context.Context, c Closing) (emitted Emitted, posted []Effect, err error) {
	switch {
	case c.DryRun:
		posted, err = b.wouldPost(ctx, c.All)
	case c.All:
		emitted, err = b.closeAll(ctx, &posted)
	default:
		emitted, err = b.closeDue(ctx, &posted)
	}
	if err == nil && !c.DryRun {
		err = b.watcher.finish(ctx, emitted)
	}
	return emitted, slices.DeleteFunc(posted, Effect.movesNothing), err
}

// wouldPost follows the steps of a pass, and keeps in a Change what a pass would write.
func (b *Biller) wouldPost(ctx context.Context, all bool) (effects []Effect, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	last := beforeEveryRow
	if !all {
		if last, err = b.books.Progress(ctx); err != nil {
			return nil, err
		}
	}
	p := &pass{Biller: b}
	if ready, err := p.begin(ctx, last); err != nil || !ready {
		return nil, err
	}
	change, err := b.NewChange(ctx)
	if err != nil {
		return nil, err
	}
	if p.restated, err = b.restater().DueSince(ctx, p.since.Inserted, b.config.CatchUp); err != nil {
		return nil, err
	}
	if _, err := change.addRestatements(ctx, p.restated.Scopes); err != nil {
		return nil, err
	}
	statements, _, err := p.dueStatements(ctx)
	if err != nil {
		return nil, err
	}
	change.repaid = map[books.Opening]int64{}
	for _, s := range statements {
		account := ledger.Account{Tenant: s.Tenant, Limit: s.Limit, Subject: s.Subject}
		change.repaid[books.Opening{Account: account, Start: s.RepayWindowStart}] += s.RepayUnits
	}
	return p.duePostings(ctx, change)
}
