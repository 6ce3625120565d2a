package tables

import (
	"context"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
)

// EntryTerm is what one term of a money meter priced in one call.
type EntryTerm struct {
	Meter string `json:"meter"`
	Term  string `json:"term"`
	// UnitPrice is in billionths.
	UnitPrice int64 `json:"unit_price"`
	Quantity  int64 `json:"quantity"`
}

// EntryTerms returns the terms of an entry's charges, each once however many limits count it. Those of
// a reservation are as its settlement left them.
func (t Tables) EntryTerms(ctx context.Context, tenant, id string, at time.Time, reserved bool) ([]EntryTerm, error) {
	when := "time = " + chsql.Instant(policy.InstantOf(at))
	if reserved {
		when = "(" + when + " OR kind = 'settlement')"
	}
	return chsql.All(ctx, t.db, "look up an entry's terms", `
		SELECT DISTINCT meter, term, price, sum(quantity) AS total
		FROM counted_charges ARRAY JOIN priced_terms AS term, priced_prices AS price, priced_quantities AS quantity
		WHERE tenant IN ($1, '') AND NOT shadow AND `+when+` AND if(settles != '', settles, concat(stream, '-', toString(seq))) = $2
		GROUP BY tenant, limit_name, subject, meter, term, price HAVING total != 0
		ORDER BY meter, term, price, total`, []any{tenant, id},
		func(e *EntryTerm) []any { return []any{&e.Meter, &e.Term, &e.UnitPrice, &e.Quantity} })
}
