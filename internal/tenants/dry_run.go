package tenants

import (
	"context"
	"errors"
	"time"

	"quotaledger/billing"
	"quotaledger/internal/access"
	"quotaledger/internal/amounts"
	"quotaledger/internal/api/convert"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// amountsWait bounds the work of a dry run, which reads all the usage that a back-dated record would move.
const amountsWait = 5 * time.Minute

// dryRun answers as Set would. Only a caller who may see money makes it read the ledger.
func (s *Service) dryRun(ctx context.Context, c *Changes, record policy.TenantRecord) (*quotaledgerv1.Tenant, error) {
	c.History = c.History.Clone()
	if err := c.suppose(record); err != nil {
		return nil, refused{err}
	}
	outcome := new(quotaledgerv1.Outcome)
	if c.MayMoveMoney() && access.SeesMoney(ctx) {
		if effects, credits, err := s.effects(ctx, c); err != nil {
			c.Warn("%s: %v", amounts.Unknown, err)
		} else {
			outcome = convert.Outcome(effects, credits)
		}
	}
	outcome.DryRun = true
	return c.answer(record, outcome), nil
}

func (s *Service) effects(ctx context.Context, c *Changes) ([]billing.Effect, []billing.CreditEffect, error) {
	if s.Biller == nil {
		return nil, nil, errors.New("this server has no ClickHouse in its config")
	}
	ctx, cancel := context.WithTimeout(ctx, amountsWait)
	defer cancel()
	if recorded, err := s.Ledger.awaitRecorders(ctx); err != nil {
		return nil, nil, err
	} else if !recorded {
		c.Warn("the recorders are behind, so the amounts leave out the latest entries")
	}
	return amounts.Of(ctx, s.Biller, c.Warn, func(change *billing.Change) error { return change.AddRecords(ctx, c.Records...) })
}
