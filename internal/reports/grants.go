package reports

import (
	"context"
	"fmt"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// ListGrants implements quotaledgerv1.ReportsServer.
func (s *Service) ListGrants(ctx context.Context, r *quotaledgerv1.ListRequest) (*quotaledgerv1.ListGrantsResponse, error) {
	return ofTenant(ctx, s, r.GetTenant(), func(ctx context.Context, tenant string) (*quotaledgerv1.ListGrantsResponse, error) {
		var grants []*quotaledgerv1.Grant
		err := s.balances().Grants(ctx, tenant, s.Now(), func(g credit.Grant, status balances.Status) {
			amount := func(units int64) string { return convert.Amount(units, g.Currency) }
			grants = append(grants, &quotaledgerv1.Grant{
				Id: g.ID, Limit: g.Limit, Subject: convert.SubjectMap(g.Subject), Status: string(status),
				StartsAt: convert.Timestamp(g.At), ExpiresAt: convert.Timestamp(g.Expires),
				Granted: amount(g.Units), Used: amount(g.Used), Expired: amount(g.Expired), Left: amount(g.Left), Currency: g.Currency,
				Paid: g.Paid, PaidCurrency: g.PaidCurrency,
			})
		})
		if err != nil {
			return nil, err
		}
		page, next, err := convert.Page(r, grants, func(g *quotaledgerv1.Grant) string {
			return fmt.Sprintf("%q %q %q", g.GetLimit(), convert.SubjectText(g.GetSubject()), g.GetId())
		})
		return &quotaledgerv1.ListGrantsResponse{Grants: page, Next: next}, err
	})
}
