package replay

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"quotaledger/billing"
	"quotaledger/billing/rating"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// maxRows bounds a report, against traffic from made-up tenants.
const maxRows = 1 << 20

// Report is how a policy would have changed the answers and the bills of a span.
type Report struct {
	Span policy.Window
	// Calls were decided again. Skipped were not: no limit answered them, or the policy cannot take them.
	Calls, Skipped            int64
	NewlyDenied, NewlyAllowed int64
	// Rows counts the imported rows that are not void. None is ever denied.
	Rows int64
	// Denials and Bills list only what changes, the largest change first.
	Denials []Denials
	Bills   []Bill
	// Caveats say what this replay could not know.
	Caveats []string

	denials map[[2]string]*Denials
}

// Denials counts what one limit denied to one tenant.
type Denials struct {
	Tenant string
	// Limit is a reason in brackets, such as (suspended), where no limit denied.
	Limit         string
	Before, After int64
	// NewlyDenied were allowed before, and NewlyAllowed were denied by this limit before.
	NewlyDenied, NewlyAllowed int64
}

// Bill is what a period comes to by the span's end, with the whole of its fee.
type Bill struct {
	Tenant        string
	PeriodStart   policy.Instant
	Currency      string
	Before, After money.Amount
}

// Change is After less Before.
func (b Bill) Change() money.Amount { return b.After.Sub(b.Before) }

func (r *Report) count(tenant string, before, after outcome) error {
	r.Calls++
	if before.denied() {
		row := r.row(tenant, before)
		if row.Before++; !after.denied() {
			row.NewlyAllowed++
			r.NewlyAllowed++
		}
	}
	if after.denied() {
		row := r.row(tenant, after)
		if row.After++; !before.denied() {
			row.NewlyDenied++
			r.NewlyDenied++
		}
	}
	if len(r.denials) > maxRows {
		return fmt.Errorf("%w: over %d tenants and limits have denials", ErrTooLarge, maxRows)
	}
	return nil
}

func (r *Report) row(tenant string, o outcome) *Denials {
	key := [2]string{tenant, o.cause()}
	row := r.denials[key]
	if row == nil {
		if r.denials == nil {
			r.denials = map[[2]string]*Denials{}
		}
		row = &Denials{Tenant: key[0], Limit: key[1]}
		r.denials[key] = row
	}
	return row
}

func (r *Report) caveat(format string, args ...any) {
	r.Caveats = append(r.Caveats, fmt.Sprintf(format, args...))
}

func (r *Report) noteDeferred(live, next *policy.Policy) {
	for _, change := range policy.Diff(live, next) {
		if change.Deferred {
			r.caveat("%s changes its %s only at its next boundary", change.Subject, change.Key)
		}
	}
}

// side is one of the two things that a report compares.
type side struct {
	history *policy.History
	usage   *pricedUsage
}

// finish lists the changes, for the named tenants or, without any, for all.
func (r *Report) finish(before, after side, tenants []string) {
	for _, row := range r.denials {
		if row.NewlyDenied+row.NewlyAllowed > 0 {
			r.Denials = append(r.Denials, *row)
		}
	}
	slices.SortFunc(r.Denials, func(a, b Denials) int {
		return cmp.Or(cmp.Compare(b.NewlyDenied, a.NewlyDenied), cmp.Compare(b.NewlyAllowed, a.NewlyAllowed),
			cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Limit, b.Limit))
	})
	usedBefore, usedAfter := before.usage.byTenant(), after.usage.byTenant()
	if len(tenants) == 0 {
		tenants = slices.AppendSeq(slices.AppendSeq(after.history.Tenants(), maps.Keys(usedBefore)), maps.Keys(usedAfter))
	}
	for _, tenant := range slices.Compact(slices.Sorted(slices.Values(tenants))) {
		// A policy that changes a plan's period ends the open one early, and that bill is compared too.
		span := r.Span
		if after.history.CutsPeriodShort(tenant, span.Start) {
			span.Start = before.history.Period(tenant, span.Start).Start
		}
		r.addBills(billing.Estimate(before.history, tenant, span, usedBefore[tenant]), billing.Estimate(after.history, tenant, span, usedAfter[tenant]))
	}
	slices.SortStableFunc(r.Bills, func(a, b Bill) int {
		x, y := a.Change().Rat(), b.Change().Rat()
		return cmp.Or(cmp.Compare(a.Currency, b.Currency), y.Abs(y).Cmp(x.Abs(x)))
	})
}

// addBills pairs a tenant's periods by their start and currency.
func (r *Report) addBills(before, after []billing.Preview) {
	var bills []Bill
	for i, p := range slices.Concat(before, after) {
		for _, currency := range rating.Currencies(p.Currency, p.Lines) {
			at := slices.IndexFunc(bills, func(b Bill) bool { return b.PeriodStart == p.PeriodStart && b.Currency == currency })
			if at < 0 {
				zero := money.Amount{}.In(currency)
				at, bills = len(bills), append(bills, Bill{p.Tenant, p.PeriodStart, currency, zero, zero})
			}
			if total := rating.Total(p.Lines, currency); i < len(before) {
				bills[at].Before = total
			} else {
				bills[at].After = total
			}
		}
	}
	r.Bills = append(r.Bills, slices.DeleteFunc(bills, func(b Bill) bool { return b.Before.Equal(b.After) })...)
}
