package export

import (
	"cmp"
	"fmt"
	"io"

	"quotaledger/billing/books"
	"quotaledger/billing/internal/lineitem"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

// Accounts are names or numbers from a chart of accounts.
type Accounts struct {
	Receivable string `yaml:"receivable,omitempty" env:"RECEIVABLE"`
	// Fees takes fees and top-ups to a minimum.
	Fees string `yaml:"fees,omitempty" env:"FEES"`
	// Usage takes borrowed units, overage and excess, and what was paid for the used part of a grant.
	Usage string `yaml:"usage,omitempty" env:"USAGE"`
	// Entered takes the credits and debits of the adjust command.
	Entered string `yaml:"entered,omitempty" env:"ENTERED"`
	// Prepaid is the liability that holds what was paid for grants, until they are used or expire.
	Prepaid string `yaml:"prepaid,omitempty" env:"PREPAID"`
	// Expired takes what was paid for the part of a grant that expires.
	Expired   string `yaml:"expired,omitempty" env:"EXPIRED"`
	Discounts string `yaml:"discounts,omitempty" env:"DISCOUNTS"`
}

func (a Accounts) prepaid() string { return cmp.Or(a.Prepaid, "Liabilities:Prepaid") }

func (a Accounts) of(item event.Item) string {
	switch {
	case item.Subkind == event.Purchase:
		return a.prepaid()
	case item.Subkind == event.Expiry:
		return cmp.Or(a.Expired, "Revenue:Expired")
	case item.Subkind == event.Discount:
		return cmp.Or(a.Discounts, "Revenue:Discounts")
	case item.Kind == event.Fee, item.Kind == event.Minimum:
		return cmp.Or(a.Fees, "Revenue:Fees")
	case lineitem.Entered(item):
		return cmp.Or(a.Entered, "Revenue:Adjustments")
	default:
		return cmp.Or(a.Usage, "Revenue:Usage")
	}
}

// journal writes a posting as one balanced entry: its total to the receivable, and each line to its account.
type journal struct {
	table
	accounts Accounts
}

func newJournal(w io.Writer, accounts Accounts) encoder {
	return journal{newTable(w, "journal_id", "date", "account", "debit", "credit", "currency", "tenant", "description", "line_id"), accounts}
}

func (j journal) add(p books.Posted, total *Total) error {
	// An adjustment is dated when it was made, since the books of its period may be closed.
	date := policy.Day(p.LastDay)
	if p.Revision > 1 {
		date = policy.DayOf(p.At.Time())
	}
	if total.Debit == nil {
		total.Debit, total.Credit = new(money.Amount{}.In(p.Currency)), new(money.Amount{}.In(p.Currency))
	}
	debit := func(account string, amount money.Amount, description, lineID string) error {
		var left, right string
		switch amount.Sign() {
		case 0:
			return nil
		case 1:
			left, *total.Debit = amount.String(), total.Debit.Add(amount)
		default:
			right, *total.Credit = amount.Neg().String(), total.Credit.Sub(amount)
		}
		total.Rows++
		return j.Write([]string{p.StoredID, date.String(), sheet.Inert(account), left, right, p.Currency, sheet.Inert(p.Tenant), description, lineID})
	}
	period := fmt.Sprintf("Period %s to %s", policy.Day(p.FirstDay), policy.Day(p.LastDay))
	if err := debit(cmp.Or(j.accounts.Receivable, "Assets:Receivable"), p.Total, period, ""); err != nil {
		return err
	}
	for _, l := range p.Lines {
		// A grant's line takes its face value out of revenue, and puts back what was paid for that much.
		if err := debit(j.accounts.prepaid(), l.Earned, describe(p, l), l.ID); err != nil {
			return err
		}
		if err := debit(j.accounts.of(l.Item), l.Amount.Add(l.Earned).Neg(), describe(p, l), l.ID); err != nil {
			return err
		}
	}
	return nil
}
