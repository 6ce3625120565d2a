package console

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"quotaledger/internal/access"
	"quotaledger/internal/amounts"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/inforce"
	"quotaledger/ledger/money"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// result is the API's answer to a review or to a confirmation.
type result struct {
	Review   bool
	Headline string
	// Waits says that the write needs a second person, and decided that the visitor was that person.
	Waits, decided  bool
	Notes, Warnings []string
	// Amounts are those of periods and of credit. NoAmounts says why a review has none.
	Amounts   []amountChange
	NoAmounts string
	// Closed says that one of the periods is closed.
	Closed bool
}

// Class colours the headline.
func (r result) Class() string {
	switch {
	case r.Waits || len(r.Warnings) > 0:
		return "warn"
	case r.Review:
		return ""
	}
	return "good"
}

type amountChange struct{ What, Before, After, Difference string }

func (f *form) resultOf(answer proto.Message, review bool) *result {
	outcome := answer.(interface{ GetOutcome() *quotaledgerv1.Outcome }).GetOutcome()
	r := &result{Review: review, Warnings: shown(slices.Concat(f.warnings, outcome.GetWarnings()), sentence)}
	switch write := answer.(type) {
	case *quotaledgerv1.Adjustment:
		r.Waits, r.Notes = write.GetStatus() == pending, write.GetNotes()
	case *quotaledgerv1.Correction:
		r.Waits, r.Notes = write.GetStatus() == pending, write.GetNotes()
	case *quotaledgerv1.Reset:
		if room, err := moneyText(write.GetRoom(), write.GetCurrency()); write.GetRoom() != "" && err == nil {
			r.Notes = []string{"The window admits " + room + " more than its cap."}
		}
	case *quotaledgerv1.Approval:
		r.decided = true
	}
	warns := func(words string) bool {
		return slices.ContainsFunc(outcome.GetWarnings(), func(warning string) bool { return strings.Contains(warning, words) })
	}
	switch {
	case f.action.ends && answer.(interface{ GetStatus() string }).GetStatus() != "ended":
		r.Review, r.Headline = false, "Nothing was changed"
	case review && outcome.GetRepeat() && !r.Waits:
		r.Headline = "This has been done already"
	case review && r.Waits:
		r.Headline = "Check this. It will wait for a second person"
	case review:
		r.Headline = "Check this. Nothing has changed yet"
	case r.Waits:
		r.Headline = "Waiting for approval. Nothing changes until a colleague approves it"
	case warns(inforce.NotYet) && outcome.GetRepeat():
		r.Headline = "Recorded already, but not yet in force"
	case warns(inforce.NotYet):
		r.Headline = "Recorded, but not yet in force"
	case outcome.GetRepeat():
		r.Headline = "Recorded already, and not a second time"
	default:
		r.Headline = "Recorded"
	}
	f.addAmounts(r, outcome)
	switch {
	case !review || !f.action.amounts || outcome.GetRepeat() || warns(amounts.Unknown):
	case !access.SeesMoney(f.ctx):
		r.NoAmounts = "This may change what the tenant is charged. Your role is not shown the amounts."
	case len(outcome.GetEffects()) == 0:
		r.NoAmounts = "No period's total changes."
	}
	return r
}

func (f *form) addAmounts(r *result, outcome *quotaledgerv1.Outcome) {
	add := func(tenant, what, before, after, currency string) {
		from, _ := money.Parse(before) // The API wrote both.
		to, _ := money.Parse(after)
		if from.Equal(to) {
			return
		}
		if tenant != f.Tenant {
			what = tenant + ": " + what
		}
		text := func(amount money.Amount) string {
			text, _ := moneyText(amount, currency)
			return text
		}
		change := amountChange{what, text(from), text(to), text(to.Sub(from))}
		if to.Sub(from).Sign() > 0 {
			change.Difference = "+" + change.Difference
		}
		r.Amounts = append(r.Amounts, change)
	}
	for _, e := range outcome.GetEffects() {
		start := convert.InstantOr(e.GetPeriodStart(), 0)
		period := windowName(start.Time(), e.GetPeriodEnd().AsTime(), f.console.zone(e.GetTenant(), start))
		if e.GetClosed() {
			period, r.Closed = period+" (closed)", true
		}
		add(e.GetTenant(), "Charges for "+period, e.GetBefore(), e.GetAfter(), e.GetCurrency())
		add(e.GetTenant(), "Paid credit earned in "+period, e.GetEarnedBefore(), e.GetEarnedAfter(), e.GetCurrency())
	}
	for _, e := range outcome.GetCredits() {
		account := accountText(e.GetLimit(), convert.SubjectText(e.GetSubject()))
		add(e.GetTenant(), "Credit left on "+account, e.GetLeftBefore(), e.GetLeftAfter(), e.GetCurrency())
		add(e.GetTenant(), "Expired credit on "+account, e.GetExpiredBefore(), e.GetExpiredAfter(), e.GetCurrency())
		add(e.GetTenant(), "Excess that is not billed on "+account, e.GetWaivedBefore(), e.GetWaivedAfter(), e.GetCurrency())
		add(e.GetTenant(), "Credit that no quota can use on "+account, "0", e.GetStranded(), e.GetCurrency())
	}
}
