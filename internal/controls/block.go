package controls

import (
	"context"
	"slices"

	"quotaledger/internal/api/convert"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// SetBlock implements quotaledgerv1.ControlsServer.
func (s *Service) SetBlock(ctx context.Context, r *quotaledgerv1.BlockRequest) (*quotaledgerv1.Block, error) {
	c, outcome, err := s.create(ctx, r, recipe{
		kind: policy.Block,
		repeats: func(c policy.Control) bool {
			return s.sameValues(r.GetMatch(), matchMap(c)) && s.sameExpiry(r.GetExpiresAt(), c)
		},
		fill: func(d *draft) (err error) {
			if d.Match, d.Hashed, d.warnings, err = s.History.BlockMatch(r.GetMatch(), d.At); err != nil {
				return err
			}
			if d.Expires, d.lasts, err = s.expiry(r.GetExpiresAt(), d.Control); err != nil {
				return err
			}
			if len(d.Match) == 0 {
				d.warn("the match is empty, so every call of the tenant is blocked")
			}
			if other, found := s.twin(d.Control); found {
				d.warn("the block %q is for the same calls, and stays in force beside this one", other.ID)
			}
			return d.Validate()
		},
	})
	if err != nil {
		return nil, err
	}
	if c.Tenant == "" {
		outcome.Warnings = append(outcome.Warnings, "the block names no tenant, so it is for all tenants")
	}
	return s.block(c, outcome), nil
}

// EndBlock implements quotaledgerv1.ControlsServer.
func (s *Service) EndBlock(ctx context.Context, r *quotaledgerv1.EndRequest) (*quotaledgerv1.Block, error) {
	c, outcome, err := s.end(ctx, r, policy.Block)
	if err != nil {
		return nil, err
	}
	return s.block(c, outcome), nil
}

// ListBlocks implements quotaledgerv1.ControlsServer.
func (s *Service) ListBlocks(ctx context.Context, r *quotaledgerv1.ListRequest) (*quotaledgerv1.ListBlocksResponse, error) {
	page, next, err := list(ctx, s, r, policy.Block, s.block)
	return &quotaledgerv1.ListBlocksResponse{Blocks: page, Next: next}, err
}

func (s *Service) block(c policy.Control, outcome *quotaledgerv1.Outcome) *quotaledgerv1.Block {
	return &quotaledgerv1.Block{
		Id: c.ID, Reason: c.Reason, Tenant: c.Tenant, Match: matchMap(c), At: convert.Timestamp(c.At), ExpiresAt: convert.Timestamp(c.Expires),
		Actor: c.Actor, Status: statusOf(c, s.Now()), EndedAt: convert.Timestamp(c.Ended), EndedBy: c.EndedBy, EndReason: c.EndReason, Outcome: outcome,
	}
}

func matchMap(c policy.Control) map[string]string {
	values := map[string]string{}
	for _, a := range c.Match {
		values[a.Key] = a.Value
	}
	return values
}

// twin returns another control in force that has c's tenant and kind, and is for the same account or match.
func (s *Service) twin(c policy.Control) (policy.Control, bool) {
	for _, other := range s.inForce(c.Tenant, c.Kind) {
		if other.ID != c.ID && other.Limit == c.Limit && other.Subject == c.Subject && slices.Equal(other.Match, c.Match) {
			return other, true
		}
	}
	return policy.Control{}, false
}
