package export

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strconv"

	"quotaledger/billing/books"
	"quotaledger/billing/internal/wording"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

// charge is a row of the charges view.
type charge struct {
	LineID        string         `json:"line_id"`
	Tenant        string         `json:"tenant"`
	PeriodStart   policy.Instant `json:"period_start"`
	PeriodEnd     policy.Instant `json:"period_end"`
	Kind          string         `json:"kind"`
	Item          string         `json:"item"`
	Plan          string         `json:"plan"`
	Limit         string         `json:"limit_name"`
	Price         string         `json:"price"`
	Reference     string         `json:"reference"`
	Units         int64          `json:"units"`
	Amount        money.Amount   `json:"amount"`
	Currency      string         `json:"currency"`
	PolicyVersion uint32         `json:"policy_version"`
	PostedAt      policy.Instant `json:"posted_at"`
	EventID       string         `json:"event_id"`
	Adjusts       string         `json:"adjusts"`
	Subkind       event.Subkind  `json:"subkind,omitempty"`
	UnitPrice     money.Amount   `json:"unit_price,omitzero"`
	Earned        money.Amount   `json:"earned,omitzero"`
}

func chargeOf(p books.Posted, l event.Line) charge {
	kind := string(l.Kind)
	if p.Revision > 1 {
		kind = "adjustment"
	}
	return charge{
		l.ID, p.Tenant, p.PeriodStart, p.PeriodEnd, kind, string(l.Kind), l.Plan, l.Limit, l.Price, l.Reference,
		l.Units, l.Amount, p.Currency, l.PolicyVersion, p.At, p.StoredID, l.Adjusts, l.Subkind, l.UnitPrice, l.Earned,
	}
}

// byLine is an encoder with a row for each line.
type byLine struct {
	write  func(books.Posted, event.Line) error
	finish func() error
}

func (e byLine) add(p books.Posted, total *Total) error {
	for _, line := range p.Lines {
		if err := e.write(p, line); err != nil {
			return err
		}
	}
	total.Rows += len(p.Lines)
	return nil
}

func (e byLine) close() error { return e.finish() }

// table is a CSV file. Its writer keeps the first error, so that of the header shows at the end.
type table struct {
	*csv.Writer
	columns int
}

func newTable(w io.Writer, header ...string) table {
	t := table{csv.NewWriter(w), len(header)}
	_ = t.Write(header)
	return t
}

// add leaves out the cells that the table has no column for.
func (t table) add(cells ...string) error { return t.Write(cells[:t.columns]) }

func (t table) close() error {
	t.Flush()
	return t.Error()
}

func newCharges(w io.Writer, detailed bool) encoder {
	header := []string{
		"line_id", "tenant", "period_start", "period_end", "kind", "item", "plan", "limit_name", "price", "reference",
		"units", "amount", "currency", "policy_version", "posted_at", "event_id", "adjusts",
	}
	if detailed {
		header = append(header, "subkind", "unit_price", "earned")
	}
	t := newTable(w, header...)
	return byLine{finish: t.close, write: func(p books.Posted, l event.Line) error {
		c := chargeOf(p, l)
		return t.add(
			c.LineID, sheet.Inert(c.Tenant), c.PeriodStart.String(), c.PeriodEnd.String(), c.Kind, c.Item, sheet.Inert(c.Plan),
			sheet.Inert(c.Limit), c.Price, sheet.Inert(c.Reference), strconv.FormatInt(c.Units, 10), c.Amount.String(), c.Currency,
			strconv.FormatUint(uint64(c.PolicyVersion), 10), c.PostedAt.String(), c.EventID, c.Adjusts,
			string(c.Subkind), c.UnitPrice.In(c.Currency).String(), c.Earned.In(c.Currency).String(),
		)
	}}
}

func newJSONLines(w io.Writer) encoder {
	lines := json.NewEncoder(w)
	return byLine{
		write:  func(p books.Posted, l event.Line) error { return lines.Encode(chargeOf(p, l)) },
		finish: func() error { return nil },
	}
}

// describe puts a line in words. They never start with a name from the policy or a user, so no
// spreadsheet takes them for a formula.
func describe(p books.Posted, l event.Line) string {
	var what string
	switch {
	case l.Subkind != "":
		what = wording.Of(l)
	case l.Kind == event.Fee:
		what = fmt.Sprintf("Fee of plan %s, %d days at %s", l.Plan, l.Units, l.Price)
	case l.Kind == event.Minimum:
		what = fmt.Sprintf("Top-up to the minimum of plan %s, %s", l.Plan, l.Price)
	case l.Kind == event.Credit:
		what = "Credit " + l.Reference
	case l.Kind == event.Debit:
		what = "Debit " + l.Reference
	default:
		what = fmt.Sprintf("Usage of %s, %d %s units at %s", l.Limit, l.Units, l.Kind, l.Price)
	}
	if p.Revision > 1 {
		return "Adjustment: " + what
	}
	return what
}
