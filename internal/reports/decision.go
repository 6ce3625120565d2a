package reports

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"quotaledger/internal/access"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/explain"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// GetDecision implements quotaledgerv1.ReportsServer. Another tenant's decision is one that does not exist.
func (s *Service) GetDecision(ctx context.Context, r *quotaledgerv1.GetDecisionRequest) (*quotaledgerv1.Decision, error) {
	if err := cmp.Or(policy.ValidateField("id", r.GetId()), policy.ValidateField("tenant", r.GetTenant())); err != nil {
		return nil, err
	}
	tenant, isTenant := access.OwnTenant(ctx)
	if !isTenant {
		tenant = policy.Normalize(r.GetTenant())
	}
	id, notEntry := explain.ParseID(r.GetId())
	if notEntry != nil && isTenant {
		return nil, convert.Invalid("id", "%v", notEntry)
	}
	return bounded(ctx, s.Bounds, tenant, func(ctx context.Context) (*quotaledgerv1.Decision, error) {
		var told explain.Explanation
		err := clickhouse.ErrNotRecorded
		if isTenant {
			told, err = explain.ReadForTenant(ctx, s.Store, s.History, id, tenant)
		} else if notEntry == nil {
			told, err = explain.Entry(ctx, s.Store, id)
		}
		// The id of a write, a control or a row is any text that its caller chose.
		if !isTenant && errors.Is(err, clickhouse.ErrNotRecorded) {
			told, err = explain.Named(ctx, s.Store, tenant, r.GetId(), access.SeesMoney(ctx))
		}
		if notEntry != nil && errors.Is(err, clickhouse.ErrNotRecorded) {
			return nil, cmp.Or(
				access.NeedSeesMoney(ctx, fmt.Sprintf("%q names no decision, control, imported row or event of tenant %q; looking among the writes that move money", r.GetId(), tenant)),
				status.Errorf(codes.NotFound, "%q names no decision, and no write, control, imported row or event of tenant %q", r.GetId(), tenant))
		}
		if errors.Is(err, clickhouse.ErrNotRecorded) || err == nil && tenant != "" && told.Call().Tenant != tenant {
			return nil, status.Errorf(codes.NotFound, "%s: %v; %s", id, clickhouse.ErrNotRecorded, s.howComplete(ctx))
		}
		if err != nil {
			return nil, err
		}
		if story, isCall := told.(interface{ NoteOverrides(*policy.History) }); isCall && s.History != nil {
			story.NoteOverrides(s.History)
		}
		c := told.Call()
		d := &quotaledgerv1.Decision{
			Id: c.ID, Tenant: c.Tenant, Time: timestamppb.New(c.Time), Allowed: c.Allowed, Reason: c.Reason, DeniedBy: c.DeniedBy,
			App: c.App, Endpoint: c.Endpoint, Attributes: c.Attributes, Usage: c.Usage,
		}
		for _, line := range told.Lines() {
			d.Explanation = append(d.Explanation, &quotaledgerv1.Explanation{Topic: line.Topic, Text: line.Text})
		}
		if !isTenant {
			record, err := json.Marshal(told)
			if err != nil {
				return nil, err
			}
			d.Record = string(record)
		}
		return d, nil
	})
}

// howComplete says which decisions may have yet to arrive.
func (s *Service) howComplete(ctx context.Context) string {
	complete, err := s.Store.CompleteUpTo(ctx)
	if err != nil || complete == 0 {
		return "it may have yet to arrive"
	}
	return fmt.Sprintf("the ledger is complete up to %s, so a later one may have yet to arrive", complete.Time().Format(time.RFC3339))
}
