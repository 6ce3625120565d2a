package controls

import (
	"context"
	"slices"

	"quotaledger/internal/api/convert"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// The statuses of a control, in answers and in the views.
const (
	inForce  = "in_force"
	expired  = "expired"
	replaced = "replaced"
	ended    = "ended"
)

// statusOf names what stopped a control first. An end counts at once, whatever its signer's clock said.
func statusOf(c policy.Control, now policy.Instant) string {
	switch until := c.Until(); {
	case until == c.Ended:
		return ended
	case until < c.Expires:
		return replaced
	case until <= now:
		return expired
	}
	return inForce
}

// list returns a page of a tenant's controls of one kind, latest first.
func list[Message any](ctx context.Context, s *Service, r *quotaledgerv1.ListRequest, kind policy.ControlKind,
	message func(policy.Control, *quotaledgerv1.Outcome) Message,
) (page []Message, next string, err error) {
	tenant, err := tenantOf(r.GetTenant(), kind == policy.Block)
	if err == nil {
		err = s.catchUp(ctx)
	}
	if err == nil {
		err = s.checkTenant(tenant)
	}
	if err != nil {
		return nil, "", err
	}
	all := slices.DeleteFunc(s.History.Controls(tenant), func(c policy.Control) bool { return c.Kind != kind })
	slices.Reverse(all)
	all, next, err = convert.Page(r, all, func(c policy.Control) string { return c.ID })
	for _, c := range all {
		page = append(page, message(c, nil))
	}
	return page, next, err
}
