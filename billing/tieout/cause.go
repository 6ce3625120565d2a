package tieout

import (
	"fmt"
	"math/big"

	"quotaledger/billing/books"
	"quotaledger/ledger/money"
)

func (c *comparison) deliveries(it item) []books.Delivery {
	var all []books.Delivery
	for _, id := range it.messages {
		all = append(all, c.delivered[id]...)
	}
	return all
}

// firstUndelivered describes the first of the item's messages that has not been delivered, if there is one.
func (c *comparison) firstUndelivered(it item) string {
	for _, d := range c.deliveries(it) {
		switch d.State {
		case books.Pending:
			return fmt.Sprintf("sink %s has yet to send it", d.Sink)
		case books.Retrying:
			return fmt.Sprintf("sink %s is still retrying it (%s)", d.Sink, d.Detail)
		case books.Dead, books.Disabled:
			return fmt.Sprintf("it is a dead letter of sink %s (%s); see `billing redeliver`", d.Sink, d.Detail)
		case books.Dismissed:
			return fmt.Sprintf("it was dismissed from sink %s (%s)", d.Sink, d.Detail)
		}
	}
	return ""
}

func (c *comparison) whyMissing(it item) string {
	sent := c.deliveries(it)
	switch why := c.firstUndelivered(it); {
	case why != "":
		return why
	case len(sent) > 0:
		return fmt.Sprintf("sink %s delivered it at %s: the file is older than that, or the provider dropped it afterwards",
			sent[0].Sink, sent[0].UpdatedAt.Time().Format("2006-01-02 15:04 MST"))
	case c.Sink != nil:
		return fmt.Sprintf("sink %s has not read its event: is a biller running with this sink in its config?", c.Sink.Name())
	case it.adjustment:
		return "it is an adjustment, made after the close: the provider got only the close"
	}
	return "no sink has sent it: it was never entered at the provider, or the file is of another period"
}

func (c *comparison) whyDoubled(it item) string {
	for _, d := range c.deliveries(it) {
		if d.Attempts > 1 {
			return fmt.Sprintf("sink %s tried it %d times, and the provider kept more than one: it must ignore a repeated id", d.Sink, d.Attempts)
		}
	}
	return "no sink sent it twice: it was entered or loaded twice, or overlapping files were joined"
}

// whyDiffers returns "" if the rows agree with the item.
func (c *comparison) whyDiffers(it item, rows []row, sum money.Amount) string {
	for _, r := range rows {
		if r.tenant != "" && r.tenant != it.tenant {
			return fmt.Sprintf("the file has it under the tenant %q", r.tenant)
		}
		if r.currency != "" && it.currency != "" && r.currency != it.currency {
			return fmt.Sprintf("the file has it in %s", r.currency)
		}
	}
	otherUnits := it.units != nil && rows[0].units != nil && *it.units != *rows[0].units
	// Providers give a fee the quantity 1, where the ledger has its days. So units may differ if the amounts agree.
	if sum.Equal(it.amount) {
		return ""
	}
	minor := new(big.Rat).SetFrac(big.NewInt(1), new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(money.Digits(it.currency))), nil))
	gap := new(big.Rat).Abs(sum.Sub(it.amount).Rat())
	switch {
	case it.later.Sign() != 0 && sum.Equal(it.amount.Add(it.later)) && it.id == "":
		return "the file has the close without its adjustments"
	case it.later.Sign() != 0 && sum.Equal(it.amount.Add(it.later)):
		return "the provider merged a later adjustment into it"
	case sum.Equal(it.amount.Neg()):
		return "the sign is reversed"
	case it.currency != "" && new(big.Rat).Mul(sum.Rat(), minor).Cmp(it.amount.Rat()) == 0:
		return "the file has it in minor units, such as cents"
	case it.currency != "" && gap.Cmp(new(big.Rat).Mul(minor, big.NewRat(int64(len(rows)), 1))) <= 0:
		return "rounding: the ledger rounds once for each line, halves away from zero"
	case len(it.messages) > 1 && it.units == nil && c.firstUndelivered(it) != "":
		return "a part of it did not arrive: " + c.firstUndelivered(it)
	case otherUnits:
		return fmt.Sprintf("the provider has %d units, and the ledger %d", *rows[0].units, *it.units)
	case it.units != nil && rows[0].units != nil:
		return "the units agree, so the provider has another price, a discount or tax"
	}
	return "the provider changed it, or added a discount or tax"
}

// whyUndelivered returns "" if the sink knows that the item arrived, or a person has said so.
func (c *comparison) whyUndelivered(it item) string {
	for _, id := range it.messages {
		switch sent := c.delivered[id]; {
		case len(sent) == 0:
			return fmt.Sprintf("the provider has it by another way, and sink %s may send it again", c.Sink.Name())
		case sent[0].State.Waits():
			return fmt.Sprintf("the provider has it, but sink %s had no answer and will send it again", c.Sink.Name())
		case sent[0].State == books.Dead || sent[0].State == books.Disabled:
			return fmt.Sprintf("the provider has it, though it is a dead letter of sink %s: use `billing dismiss`, and do not redeliver it", c.Sink.Name())
		}
	}
	return ""
}

func (c *comparison) whyUnknown(r row) string {
	unbilled := "or the period has not closed"
	if c.Selection != (books.Selection{}) {
		unbilled += " or is not among those selected"
	}
	switch {
	case totalLabel.MatchString(r.id) && totalLabel.MatchString(r.tenant):
		return "it names no line or tenant, and is not the sum of the rows above it"
	case !c.byID && r.currency != "":
		return "the ledger billed this tenant nothing in " + r.currency + ": the name or the currency is another, " + unbilled
	case !c.byID:
		return "the ledger billed this tenant nothing: the name is spelled another way, " + unbilled
	case r.id == "":
		return "it has no id, so it was entered at the provider"
	case c.Sink != nil:
		return fmt.Sprintf("sink %s sends nothing with this id: it comes from another system, or from an earlier config", c.Sink.Name())
	}
	return "the ledger has no line with this id: it comes from another system, or the id was cut short"
}
