package replay

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"quotaledger/internal/restate"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// sums adds up usage by its time, window, day and terms.
type sums struct {
	list []tables.Usage
	// places has the index in list of each usage, without its amounts.
	places map[tables.Usage]int
}

func placeOf(u tables.Usage) tables.Usage {
	u.Usage = ledger.Usage{Terms: u.Terms}
	return u
}

func (s *sums) add(u tables.Usage) error {
	if i, found := s.places[placeOf(u)]; found {
		s.list[i].Used += u.Used
		s.list[i].Granted += u.Granted
		return nil
	}
	if len(s.list) == maxWindows {
		return fmt.Errorf("%w: too much usage was imported or restated", ErrTooLarge)
	}
	if s.places == nil {
		s.places = map[tables.Usage]int{}
	}
	s.places[placeOf(u)], s.list = len(s.list), append(s.list, u)
	return nil
}

// moveInto adds to some usage the sum of its place, which is then 0.
func (s *sums) moveInto(u *tables.Usage) {
	if i, found := s.places[placeOf(*u)]; found {
		u.Used, u.Granted = u.Used+s.list[i].Used, u.Granted+s.list[i].Granted
		s.list[i] = placeOf(*u)
	}
}

// inOrder puts an instant's refunds last, because a counter refunds no more than it holds.
func (s *sums) inOrder() []tables.Usage {
	return slices.SortedStableFunc(slices.Values(s.list), func(a, b tables.Usage) int {
		return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(one(a.Used < 0), one(b.Used < 0)))
	})
}

// importedRows counts the rows of a span, less the voided ones.
type importedRows struct {
	all int64
	// otherReleases are billed under another release than the live one, and unpriced have usage that the policy has no price for.
	otherReleases, unpriced int64
	// unmatched stay as they are billed, and firstUnmatched says why one of them does.
	unmatched      int64
	firstUnmatched string
}

func (n *importedRows) count(history *policy.History, row restate.Rematched) {
	n.all++
	if row.Unmatched != nil {
		if n.unmatched++; n.unmatched == 1 {
			n.firstUnmatched = fmt.Sprintf("the row of %q at %s %v", row.Tenant, row.At, row.Unmatched)
		}
		return
	}
	n.otherReleases += one(history.Basis(row.Tenant, row.At).Version != history.Latest().Version)
	n.unpriced += one(slices.ContainsFunc(row.Counted, func(c restate.Charge) bool {
		return slices.ContainsFunc(c.Priced, func(p policy.Priced) bool { return strings.HasPrefix(p.Term, policy.UnpricedPrefix) })
	}))
}

func (n *importedRows) explain(report *Report, latest uint32) {
	report.Rows = n.all
	if n.unmatched > 0 {
		report.caveat("%d imported rows cannot be matched under the policy, and stay as they are billed: %s", n.unmatched, n.firstUnmatched)
	}
	if n.unpriced > 0 {
		report.caveat("%d imported rows have usage that the policy has no price for, which adds nothing to a bill", n.unpriced)
	}
	if n.otherReleases > 0 {
		report.caveat("%d imported rows are billed under another release than version %d, and are compared with those bills", n.otherReleases, latest)
	}
}

// enteredIn returns the usage and top-ups in a span that no check made, in order, as another history would have
// charged them: imported rows by the minute, and adjustments at their own time.
func (s *source) enteredIn(ctx context.Context, span policy.Window, other *policy.History) ([]tables.Usage, importedRows, error) {
	var entered sums
	var rows importedRows
	stored := tables.Of(s.store)
	if err := stored.EnteredUnbilled(ctx, s.filter.Tenants, span, entered.add); err != nil {
		return nil, rows, err
	}
	tenants, err := stored.TenantsWith(ctx, s.filter.Tenants, span, restate.Import, restate.Adjustment)
	restater := restate.Restater{History: s.history, Ledger: tables.Entered{Restating: tables.Restating(stored)}}
	for i := 0; err == nil && i < len(tenants); i++ {
		err = restater.Rematch(ctx, other, tenants[i], span, func(e restate.Rematched) error {
			at := e.At
			if e.Kind == restate.Import {
				at = policy.InstantOf(at.Time().Truncate(time.Minute))
				rows.count(s.history, e)
			}
			for _, c := range e.Counted {
				usage := ledger.Usage{Terms: c.Terms, Used: c.Units, Granted: c.Granted}
				if err := entered.add(tables.Usage{At: at, AccountWindow: c.AccountWindow, Day: c.Day, Usage: usage}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return entered.inOrder(), rows, err
}

// ledgerBefore is a ledger without the entries from an instant on.
type ledgerBefore struct {
	restate.Ledger
	end policy.Instant
}

func (l ledgerBefore) Entries(ctx context.Context, tenant string, span policy.Window, visit func(*restate.Entry) error) error {
	span.End = min(span.End, l.end)
	return l.Ledger.Entries(ctx, tenant, span, visit)
}

// overstatedAt returns what must be added to the usage from before an instant. A restatement is dated at the
// start of its hour, so that usage includes what was restated of the hour's later entries.
func (s *source) overstatedAt(ctx context.Context, at policy.Instant) (*sums, error) {
	var difference sums
	stored, hour := tables.Of(s.store), policy.Window{Start: restate.HourOf(at), End: at}
	tenants, err := stored.TenantsWith(ctx, s.filter.Tenants, hour, restate.Restatement)
	restater := restate.Restater{History: s.history, Ledger: ledgerBefore{tables.Restating(stored), at}}
	for i := 0; err == nil && i < len(tenants); i++ {
		_, err = restater.Run(ctx, restate.Scope{Tenant: tenants[i], Span: hour}, func(e *ledgerv1.Entry) error {
			for _, c := range e.GetCharges() {
				usage := ledger.Usage{Terms: ledger.TermsOf(c), Used: c.GetUnits(), Granted: c.GetGranted()}
				if err := difference.add(tables.Usage{AccountWindow: ledger.AccountWindowOf(c), Day: policy.Day(c.GetDay()), Usage: usage}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return &difference, err
}
