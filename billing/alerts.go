package billing

import (
	"context"
	"math/big"

	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// alerts returns the percentages at which an account alerts, under some terms.
func (p *pass) alerts(ctx context.Context, account ledger.Account, terms policy.Terms) ([]int, error) {
	if _, err := p.release(ctx, terms.PolicyVersion); err != nil {
		return nil, err
	}
	if limit := p.config.History.PolicyOf(account.Tenant, terms).Limit(terms.Plan, account.Tenant, account.Limit); limit != nil {
		return limit.Alerts, nil
	}
	return nil, nil
}

// thresholds returns an event for each percentage of the allowance that the window's usage has reached.
func thresholds(s ledger.Statement, terms policy.Terms, percents []int) []event.Data {
	if s.Used == 0 || terms.Quota+s.Granted == 0 {
		return nil
	}
	allowance := terms.Allowance(s.Granted, s.Repaid)
	var reached []event.Data
	for _, percent := range percents {
		if allowance == 0 || big.NewRat(s.Used, allowance).Cmp(big.NewRat(int64(percent), 100)) >= 0 {
			reached = append(reached, &event.Threshold{
				Window: event.WindowOf(s.AccountWindow), Allowance: allowance, Used: s.Used,
				Percent: uint32(percent),
			})
		}
	}
	return reached
}
