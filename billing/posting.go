package billing

import (
	"cmp"
	"maps"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/billing/internal/lineitem"
	"quotaledger/billing/rating"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// closing returns the close, with the lines that are in its currency. Lines in any other, which only a
// back-dated change of plan brings about, follow as an adjustment.
func (p *period) closing(tenant string, chain books.Chain, currency string, lines []rating.Line) *event.Posting {
	if currency == "" && len(lines) > 0 {
		currency = lines[0].Currency
	}
	return p.post(event.Posting{Tenant: tenant, Number: chain.Number + 1, Digest: chain.Digest}, currency, lines)
}

// adjustments returns the difference between the lines and what has been posted: one posting for each currency that has any.
func (p *period) adjustments(history *policy.History, lines []rating.Line) []*event.Posting {
	tenant := p.postings[0].Tenant
	// keys[i] is the key of differences[i].
	differences, keys := slices.Clone(lines), keysOf(history, tenant, lines)
	readers := map[string]*lineitem.Reader{}
	for _, posting := range p.postings {
		if readers[posting.Currency] == nil {
			readers[posting.Currency] = &lineitem.Reader{History: history, Tenant: tenant, Currency: posting.Currency}
		}
		for n, key := range readers[posting.Currency].Next(posting.Lines) {
			posted, i := posting.Lines[n], slices.Index(keys, key)
			if i < 0 {
				// The period no longer has this item, so all that was posted for it is taken back.
				i = len(differences)
				gone := event.Line{Item: posted.Item, UnitPrice: posted.UnitPrice, PolicyVersion: posted.PolicyVersion}
				differences, keys = append(differences, rating.Line{Line: gone, Currency: posting.Currency}), append(keys, key)
			}
			d := &differences[i]
			d.Units, d.Amount, d.Earned = d.Units-posted.Units, d.Amount.Sub(posted.Amount), d.Earned.Sub(posted.Earned)
			if posting.Revision == 1 {
				d.Adjusts = posted.ID
			}
		}
	}
	differences = slices.DeleteFunc(differences, func(l rating.Line) bool { return lineitem.Empty(l.Line) })
	var currencies []string
	for i, d := range differences {
		differences[i].Adjusts = cmp.Or(d.Adjusts, p.postings[0].EventID())
		if !slices.Contains(currencies, d.Currency) {
			currencies = append(currencies, d.Currency)
		}
	}
	var due []*event.Posting
	for _, currency := range currencies {
		due = append(due, p.post(p.postings[len(p.postings)-1], currency, differences))
	}
	return due
}

// keysOf returns the key of each line of a fresh rating.
func keysOf(history *policy.History, tenant string, lines []rating.Line) []lineitem.Key {
	keys, unused := make([]lineitem.Key, len(lines)), map[string][]lineitem.Key{}
	for i, line := range lines {
		ofCurrency, read := unused[line.Currency]
		if !read {
			reader := lineitem.Reader{History: history, Tenant: tenant, Currency: line.Currency}
			ofCurrency = reader.Next(linesIn(line.Currency, lines))
		}
		keys[i], unused[line.Currency] = ofCurrency[0], ofCurrency[1:]
	}
	return keys
}

func linesIn(currency string, lines []rating.Line) []event.Line {
	var in []event.Line
	for _, line := range lines {
		if line.Currency == currency {
			in = append(in, line.Line)
		}
	}
	return in
}

// post seals the posting that follows previous, with the lines that are in a currency.
func (p *period) post(previous event.Posting, currency string, lines []rating.Line) *event.Posting {
	posting := &event.Posting{
		Tenant: previous.Tenant, PeriodStart: p.Start, PeriodEnd: p.End, FirstDay: event.Date(p.firstDay), LastDay: event.Date(p.endDay - 1),
		Number: previous.Number, Revision: previous.Revision + 1, Currency: currency, Lines: linesIn(currency, lines),
		UsageDigest: p.usageDigest(), PreviousDigest: previous.Digest,
		Ranges: slices.SortedFunc(maps.Values(p.ranges), func(a, b event.Range) int { return cmp.Compare(a.Stream, b.Stream) }),
	}
	posting.Seal()
	p.postings = append(p.postings, *posting)
	return posting
}
