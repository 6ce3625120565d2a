package adjustments

import (
	"context"
	"strconv"
	"strings"

	"quotaledger/billing/books"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/grants"
	"quotaledger/internal/tables"
	"quotaledger/ledger/money"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// ListAdjustments implements the RPC.
func (s *Service) ListAdjustments(ctx context.Context, r *quotaledgerv1.ListRequest) (*quotaledgerv1.ListAdjustmentsResponse, error) {
	tenant, err := convert.Name("tenant", r.GetTenant())
	if err != nil {
		return nil, err
	}
	size, err := convert.PageSize(r.GetPageSize())
	if err != nil {
		return nil, err
	}
	after, err := readCursor(r.GetAfter())
	if err != nil {
		return nil, err
	}
	// One tenant's lists run in turn, so that it cannot take every place.
	leave, err := s.listing.enter(ctx, [2]string{tenant})
	if err != nil {
		return nil, err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, storeWait)
	defer cancel()
	rows, err := tables.Of(s.Store).AdjustmentsOf(ctx, tenant, after, size+1)
	if err != nil {
		return nil, err
	}
	response := new(quotaledgerv1.ListAdjustmentsResponse)
	if len(rows) > size {
		rows = rows[:size]
		last := rows[size-1]
		response.Next = convert.Next(strconv.FormatInt(int64(last.At), 10) + "\x00" + last.Kind + "\x00" + last.ID)
	}
	for _, row := range rows {
		m, err := messageOfRow(tenant, row)
		if err != nil {
			return nil, err
		}
		response.Adjustments = append(response.Adjustments, m)
	}
	return response, nil
}

func readCursor(after string) (key tables.AdjustmentKey, err error) {
	text, err := convert.After(after)
	if err != nil || text == "" {
		return key, err
	}
	parts := strings.SplitN(text, "\x00", 3)
	at, err := strconv.ParseInt(parts[0], 10, 64)
	if err != nil || len(parts) != 3 || len(text) > 2*policy.MaxFieldLength {
		return key, convert.Invalid("after", "is not the `next` of a page of this list")
	}
	return tables.AdjustmentKey{At: policy.Instant(at), Kind: parts[1], ID: parts[2]}, nil
}

func messageOfRow(tenant string, row tables.Adjustment) (*quotaledgerv1.Adjustment, error) {
	if row.Expires == 0 {
		amount, err := money.Parse(row.Amount)
		return messageOf(books.Adjustment{
			Tenant: tenant, ID: row.ID, At: row.At, Actor: row.Actor, Reason: row.Reason, Limit: row.Limit,
			Grant: row.Granted, Usage: row.Usage, Amount: amount.In(row.Currency), Currency: row.Currency,
		}, row.Subject), err
	}
	g := policy.Grant{
		Tenant: tenant, ID: row.ID, Limit: row.Limit, Subject: row.Subject, Currency: row.Currency, Units: row.Granted,
		At: row.At, Expires: row.Expires, PaidCurrency: row.PaidCurrency, Actor: row.Actor, Reason: row.Reason,
	}
	paid, err := money.Parse(row.Paid)
	if g.PaidCurrency != "" {
		g.Paid = paid.In(g.PaidCurrency).String()
	}
	m := messageOfGrant(g)
	if m.Kind = row.Kind; g.Units < 0 {
		g.Units, g.Paid = -g.Units, strings.TrimPrefix(g.Paid, "-")
		m.Description = "the void of " + grants.Describe(g)
	}
	return m, err
}
