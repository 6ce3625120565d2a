package reports

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/billing"
	"quotaledger/billing/books"
	"quotaledger/billing/rating"
	"quotaledger/internal/api/convert"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// ListPeriods implements quotaledgerv1.ReportsServer.
func (s *Service) ListPeriods(ctx context.Context, r *quotaledgerv1.ListRequest) (*quotaledgerv1.ListPeriodsResponse, error) {
	return ofTenant(ctx, s, r.GetTenant(), func(ctx context.Context, tenant string) (*quotaledgerv1.ListPeriodsResponse, error) {
		var periods []*quotaledgerv1.Period
		var total money.Amount
		// Each close comes before its adjustments.
		err := books.New(s.Store).Postings(ctx, books.Selection{Tenant: tenant}, func(p books.Posted) error {
			if p.Revision == 1 || periods == nil {
				total, periods = money.Amount{}, append(periods, &quotaledgerv1.Period{
					Tenant: tenant, PeriodStart: convert.Timestamp(p.PeriodStart), PeriodEnd: convert.Timestamp(p.PeriodEnd), Closed: true, Currency: p.Currency,
				})
			}
			period := periods[len(periods)-1]
			// A close has no currency if the plan had no prices. A back-dated plan may give it one.
			if period.Currency = cmp.Or(period.GetCurrency(), p.Currency); p.Currency == period.GetCurrency() {
				total = total.Add(p.Total)
			}
			period.Total = total.In(period.GetCurrency()).String()
			for _, l := range p.Lines {
				l.Amount, l.Earned = l.Amount.In(p.Currency), l.Earned.In(p.Currency)
				line := lineOf(l, p.Currency)
				if line.PostedAt = convert.Timestamp(p.At); p.Revision > 1 {
					line.Kind = "adjustment"
				}
				period.Lines = append(period.Lines, line)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		slices.Reverse(periods)
		page, next, err := convert.Page(r, periods, func(p *quotaledgerv1.Period) string { return convert.InstantOr(p.GetPeriodStart(), 0).String() })
		return &quotaledgerv1.ListPeriodsResponse{Periods: page, Next: next}, err
	})
}

// Preview implements quotaledgerv1.ReportsServer.
func (s *Service) Preview(ctx context.Context, r *quotaledgerv1.PreviewRequest) (*quotaledgerv1.Period, error) {
	tenant, err := convert.Name("tenant", r.GetTenant())
	if err != nil {
		return nil, err
	}
	now := s.Now()
	at, err := convert.CalendarOf(s.History, tenant, now).Time("at", r.GetAt(), now)
	if err != nil {
		return nil, err
	}
	if s.History.Latest() == nil {
		return nil, status.Error(codes.FailedPrecondition, "no policy has been published yet")
	}
	return bounded(ctx, s.Bounds, tenant, func(ctx context.Context) (*quotaledgerv1.Period, error) {
		p, err := s.Biller.Preview(ctx, tenant, at)
		if errors.Is(err, billing.ErrNothingToBill) {
			err = status.Error(codes.NotFound, err.Error())
		}
		if err != nil {
			return nil, err
		}
		period := &quotaledgerv1.Period{
			Tenant: p.Tenant, PeriodStart: convert.Timestamp(p.PeriodStart), PeriodEnd: convert.Timestamp(p.PeriodEnd),
			Closed: p.Closed, Currency: p.Currency, Total: p.Total.String(),
		}
		for _, l := range p.Lines {
			period.Lines = append(period.Lines, lineOf(l.Line, l.Currency))
		}
		return period, nil
	})
}

func lineOf(l event.Line, currency string) *quotaledgerv1.Line {
	unlessZero := func(a money.Amount) string {
		if a.IsZero() {
			return ""
		}
		return a.String()
	}
	return &quotaledgerv1.Line{
		Id: l.ID, Kind: string(l.Kind), Item: string(l.Kind), Subkind: string(l.Subkind), Plan: l.Plan, Limit: l.Limit, Price: l.Price, Reference: l.Reference,
		Units: convert.Amount(l.Units, ""), UnitPrice: unlessZero(l.UnitPrice), Amount: l.Amount.String(), Earned: unlessZero(l.Earned), Currency: currency,
		PolicyVersion: l.PolicyVersion, Adjusts: l.Adjusts,
	}
}

// PreviewOf is the reverse of what Preview makes of the biller's, for a command that prints an answer.
func PreviewOf(p *quotaledgerv1.Period) (preview billing.Preview, err error) {
	read := func(text string) money.Amount {
		amount, fault := money.Parse(cmp.Or(text, "0"))
		err = errors.Join(err, fault)
		return amount
	}
	preview = billing.Preview{
		Tenant: p.GetTenant(), PeriodStart: convert.InstantOr(p.GetPeriodStart(), 0), PeriodEnd: convert.InstantOr(p.GetPeriodEnd(), policy.Forever),
		Closed: p.GetClosed(), Currency: p.GetCurrency(), Total: read(p.GetTotal()), Lines: []rating.Line{},
	}
	for _, l := range p.GetLines() {
		item := event.Item{
			Kind: event.LineKind(l.GetItem()), Subkind: event.Subkind(l.GetSubkind()), Plan: l.GetPlan(), Limit: l.GetLimit(), Price: l.GetPrice(), Reference: l.GetReference(),
		}
		line := event.Line{
			ID: l.GetId(), Item: item, Units: read(l.GetUnits()).Rat().Num().Int64(), UnitPrice: read(l.GetUnitPrice()), Amount: read(l.GetAmount()),
			Earned: read(l.GetEarned()), PolicyVersion: l.GetPolicyVersion(), Adjusts: l.GetAdjusts(),
		}
		preview.Lines = append(preview.Lines, rating.Line{Line: line, Currency: l.GetCurrency()})
	}
	return preview, err
}
