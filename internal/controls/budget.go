package controls

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/access"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// mostBudgetsADay bounds what a tenant's own token can add to the log, which every enforcer holds in memory.
const mostBudgetsADay = 100

// SetBudget implements quotaledgerv1.ControlsServer.
func (s *Service) SetBudget(ctx context.Context, r *quotaledgerv1.OverrideRequest) (*quotaledgerv1.Override, error) {
	return s.setValue(ctx, r, policy.Budget)
}

// EndBudget implements quotaledgerv1.ControlsServer.
func (s *Service) EndBudget(ctx context.Context, r *quotaledgerv1.EndRequest) (*quotaledgerv1.Override, error) {
	c, outcome, err := s.end(ctx, r, policy.Budget)
	if err != nil {
		return nil, err
	}
	return s.override(c, outcome), nil
}

// ListBudgets implements quotaledgerv1.ControlsServer.
func (s *Service) ListBudgets(ctx context.Context, r *quotaledgerv1.ListRequest) (*quotaledgerv1.ListBudgetsResponse, error) {
	page, next, err := list(ctx, s, r, policy.Budget, s.override)
	return &quotaledgerv1.ListBudgetsResponse{Budgets: page, Next: next}, err
}

// checkPace refuses a tenant that has set too many budgets within a day. Staff are not held to that.
func (s *Service) checkPace(ctx context.Context, d *draft) error {
	if _, own := access.OwnTenant(ctx); !own {
		return nil
	}
	recent := 0
	for _, c := range s.History.Controls(d.Tenant) {
		if c.Kind == policy.Budget && d.At.Sub(c.At) < 24*time.Hour {
			recent++
		}
	}
	if recent >= mostBudgetsADay {
		return status.Errorf(codes.ResourceExhausted, "%d budgets were set in the last 24 hours, which is the most; try again later", recent)
	}
	return nil
}

// checkObeyed is checkEnforcers, but tells a tenant no enforcer's name and no store's error.
func (s *Service) checkObeyed(ctx context.Context, d *draft) error {
	if _, own := access.OwnTenant(ctx); !own {
		return s.checkEnforcers(ctx, d)
	}
	if s.checkEnforcers(ctx, &draft{Control: d.Control}) != nil {
		return status.Error(codes.FailedPrecondition, "nothing was written, since the service is being upgraded; try again later")
	}
	return nil
}
