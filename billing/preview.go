package billing

import (
	"context"
	"errors"

	"quotaledger/billing/rating"
	"quotaledger/internal/refusal"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

var errNoRelease = refusal.Conflict("no policy has been published yet")

// ErrNothingToBill is Preview's answer for a tenant that is unknown in the period.
var ErrNothingToBill = errors.New("the tenant has no plan and no usage in that period; `tenant list` shows the known tenants")

// Preview is what a period would come to if no more were used in it.
type Preview struct {
	Tenant      string         `json:"tenant"`
	PeriodStart policy.Instant `json:"period_start"`
	PeriodEnd   policy.Instant `json:"period_end"`
	// Closed marks a period that has a close. Lines are then its close and its adjustments together.
	Closed   bool          `json:"closed"`
	Currency string        `json:"currency"`
	Total    money.Amount  `json:"total"`
	Lines    []rating.Line `json:"lines"`
}

// Preview rates the tenant's period that holds an instant, with the whole of its fee. It emits nothing.
func (b *Biller) Preview(ctx context.Context, tenant string, at policy.Instant) (Preview, error) {
	if err := b.config.CatchUp(ctx); err != nil {
		return Preview{}, err
	}
	if b.config.History.Latest() == nil {
		return Preview{}, errNoRelease
	}
	tenant = policy.Normalize(tenant)
	natural := b.config.History.Period(tenant, at)
	preview := Preview{Tenant: tenant, PeriodStart: natural.Start, PeriodEnd: natural.End, Lines: []rating.Line{}}
	bills, err := b.readBills(ctx, []string{tenant}, map[string]policy.Period{tenant: natural}, natural.End.Add(longestPeriod))
	if err != nil {
		return Preview{}, err
	}
	bill := bills[0]
	for _, p := range bill.periods {
		if !p.Contains(at) {
			continue
		}
		in, currency := bill.input(p)
		if currency == "" && len(in.Days) == 0 && !p.active() {
			return Preview{}, ErrNothingToBill
		}
		preview.PeriodStart, preview.PeriodEnd, preview.Closed = p.Start, p.End, len(p.postings) > 0
		preview.Lines = bill.lines(p, in)
		preview.Currency, preview.Total = currency, rating.Total(preview.Lines, currency)
	}
	return preview, nil
}
