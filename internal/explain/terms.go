package explain

import (
	"context"
	"fmt"
	"strings"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// priced is how an entry's charges to money meters came about.
type priced struct {
	Terms []tables.EntryTerm `json:"terms,omitempty"`
	// currencies has that of each money meter that the entry charged.
	currencies map[string]string
}

func (p *priced) noteCurrency(c clickhouse.Charge) {
	if c.Statement.Currency == "" {
		return
	}
	if p.currencies == nil {
		p.currencies = map[string]string{}
	}
	p.currencies[c.Meter] = c.Statement.Currency
}

// readTerms looks up the terms, if a noted charge was to a money meter.
func (p *priced) readTerms(ctx context.Context, t tables.Tables, tenant, id string, at time.Time, reserved bool) (err error) {
	if p.currencies != nil {
		p.Terms, err = t.EntryTerms(ctx, tenant, id, at, reserved)
	}
	return err
}

func (p *priced) termLines() (lines []Line) {
	for _, t := range p.Terms {
		currency := p.currencies[t.Meter]
		if meter, unpriced := strings.CutPrefix(t.Term, policy.UnpricedPrefix); unpriced {
			lines = append(lines, Line{"Unpriced", fmt.Sprintf("%d of %q, which no term of %q priced", t.Quantity, meter, t.Meter)})
		} else {
			lines = append(lines, Line{"Priced", fmt.Sprintf("%d of %q, at %s each: %s",
				t.Quantity, t.Term, figure(t.UnitPrice, currency), figure(t.Quantity*t.UnitPrice, currency))})
		}
	}
	return lines
}
