package billing

import (
	"context"
	"errors"

	"quotaledger/billing/books"
	"quotaledger/internal/billingstore"
	"quotaledger/internal/restate"
	"quotaledger/internal/skew"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// errImportBegan ends a pass early, because an import has begun that may add to what it was about to close.
var errImportBegan = errors.New("an import began")

// pass is one look at what has changed between two points of progress.
type pass struct {
	*Biller
	// since is what earlier passes have dealt with, and until is what this one will have if it succeeds.
	since, until books.Progress
	// watermark is ahead of until.Windows while an import runs.
	watermark policy.Instant
	// began is the believed time at the start, which dates the pass's events.
	began policy.Instant
	// paged is the believed time when the latest page of windows was begun.
	paged policy.Instant
	// turn is nil until something is due, so an idle pass disturbs no other biller.
	turn    billingstore.Turn
	emitted Emitted
	// posted, unless it is nil, gets the effect of each posting that the pass emits.
	posted *[]Effect
	// restated is what the pass found to restate, before it closed anything.
	restated restate.Due
	// changedCredit has the accounts with credit whose usage has changed in a way that closeCredit must look at.
	changedCredit map[ledger.Account]bool
	// unfinished says that a tenant was left to the next pass, which must therefore start where this one did.
	unfinished bool
}

func (b *Biller) pass(ctx context.Context, emitted Emitted, posted *[]Effect) (err error) {
	if b.progress == (books.Progress{}) {
		if b.progress, err = b.books.Progress(ctx); err != nil {
			return err
		}
		b.noteClosedUntil(b.progress.Periods)
	}
	p := &pass{Biller: b, emitted: emitted, posted: posted}
	defer p.endTurn()
	if ready, err := p.begin(ctx, b.progress); err != nil || !ready {
		return err
	}
	if err := p.restate(ctx); err != nil {
		return err
	}
	// Windows go first, since a period's overage depends on what their closes ask to be repaid.
	if err = p.closeWindows(ctx); err == nil {
		err = p.closeCredit(ctx)
	}
	if err == nil {
		err = p.closePeriods(ctx)
	}
	if errors.Is(err, errImportBegan) {
		return nil
	}
	if err != nil || p.unfinished {
		return err
	}
	b.progress = p.until
	b.noteClosedUntil(p.until.Periods)
	if p.turn == nil && p.began.Sub(b.savedAt).Abs() < saveEvery {
		return nil
	}
	b.savedAt = p.began
	return b.books.SaveProgress(ctx, p.until)
}

// begin sets how far the pass goes. It is not ready while there is no watermark to believe.
func (p *pass) begin(ctx context.Context, last books.Progress) (ready bool, err error) {
	if p.since, p.until, err = p.books.Resume(ctx, last); err != nil {
		return false, err
	}
	// The watermark comes first: whatever is read after it is complete that far.
	if p.watermark, err = p.ledger.CompleteUpTo(ctx); err != nil {
		return false, err
	}
	if p.began, err = p.believedNow(ctx, p.watermark); err != nil {
		return false, err
	}
	holds, err := p.readHolds(ctx, p.began)
	if err != nil {
		return false, err
	}
	p.logHolds(holds)
	if p.watermark == 0 || skew.Ahead(p.watermark, p.began) {
		return false, nil
	}
	held, err := p.heldFrom(ctx)
	if err != nil {
		return false, err
	}
	// While an import runs, these go back to its earliest usage, so that all it touched is looked at again after it.
	p.until.Windows = min(p.watermark, held)
	p.until.Periods = min(p.watermark.Add(-p.config.Grace), held)
	return true, nil
}

// heldFrom returns the earliest usage of any running import, or Forever.
func (b *Biller) heldFrom(ctx context.Context) (policy.Instant, error) {
	streams, err := b.ledger.OpenStreams(ctx)
	held := policy.Forever
	for _, s := range streams {
		if s.Kind == ledger.ImportStream {
			held = min(held, s.Span.Start)
		}
	}
	return held, err
}

// takeTurn must come before any read of what has been emitted: until then ClickHouse may lag Kafka.
func (p *pass) takeTurn(ctx context.Context) (err error) {
	if p.turn != nil {
		return nil
	}
	if p.turn, err = p.holdTurn(ctx); err != nil {
		return err
	}
	// With less of the history than the last biller had, this one would undo what that one posted.
	return p.config.CatchUp(ctx)
}

func (p *pass) endTurn() {
	if p.turn != nil {
		p.turn.Close()
		p.turn = nil
	}
}

// emit commits a page's events. lastEnd is the latest end of a window or period that they close.
func (p *pass) emit(ctx context.Context, page []event.Data, lastEnd policy.Instant) error {
	if len(page) == 0 {
		return nil
	}
	held, err := p.heldFrom(ctx)
	if err != nil {
		return err
	}
	if held < lastEnd {
		return errImportBegan
	}
	events := make([]event.Event, len(page))
	for i, data := range page {
		events[i] = event.Event{Time: p.began, Data: data}
	}
	if err := p.turn.Emit(ctx, events); err != nil {
		return err
	}
	for _, e := range events {
		p.emitted[e.Type()]++
	}
	return nil
}
