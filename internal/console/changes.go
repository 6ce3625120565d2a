package console

import (
	"fmt"
	"regexp"
	"strings"

	"quotaledger/internal/access"
	"quotaledger/internal/tables"
	"quotaledger/policy"
)

type changesPage struct {
	Tenant string
	// WithMoney is false for a visitor from whom the changes to bills are left out.
	WithMoney bool
	// All is set where the page is narrowed to one instant, and leads to the rest.
	All string
	listing[change]
}

type change struct {
	tables.Change
	// Text says what was changed, and follows the Kind.
	Text string
}

// Link leads to the change alone.
func (c change) Link() string { return link("changes", "tenant", c.Tenant, "at", c.Time) }

func (c *console) changes(v *visit) (p changesPage, err error) {
	p.Tenant, p.WithMoney = v.tenant(), access.SeesMoney(v.ctx)
	search := tables.ChangeSearch{Tenant: p.Tenant, WithMoney: p.WithMoney}
	if search.At, err = v.instant("at", 0); err != nil {
		return p, err
	} else if search.At != 0 {
		p.All = link("changes", "tenant", p.Tenant)
	}
	changes, err := c.tables.Changes(v.ctx, search, v.rows())
	p.listing = pageOf(v, shown(changes, inWords))
	return p, err
}

// amountsInText finds the amounts in a write's description, and the quoted names that must be left as they are.
var amountsInText = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\b\d+(?:\.\d+)? (?:[A-Z]{3}|units)\b`)

func groupAmounts(text string) string {
	return amountsInText.ReplaceAllStringFunc(text, func(found string) string {
		if strings.HasPrefix(found, `"`) {
			return found
		}
		digits, unit, _ := strings.Cut(found, " ")
		return number(digits) + " " + unit
	})
}

func inWords(c tables.Change) change {
	var parts []string
	say := func(format string, args ...any) { parts = append(parts, fmt.Sprintf(format, args...)) }
	account, units := accountText(c.Limit, c.Subject), quantity(c.Units, c.Currency)
	if c.Currency == "" {
		units = count(c.Units, "unit")
	}
	amount, _ := moneyText(c.Amount, c.AmountCurrency) // It is shown only with a currency, and is then a decimal.
	switch {
	case c.Kind == "request for approval" || c.Kind == "approval" || c.Kind == "rejection":
		say("%s", groupAmounts(c.Detail))
	case c.Kind == string(policy.Block) && c.Detail == "":
		say("every call")
	case c.Detail != "":
		say("%s", c.Detail)
	case c.Limit == "":
	case c.First != 0:
		say("%s of %s", units, account)
	case c.Kind == string(policy.Reset) || strings.HasPrefix(c.Kind, "end of"):
		say("%s", account)
	default:
		say("%s to %s", account, quantity(c.Units, c.Currency))
	}
	if c.AmountCurrency != "" && c.Limit != "" {
		say("for %s", amount)
	} else if c.AmountCurrency != "" {
		say("%s", amount)
	}
	first, last := when(c.First.Time()), when(c.Last.Time())
	switch dated := c.First.Time().Sub(c.Time).Abs() > clockSlack; {
	case c.First == 0:
	case c.Last < policy.Forever && first != last:
		say("usage from %s to %s", first, last)
	case dated && c.Last < policy.Forever:
		say("dated %s", first)
	case dated:
		say("from %s", first)
	}
	if c.Expires != 0 {
		say("until %s", when(c.Expires.Time()))
	}
	return change{c, strings.Join(parts, ", ")}
}
