package billing

import "quotaledger/billing/rating"

// termUsage lists what the period's money limits used of each term.
func (b *bill) termUsage(p *period) (usage []rating.TermUsage) {
	for pool, priced := range p.breakdowns {
		limit := b.history.PolicyOf(b.tenant, pool.terms).Limit(pool.terms.Plan, b.tenant, pool.limit)
		if limit == nil || limit.Currency == "" {
			continue
		}
		for _, t := range priced {
			usage = append(usage, rating.TermUsage{Limit: limit, Terms: pool.terms, Term: t.Term, Price: t.Price, Quantity: t.Quantity})
		}
	}
	return usage
}
