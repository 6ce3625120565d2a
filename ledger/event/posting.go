package event

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"

	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// Posting is the close of a period, or an adjustment to it. A period's postings add up.
type Posting struct {
	Tenant      string         `json:"tenant"`
	PeriodStart policy.Instant `json:"period_start"`
	PeriodEnd   policy.Instant `json:"period_end"`
	// FirstDay and LastDay are the period's dates on the tenant's calendar.
	FirstDay Date `json:"first_day"`
	LastDay  Date `json:"last_day"`
	// Number counts the tenant's closes from 1, in the order in which they were made.
	// An adjustment has the number of its close.
	Number uint32 `json:"number"`
	// Revision is 1 for the close, and counts on through its adjustments.
	Revision uint32 `json:"revision"`
	// Currency is empty for a tenant whose plan has no prices.
	Currency string `json:"currency"`
	// Total is the sum of Lines.
	Total money.Amount `json:"total"`
	Lines []Line       `json:"lines"`
	// Ranges are the entries that the period had been rated from, as of this posting.
	Ranges []Range `json:"ranges"`
	// UsageDigest covers the usage that those entries add up to.
	UsageDigest string `json:"usage_digest"`
	// PreviousDigest is that of the tenant's previous close or, for an adjustment, of the period's previous posting.
	PreviousDigest string `json:"previous_digest"`
	Digest         string `json:"digest"`
}

// LineKind says what a line charges for.
type LineKind string

// The kinds of line.
const (
	Fee      LineKind = "fee"
	Borrowed LineKind = "borrowed"
	Overage  LineKind = "overage"
	Excess   LineKind = "excess"
	Minimum  LineKind = "minimum"
	// Credit and Debit, on a line with no subkind, are amounts that someone entered as an adjustment.
	Credit LineKind = "credit"
	Debit  LineKind = "debit"
)

// Subkind tells apart the sorts of line that share a kind. It is empty on the plain line of each kind.
type Subkind string

// The subkinds of line.
const (
	// Term is usage of a money meter at face value, under one term of its table. Its kind is Overage.
	// Its Reference is the term, and is empty for usage that was given as money.
	Term Subkind = "term"
	// Markup is what a money limit's price adds to the face value of what it bills, or takes off. Its kind is
	// Borrowed, Overage or Excess.
	Markup Subkind = "markup"
	// Allowance, Grant, Repaid and Waived are the parts of a limit's usage that are not billed. Their kind is Credit.
	Allowance Subkind = "allowance"
	Grant     Subkind = "grant"
	Repaid    Subkind = "repaid"
	Waived    Subkind = "waived"
	// Purchase is what was paid for a lasting grant. Its kind is Debit.
	Purchase Subkind = "purchase"
	// Expiry is what a lasting grant had left when it expired. Its kind is Debit, and its amount is 0.
	Expiry Subkind = "expiry"
	// Discount has the kind Credit.
	Discount Subkind = "discount"
)

// Item is what a line is for. Lines of one period add up if they have the same item at the same price.
type Item struct {
	Kind  LineKind `json:"kind"`
	Plan  string   `json:"plan"`
	Limit string   `json:"limit_name"`
	// Price is the price in words, for people. The biller goes by the numbers in the line's release.
	Price string `json:"price"`
	// Reference is the id of a credit, a debit, a grant or a discount, or the name of a term. On any other line for
	// a fee or usage, it is the date under the plan's `from` whose price the line has, if there is one.
	Reference string  `json:"reference"`
	Subkind   Subkind `json:"subkind,omitempty"`
}

// Line is an amount of money for one item. In an adjustment, Units, Amount and Earned are differences.
type Line struct {
	ID string `json:"line_id,omitempty"`
	Item
	// Units are days for a fee, and the quantity for a term. They are 0 on a money limit's other lines.
	Units int64 `json:"units"`
	// UnitPrice is what one of a term's units costs.
	UnitPrice money.Amount `json:"unit_price,omitzero"`
	Amount    money.Amount `json:"amount"`
	// Earned is the part of a grant's price that becomes revenue with this line. It is in no total.
	Earned money.Amount `json:"earned,omitzero"`
	// PolicyVersion is the first release under which the item was charged in the period.
	PolicyVersion uint32 `json:"policy_version"`
	// Adjusts is set in an adjustment: the closed line for the same item or, without one, the id of the close's event.
	Adjusts string `json:"adjusts,omitempty"`
}

// Range is the entries of one stream from FirstSeq to LastSeq, both included.
type Range struct {
	Stream   string `json:"stream"`
	FirstSeq uint64 `json:"first_seq"`
	LastSeq  uint64 `json:"last_seq"`
}

// Date is a day that JSON writes as 2006-01-02.
type Date policy.Day

// MarshalText writes the date.
func (d Date) MarshalText() ([]byte, error) { return []byte(policy.Day(d).String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (d *Date) UnmarshalText(text []byte) error {
	var midnight policy.Instant
	if err := midnight.UnmarshalText([]byte(string(text) + "T00:00:00Z")); err != nil {
		return err
	}
	*d = Date(policy.DayOf(midnight.Time()))
	return nil
}

// EventID implements Data.
func (p *Posting) EventID() string {
	return newID("period", p.Tenant, p.PeriodStart.String(), strconv.FormatUint(uint64(p.Revision), 10))
}

func (p *Posting) eventType() Type {
	if p.Revision > 1 {
		return PeriodAdjusted
	}
	return PeriodClosed
}

func (p *Posting) tenant() string { return p.Tenant }

// Seal numbers the lines, totals them and sets the digest.
func (p *Posting) Seal() {
	// Copied, so that JSON shows an empty list and never null.
	p.Lines, p.Ranges = append([]Line{}, p.Lines...), append([]Range{}, p.Ranges...)
	id, total := p.EventID(), money.Amount{}
	for i := range p.Lines {
		p.Lines[i].ID = id + "." + strconv.Itoa(i+1)
		total = total.Add(p.Lines[i].Amount)
	}
	p.Total = total.In(p.Currency)
	p.Digest = p.ComputeDigest()
}

// ComputeDigest returns the SHA-256 of every other field. Stored digests depend on this exact text.
func (p *Posting) ComputeDigest() string {
	h := sha256.New()
	// Text is written in hex, so that no name can imitate a separator.
	_, _ = fmt.Fprintf(h, "posting 1 %x %d %d %d %d %d %d %x %s %x %x\n", p.Tenant, p.PeriodStart, p.PeriodEnd, p.FirstDay,
		p.LastDay, p.Number, p.Revision, p.Currency, p.Total.Rat(), p.UsageDigest, p.PreviousDigest)
	for _, l := range p.Lines {
		_, _ = fmt.Fprintf(h, "line %x %x %x %x %x %x %d %s %d %x\n", l.ID, l.Kind, l.Plan, l.Limit, l.Price, l.Reference,
			l.Units, l.Amount.Rat(), l.PolicyVersion, l.Adjusts)
		if l.Subkind != "" || !l.UnitPrice.IsZero() || !l.Earned.IsZero() {
			_, _ = fmt.Fprintf(h, "details %x %s %s\n", l.Subkind, l.UnitPrice.Rat(), l.Earned.Rat())
		}
	}
	for _, r := range p.Ranges {
		_, _ = fmt.Fprintf(h, "range %x %d %d\n", r.Stream, r.FirstSeq, r.LastSeq)
	}
	return hex.EncodeToString(h.Sum(nil))
}
