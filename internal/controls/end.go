package controls

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/access"
	"quotaledger/internal/api/convert"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// end ends a control. For one that is no longer in force it writes nothing.
func (s *Service) end(ctx context.Context, r *quotaledgerv1.EndRequest, kind policy.ControlKind) (policy.Control, *quotaledgerv1.Outcome, error) {
	c, err := s.find(ctx, r, kind)
	if err != nil {
		return c, nil, err
	}
	outcome := &quotaledgerv1.Outcome{DryRun: r.GetDryRun()}
	switch state := statusOf(c, s.Now()); state {
	case inForce:
		c.Ended, c.EndedBy, c.EndReason = max(s.Now(), c.At), access.Actor(ctx), r.GetReason()
		if !r.GetDryRun() {
			c, err = s.publish(ctx, c)
		}
	case ended:
		outcome.Repeat = true
	default:
		outcome.Warnings = []string{fmt.Sprintf("the %s was %s already, so nothing was written", kind, state)}
	}
	if other, found := s.twin(c); found {
		outcome.Warnings = append(outcome.Warnings, fmt.Sprintf("the %s %q is for the same calls, and is still in force", kind, other.ID))
	}
	return c, outcome, err
}

// find returns the control that a request names. Without a tenant, a block for every tenant comes first.
func (s *Service) find(ctx context.Context, r *quotaledgerv1.EndRequest, kind policy.ControlKind) (c policy.Control, err error) {
	id, err := convert.Name("id", r.GetId())
	if err != nil {
		return c, err
	}
	tenant, err := tenantOf(r.GetTenant(), true)
	if err == nil && r.GetReason() != "" {
		err = convert.Reason(r.GetReason())
	}
	if err == nil {
		err = s.catchUp(ctx)
	}
	if err != nil {
		return c, err
	}
	c, found := s.History.Control(tenant, kind, id)
	switch {
	case found:
		return c, nil
	case tenant != "":
		return c, status.Errorf(codes.NotFound, "tenant %q has no %s %q", tenant, kind, id)
	}
	for _, name := range s.History.Controlled() {
		if other, has := s.History.Control(name, kind, id); has && found {
			return c, convert.Invalid("tenant", "is needed, since both %q and %q have the %s %q", c.Tenant, name, kind, id)
		} else if has {
			c, found = other, true
		}
	}
	if !found {
		return c, status.Errorf(codes.NotFound, "no tenant has the %s %q", kind, id)
	}
	return c, nil
}
