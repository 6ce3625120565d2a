package take

import (
	"context"
	"slices"

	"quotaledger/enforcer/internal/claim"
	"quotaledger/ledger/counter"
)

// Reading is one quota's counter.
type Reading struct {
	Claim                 *claim.Claim
	Used, Granted, Repaid int64
	// Offset and Balance are those of the counter's result. Balance is nil without credit, or if Redis did not say.
	Offset  int64
	Balance *counter.Balance
}

// Read looks at the counters of a check's claims, which are quotas, and spends nothing. If Redis cannot
// vouch for one, it has what the enforcer last knew, and Read reports degraded.
func (t *Taker) Read(ctx context.Context, c *Check) (readings []Reading, degraded bool) {
	t.Describe(c)
	for _, whole := range stagesOf(&c.Set) {
		for stage := range slices.Chunk(whole, counter.MaxClaims) {
			read := t.readRedis
			if stage[0].Local {
				read = t.readLocal
			}
			more, vouched := read(ctx, c, stage)
			readings, degraded = append(readings, more...), degraded || !vouched
		}
	}
	return readings, degraded
}

func (t *Taker) readLocal(ctx context.Context, c *Check, stage stage) (readings []Reading, vouched bool) {
	outcome, err := t.Local.Take(ctx, counter.Take{Look: true, Claims: stage.counterClaims(&c.Set, nil)})
	for i, r := range outcome.Results {
		readings = append(readings, Reading{Claim: stage[i], Used: r.Used, Granted: r.Granted, Repaid: r.Repaid})
	}
	return readings, err == nil
}

func (t *Taker) readRedis(ctx context.Context, c *Check, stage stage) (readings []Reading, vouched bool) {
	sent, asked := t.send(ctx, c, stage, counter.Take{Look: true, Balances: true})
	vouched = sent != nil && !sent.Outcome.Unproven && len(asked) == len(stage)
	for i, cl := range stage {
		known := cl.State.Snapshot()
		r := Reading{Claim: cl, Used: known.Used, Granted: known.Seen.Granted, Repaid: known.Seen.Repaid}
		if vouched {
			r.Offset, r.Balance = sent.Outcome.Results[i].Offset, sent.Outcome.Results[i].Balance
		} else {
			r.Used = known.Seen.Used + t.Degraded.Allowances.Debt(cl.AccountWindow).Spent
		}
		readings = append(readings, r)
	}
	return readings, vouched
}
