package billingsim

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/policy"
	"quotaledger/test/billingsim/memory"
	"quotaledger/test/billingsim/model"
)

// standing is what has become of a grant.
type standing struct {
	Meter                        string
	Expires                      policy.Instant
	Granted, Used, Expired, Left int64
}

// compareGrants compares each grant that has begun with the model's, and then what its expiry entries and events add up to.
func (w *world) compareGrants(t *tenant, books *model.Books) {
	got := w.readGrants(t)
	want, expired := map[event.GrantName]standing{}, map[event.GrantName]int64{}
	for _, b := range books.Balances(model.Time(w.now)) {
		name := event.GrantName{Tenant: t.name, Limit: b.Quota, Subject: optional("app=%s", b.App), GrantID: b.ID}
		if b.Rolled {
			name.GrantID = "rollover:" + policy.Instant(b.Start).String()
		}
		// Nobody knows of an app until it has usage, so what it would have passed on may be missing.
		if _, listed := got[name]; policy.Instant(b.Start) > w.now || b.Rolled && b.App != "" && b.Used == 0 && !listed {
			continue
		}
		s := standing{Meter: b.Meter, Expires: w.soon(policy.Instant(b.End)), Granted: b.Units, Used: b.Used, Left: b.Units - b.Used}
		if s.Expires <= w.now {
			s.Expired, s.Left = s.Left, 0
		}
		want[name], expired[name] = s, s.Expired
		// A rollover that a change of plan ends within a day has its expiry recorded at the next boundary.
		if b.Rolled && s.Expired > 0 && !books.IsMidnight(b.End) && w.now < s.Expires+32*day && !w.hasExpiry(name) {
			expired[name] = 0
		}
		w.countBalance(b, s)
	}
	// An app whose usage was all restated away is still known.
	for name, s := range got {
		if name.Subject != "" && strings.HasPrefix(name.GrantID, "rollover:") && s.Used == 0 && !books.HasUsage(accountOf(event.Window{Limit: name.Limit, Subject: name.Subject})) {
			want[name], expired[name] = s, s.Expired
		}
	}
	if !maps.Equal(got, want) {
		w.fail("Credit follows the facts", "%s", differences(got, want))
	}
	w.compareExpiries(t, expired)
}

func (w *world) hasExpiry(name event.GrantName) bool {
	return slices.ContainsFunc(w.tables.Expiries, func(e balances.Expiry) bool { return e.GrantName == name })
}

// soon cuts a time short, so that the model's calendar reaches it.
func (w *world) soon(at policy.Instant) policy.Instant { return min(at, w.now+60*day) }

func (w *world) readGrants(t *tenant) map[event.GrantName]standing {
	found := map[event.GrantName]standing{}
	p := w.newProcess("grants")
	p.start(func() error {
		return balances.Reader{History: p.follower.History, Ledger: p.credit}.Grants(w.ctx, t.name, w.now, func(g credit.Grant, _ balances.Status) {
			if !g.Voided && g.At <= w.now {
				found[event.GrantName{Tenant: g.Tenant, Limit: g.Limit, Subject: g.Subject, GrantID: g.ID}] = standing{g.Meter, w.soon(g.Expires), g.Units, g.Used, g.Expired, g.Left}
			}
		})
	}).finish()
	return found
}

func (w *world) countBalance(b model.Balance, s standing) {
	for kind, is := range map[string]bool{
		"grant used up": !b.Rolled && s.Used == s.Granted, "grant partly used that expired": !b.Rolled && s.Used > 0 && s.Expired > 0,
		"grant past 2^53": s.Used > 0 && s.Granted > 1<<53, "rollover used": b.Rolled && s.Used > 0,
	} {
		if is {
			w.happened(kind)
		}
	}
}

// compareExpiries demands that the entries, the events' differences and the last event each come to what expired.
func (w *world) compareExpiries(t *tenant, want map[event.GrantName]int64) {
	entries, changes, last := map[event.GrantName]int64{}, map[event.GrantName]int64{}, map[event.GrantName]int64{}
	for _, e := range w.tables.Expiries {
		entries[e.GrantName] += e.Units
	}
	for _, e := range memory.Emitted[*event.GrantExpiry](w.tables) {
		changes[e.GrantName] += w.units(e.Difference, e.Currency)
		if last[e.GrantName] = w.units(e.Expired, e.Currency); e.Revision > 1 && e.Tenant == t.name {
			w.happened("expiry corrected")
		}
	}
	for i, got := range []map[event.GrantName]int64{entries, changes, last} {
		maps.DeleteFunc(got, func(name event.GrantName, _ int64) bool { return name.Tenant != t.name })
		if text := differences(got, want); text != "" {
			w.fail("Expiries add up", "by %s: %s", []string{"the entries", "the events' differences", "the last events"}[i], text)
		}
	}
}

// units reads an event's amount, which is money if it has a currency.
func (w *world) units(a money.Amount, currency string) int64 {
	exact := a.Rat()
	if currency != "" {
		exact.Mul(exact, big.NewRat(billion, 1))
	}
	if !exact.IsInt() {
		w.fail("Amounts are rounded", "%s %s is not a whole number of units", a, currency)
	}
	return exact.Num().Int64()
}

const mostDifferences = 4

// differences lists the first keys under which the product and the model differ. A missing value is the zero value.
func differences[K, V comparable](got, want map[K]V) string {
	var lines []string
	for _, some := range []map[K]V{got, want} {
		for key := range some {
			if got[key] != want[key] {
				lines = append(lines, fmt.Sprintf("\n %+v has %+v; the model has %+v", key, got[key], want[key]))
			}
		}
	}
	lines = slices.Compact(slices.Sorted(slices.Values(lines)))
	return strings.Join(lines[:min(len(lines), mostDifferences)], "")
}

// termLine names a term's lines by their quota, reference and unit price.
type termLine struct {
	quota, term string
	each        int64
}

// compareCreditLines compares the term lines' quantities in a span of closed periods, and what they earned of each grant.
func (w *world) compareCreditLines(t *tenant, span model.Span, wantQuantities map[model.QuotaTerm]int64, earnedIn map[model.Span]map[string]int64) {
	quantities, earned := map[termLine]int64{}, map[string]int64{}
	for _, p := range memory.Emitted[*event.Posting](w.tables) {
		for _, line := range p.Lines {
			if p.Tenant != t.name || !span.Holds(model.Time(p.PeriodStart)) {
				break
			}
			if earned[line.Reference] += w.minor(line.Earned); line.Subkind == event.Term && line.Reference != "" {
				quantities[termLine{line.Limit, line.Reference, w.units(line.UnitPrice, w.policy.Currency)}] += line.Units
			}
		}
	}
	want, wantEarned := map[termLine]int64{}, map[string]int64{}
	for of, quantity := range wantQuantities {
		want[termLine{of.Quota, termName(of.Term), of.Each}] += quantity
	}
	for period, amounts := range earnedIn {
		for id, amount := range amounts {
			if span.Holds(period.Start) {
				wantEarned[id] += amount
			}
		}
	}
	if text := differences(quantities, want); text != "" {
		w.fail("A close has a line for each term", "%s, %s: %s", t.name, spelled(span), text)
	}
	if text := differences(earned, wantEarned); text != "" {
		w.fail("What was paid is earned", "%s, %s: %s", t.name, spelled(span), text)
	}
	if len(wantEarned) > 0 {
		w.happened("bill that earns of a grant's price")
	}
}

// termName is a term's reference, as the manual has it.
func termName(t model.Term) string {
	if t.Missing {
		return "unpriced: " + t.Meter
	}
	conditions := optional(", model: %s", t.Model) + optional(", tokens above %d", t.Above) + optional(", tokens up to %d", t.UpTo)
	return t.Meter + optional(" (%s)", strings.TrimPrefix(conditions, ", "))
}
