package billing

import (
	"context"
	"fmt"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/policy"
)

// State is where a period stands on its way to being closed.
type State string

// The states.
const (
	// Open periods have not ended.
	Open State = "open"
	// Held periods have ended, and wait for the watermark, an import or the grace time.
	Held State = "held"
	// Due periods wait only for a biller.
	Due State = "due"
)

// Standing is the state of the tenants whose next period to close ends at one instant.
type Standing struct {
	PeriodEnd policy.Instant
	Tenants   int
	State     State
	// Reasons say what holds the close up, or an open period's statements, and what to do about it.
	Reasons []string
}

// Status says when the next periods close, and what holds up those that have ended. With a tenant,
// it is about that tenant alone.
func (b *Biller) Status(ctx context.Context, tenant string) ([]Standing, error) {
	if err := b.config.CatchUp(ctx); err != nil {
		return nil, err
	}
	if b.config.History.Latest() == nil {
		return nil, errNoRelease
	}
	ends, err := b.nextEnds(ctx, policy.Normalize(tenant))
	if err != nil {
		return nil, err
	}
	marks, err := b.config.Store.Watermarks(ctx)
	if err != nil {
		return nil, err
	}
	streams, err := b.config.Store.OpenStreams(ctx)
	if err != nil {
		return nil, err
	}
	var standings []Standing
	now := b.now()
	for end, tenants := range ends {
		s := Standing{PeriodEnd: end, Tenants: tenants, State: Open}
		// Before a period ends, what holds its statements is named, so that there is time to mend it.
		needed, closes := now.Add(-staleWatermark), end.Add(b.config.Grace)
		if closes <= now {
			needed = closes
		} else if end <= now {
			needed = end
			s.Reasons = append(s.Reasons, fmt.Sprintf("the grace time of %s lasts until %s", b.config.Grace, closes))
		}
		for _, h := range holdsOf(marks, streams, now, needed, end) {
			s.Reasons = append(s.Reasons, h.reason)
		}
		if end <= now {
			if s.State = Held; len(s.Reasons) == 0 {
				s.State, s.Reasons = Due, []string{"nothing: a biller closes it when it next wakes, and `billing close` does now"}
			}
		}
		standings = append(standings, s)
	}
	slices.SortFunc(standings, func(a, b Standing) int { return int(a.PeriodEnd - b.PeriodEnd) })
	return standings, nil
}

// nextEnds counts tenants by the end of their earliest period that is yet to close.
func (b *Biller) nextEnds(ctx context.Context, only string) (map[policy.Instant]int, error) {
	history, next := b.config.History, map[string]policy.Instant{}
	progress, err := b.books.Progress(ctx)
	if err != nil {
		return nil, err
	}
	consider := func(tenant string, period policy.Period) {
		if end, ok := next[tenant]; (only == "" || tenant == only) && (!ok || period.End < end) {
			next[tenant] = period.End
		}
	}
	// A period that billers have passed is still to close if a record or a grant has been dated back into it since.
	pass, err := b.passAfter(ctx, progress)
	if err != nil {
		return nil, err
	}
	changed, err := pass.dueTenants(ctx)
	if err != nil {
		return nil, err
	}
	err = books.New(b.config.Store).Unclosed(ctx, only, func(tenant string, firstDay policy.Day, closedUntil policy.Instant) {
		if from, ok := changed[tenant]; ok && from.Start < closedUntil {
			changed[tenant] = history.Period(tenant, closedUntil)
		}
		if firstDay != 0 {
			consider(tenant, history.PeriodOfDay(tenant, firstDay))
		}
		if _, known := history.FirstRecord(tenant); known && closedUntil != 0 {
			consider(tenant, history.Period(tenant, max(closedUntil, progress.Periods)))
		}
	})
	if err != nil {
		return nil, err
	}
	for _, tenant := range history.Tenants() {
		if first, known := history.FirstRecord(tenant); known && next[tenant] == 0 {
			consider(tenant, history.Period(tenant, max(first, progress.Periods)))
		}
	}
	for tenant, from := range changed {
		consider(tenant, from)
	}
	ends := map[policy.Instant]int{}
	for _, end := range next {
		ends[end]++
	}
	return ends, nil
}
