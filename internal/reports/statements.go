package reports

import (
	"context"
	"fmt"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// statementKey is how `next` names a statement: by its window, limit and subject.
const statementKey = "%d %d %q %q"

// ListStatements implements quotaledgerv1.ReportsServer.
func (s *Service) ListStatements(ctx context.Context, r *quotaledgerv1.ListStatementsRequest) (*quotaledgerv1.ListStatementsResponse, error) {
	return ofTenant(ctx, s, r.GetTenant(), func(ctx context.Context, tenant string) (*quotaledgerv1.ListStatementsResponse, error) {
		size, err := convert.PageSize(r.GetPageSize())
		if err == nil {
			err = policy.ValidateField("limit", r.GetLimit())
		}
		if err != nil {
			return nil, err
		}
		after := ledger.AccountWindow{Window: policy.Window{Start: policy.Forever}}
		if r.GetAfter() != "" {
			key, _ := convert.After(r.GetAfter())
			_, err := fmt.Sscanf(key, statementKey, &after.Window.Start, &after.Window.End, &after.Limit, &after.Subject)
			if err != nil || !ledger.Storable(int64(after.Window.Start), int64(after.Window.End)) {
				return nil, convert.ErrAfter
			}
		}
		found, err := tables.Of(s.Store).DrawingCredit(s.History).StatementsAfter(ctx, tenant, policy.Normalize(r.GetLimit()), after, size+1)
		if err != nil {
			return nil, err
		}
		answer := new(quotaledgerv1.ListStatementsResponse)
		if len(found) > size {
			last := found[size-1]
			found, answer.Next = found[:size], convert.Next(fmt.Sprintf(statementKey, policy.InstantOf(last.Start), policy.InstantOf(last.End), last.Limit, last.Subject))
		}
		for _, st := range found {
			amount := func(units int64) string { return convert.Amount(units, st.Currency) }
			answer.Statements = append(answer.Statements, &quotaledgerv1.Statement{
				Limit: st.Limit, Subject: convert.SubjectMap(st.Subject), Meter: st.Meter, Plan: st.Plan, Currency: st.Currency,
				WindowStart: convert.Timestamp(policy.InstantOf(st.Start)), WindowEnd: convert.Timestamp(policy.InstantOf(st.End)),
				Quota: amount(st.Quota), Granted: amount(st.Granted), Repaid: amount(st.Repaid), Used: amount(st.Used), Included: amount(st.Included),
				Credited: amount(st.Credited), Borrowed: amount(st.Borrowed), Overage: amount(st.Overage), Excess: amount(st.Excess),
				Final: st.Final, Revision: st.Revision,
			})
		}
		return answer, nil
	})
}
