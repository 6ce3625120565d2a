// Package tieout compares what the ledger billed, what the sinks delivered, and what a provider's
// file says, and gives each difference its likely cause. It changes nothing.
//
// A file with ids is compared line by line, or posting by posting where the id is an event's. A file
// without is compared by each tenant's total.
package tieout

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/billing/sink"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/ledger/sheet"
)

// Options say what to compare.
type Options struct {
	books.Selection
	// Sink, if set, is the one that feeds the provider. Only what it sends is expected, and all of that
	// must have been delivered. With Stripe's meters, the file holds meter events, and their values are compared.
	Sink sink.Sink
	// Name is what errors call the file.
	Name string
	// Columns gives some fields a header of another name.
	Columns map[Field]string
	Decimal sheet.DecimalMark
}

// metered reports whether the file holds Stripe's meter events, and not amounts of money.
func (o Options) metered() bool { return sink.SendsMeterEvents(o.Sink) }

// Kind is how the sides differ.
type Kind string

// The kinds of difference.
const (
	// Missing is in the ledger and not in the file, and Unknown the other way round.
	Missing Kind = "missing"
	Unknown Kind = "unknown"
	Doubled Kind = "doubled"
	Differs Kind = "differs"
	// Undelivered is in both, though the sink does not know that it arrived.
	Undelivered Kind = "undelivered"
)

// Difference is one finding.
type Difference struct {
	Kind Kind
	// ID is that of a line or an event; it is empty for a tenant's total.
	Tenant, ID string
	// Lines are the file's.
	Lines []int
	// Ledger and File are nil for a side that has nothing. Currency is empty for a meter's value.
	Ledger, File *money.Amount
	Currency     string
	Cause        string
}

// Summary counts what was compared.
type Summary struct {
	Rows, Matched, Differences int
	// Outside counts the rows that belong to the ledger, but not to the selection.
	Outside int
}

// item is something that the file should have once: a line, a posting, or a tenant's total.
type item struct {
	tenant, id, currency string
	amount               money.Amount
	units                *int64
	// later is what a provider that merges adjustments into a line would add to amount. For a tenant's
	// total, which has its adjustments already, it is what leaving them out would add.
	later money.Amount
	// adjustment is set if the item is itself an adjustment, or a line of one.
	adjustment bool
	// messages are the ids under which a sink would deliver it.
	messages []string
}

type comparison struct {
	Options
	// unmatched holds the file's rows by id or, if none has one, by tenant.
	unmatched map[string][]row
	byID      bool
	delivered map[string][]books.Delivery
	summary   Summary
	report    func(Difference)
}

// Run reads the whole file, and then reports the differences by tenant. Rows that the ledger lacks come last.
func Run(ctx context.Context, store *clickhouse.Store, file io.Reader, o Options, report func(Difference)) (Summary, error) {
	rows, err := readRows(file, o)
	if err != nil {
		return Summary{}, err
	}
	c := &comparison{
		Options: o, unmatched: map[string][]row{}, delivered: map[string][]books.Delivery{}, summary: Summary{Rows: len(rows)}, report: report,
		byID: len(rows) == 0 || slices.ContainsFunc(rows, func(r row) bool { return r.id != "" }),
	}
	for _, r := range rows {
		key := r.tenant
		if c.byID {
			key = r.id
		}
		c.unmatched[key] = append(c.unmatched[key], r)
	}
	stored, sinkName := books.New(store), ""
	if o.Sink != nil {
		sinkName = o.Sink.Name()
	}
	err = stored.DeliveriesOf(ctx, o.Selection, sinkName, func(d books.Delivery) error {
		c.delivered[d.MessageID] = append(c.delivered[d.MessageID], d)
		return nil
	})
	if err != nil {
		return Summary{}, err
	}
	var ofTenant []books.Posted
	err = stored.Postings(ctx, o.Selection, func(p books.Posted) error {
		if len(ofTenant) > 0 && ofTenant[0].Tenant != p.Tenant {
			c.compareTenant(ofTenant)
			ofTenant = nil
		}
		ofTenant = append(ofTenant, p)
		return nil
	})
	if err != nil {
		return Summary{}, err
	}
	c.compareTenant(ofTenant)
	if err := c.dropOutside(ctx, stored); err != nil {
		return Summary{}, err
	}
	left := slices.Concat(slices.Collect(maps.Values(c.unmatched))...)
	slices.SortFunc(left, func(a, b row) int { return cmp.Compare(a.line, b.line) })
	for _, r := range left {
		c.differs(Difference{Kind: Unknown, Tenant: r.tenant, ID: r.id, Lines: []int{r.line}, File: &r.amount, Currency: r.currency, Cause: c.whyUnknown(r)})
	}
	return c.summary, nil
}

func (c *comparison) differs(d Difference) {
	c.summary.Differences++
	c.report(d)
}

// dropOutside forgets the rows that the selection leaves out.
func (c *comparison) dropOutside(ctx context.Context, stored *books.Books) error {
	if len(c.unmatched) == 0 || c.Selection == (books.Selection{}) {
		return nil
	}
	if !c.byID {
		for tenant := range c.unmatched {
			if c.Tenant != "" && tenant != c.Tenant {
				c.summary.Outside += len(c.take(tenant))
			}
		}
		return nil
	}
	return stored.Postings(ctx, books.Selection{}, func(p books.Posted) error {
		if c.Holds(p) {
			return nil
		}
		c.summary.Outside += len(c.take(p.StoredID))
		for _, line := range p.Lines {
			c.summary.Outside += len(c.take(line.ID))
		}
		return nil
	})
}

func (c *comparison) take(key string) []row {
	rows := c.unmatched[key]
	delete(c.unmatched, key)
	return rows
}

func (c *comparison) compareTenant(postings []books.Posted) {
	var totals []item
	for _, p := range postings {
		lines := c.expected(p, postings)
		whole := item{tenant: p.Tenant, id: p.StoredID, currency: p.Currency, adjustment: p.Revision > 1}
		for _, line := range lines {
			whole.add(line)
		}
		switch {
		case len(lines) == 0 && len(p.Lines) > 0:
		case !c.byID:
			i := slices.IndexFunc(totals, func(t item) bool { return t.currency == whole.currency })
			if i < 0 {
				i, totals = len(totals), append(totals, item{tenant: p.Tenant, currency: whole.currency})
			}
			// An adjustment is part of the total, so a file without it is short by that much.
			if whole.later = (money.Amount{}); whole.adjustment {
				whole.later = whole.amount.Neg()
			}
			totals[i].add(whole)
		case c.unmatched[p.StoredID] != nil:
			c.compare(whole, c.take(p.StoredID), true)
		default:
			for _, line := range lines {
				c.compare(line, c.take(line.id), false)
			}
		}
	}
	for _, total := range totals {
		var rows, others []row
		all := c.take(total.tenant)
		for _, r := range all {
			if belongs(r, all, total, totals) {
				rows = append(rows, r)
			} else {
				others = append(others, r)
			}
		}
		if others != nil {
			c.unmatched[total.tenant] = others
		}
		c.compare(total, rows, true)
	}
}

// belongs reports whether one of a tenant's rows is to be added to a total, so that no two currencies are added.
func belongs(r row, rows []row, total item, totals []item) bool {
	if r.currency == "" {
		return r.amount.Equal(total.amount) || !slices.ContainsFunc(totals, func(other item) bool { return r.amount.Equal(other.amount) })
	}
	// Rows that are all in one wrong currency are compared, so that the cause can name it.
	return r.currency == total.currency || len(totals) == 1 && !slices.ContainsFunc(rows, func(other row) bool { return other.currency != r.currency })
}

func (it *item) add(part item) {
	it.currency, it.amount, it.later = part.currency, it.amount.Add(part.amount), it.later.Add(part.later)
	for _, id := range part.messages {
		if !slices.Contains(it.messages, id) {
			it.messages = append(it.messages, id)
		}
	}
}

// expected returns the lines of a posting that the provider should have.
func (c *comparison) expected(p books.Posted, ofTenant []books.Posted) []item {
	var sent []sink.Message
	if c.Sink != nil {
		sent = c.Sink.Messages(event.Event{Time: p.At, Data: &p.Posting})
	}
	lines := p.Lines
	if len(sent) > 0 {
		// A sink may send several lines as one.
		lines = sent[0].Event.Data.(*event.Posting).Lines
	}
	var items []item
	for _, line := range lines {
		it := item{
			tenant: p.Tenant, id: line.ID, currency: p.Currency, amount: line.Amount, units: &line.Units,
			adjustment: p.Revision > 1, messages: []string{line.ID, p.StoredID},
		}
		if c.Sink != nil {
			i := slices.IndexFunc(sent, func(m sink.Message) bool { return m.LineID == line.ID || m.ID == p.StoredID })
			if i < 0 || c.metered() && sent[i].Meter == "" {
				continue
			}
			if it.messages = []string{sent[i].ID}; c.metered() {
				it.currency, it.units = "", nil
				it.amount, _ = money.Parse(sent[i].Value) // A value is a whole number.
				items = append(items, it)
				continue
			}
		}
		for _, other := range ofTenant {
			for _, adjusting := range other.Lines {
				if adjusting.Adjusts == line.ID {
					it.later = it.later.Add(adjusting.Amount)
				}
			}
		}
		items = append(items, it)
	}
	return items
}

// compare checks an item against its rows. Only an item of several lines may be spread over several rows.
func (c *comparison) compare(it item, rows []row, spread bool) {
	d := Difference{Tenant: it.tenant, ID: it.id, Ledger: &it.amount, Currency: it.currency}
	var sum money.Amount
	for _, r := range rows {
		d.Lines, d.File, sum = append(d.Lines, r.line), &sum, sum.Add(r.amount)
	}
	sum = sum.In(it.currency)
	repeats := func(r row) bool {
		return slices.ContainsFunc(rows, func(other row) bool { return other.line != r.line && other.amount.Equal(r.amount) }) &&
			sum.Sub(r.amount).Equal(it.amount)
	}
	switch {
	case len(rows) == 0 && it.amount.Sign() == 0:
		return
	case len(rows) == 0:
		d.Kind, d.Cause = Missing, c.whyMissing(it)
	case len(rows) > 1 && (!spread || !sum.Equal(it.amount) && (slices.ContainsFunc(rows, repeats) || sum.Equal(it.amount.Add(it.amount)))):
		d.Kind, d.Cause = Doubled, c.whyDoubled(it)
	default:
		if d.Kind, d.Cause = Differs, c.whyDiffers(it, rows, sum); d.Cause == "" && c.Sink != nil {
			d.Kind, d.Cause = Undelivered, c.whyUndelivered(it)
		}
		if d.Cause == "" {
			c.summary.Matched += len(rows)
			return
		}
	}
	c.differs(d)
}
