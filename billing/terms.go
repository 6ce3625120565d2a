package billing

import "quotaledger/billing/rating"

// termUsage lists what the period's money limits used of each term.
func (b *bill) termUsage(p *period) (usage []rating.TermUsage) {
	for pool, priced := range p.breakdowns {
		pricing := b.history.Pricing(b.tenant, pool.limit, pool.terms)
		limit := b.history.PolicyOf(b.tenant, pricing).Limit(pool.terms.Plan, b.tenant, pool.limit)
		if limit == nil || limit.Currency == "" {
			continue
		}
		granted := b.hadGrant(limit, p)
		for _, t := range priced {
			usage = append(usage, rating.TermUsage{Limit: limit, Terms: pool.terms, Term: t.Term, Price: t.Price, Quantity: t.Quantity, Granted: granted})
		}
	}
	return usage
}
