package memory

import (
	"context"
	"slices"

	"quotaledger/internal/balances"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// creditTables is a balances.Ledger.
type creditTables struct{ access }

// grantOf returns the grant that an event is about, if it is about one.
func grantOf(data event.Data) (event.GrantName, bool) {
	switch data := data.(type) {
	case *event.GrantChange:
		return data.GrantName, true
	case *event.GrantExpiry:
		return data.GrantName, true
	}
	return event.GrantName{}, false
}

func (t creditTables) Accounts(_ context.Context, tenants, limits []string, endingBy policy.Instant, visit func(balances.Listed)) error {
	err := t.before("Accounts with credit")
	var found []balances.Listed
	for _, e := range t.Ledger.Events {
		if name, ok := grantOf(e.Data); ok {
			found = append(found, balances.Listed{Account: name.Account(), Billed: true})
		} else if s, ok := e.Data.(*event.Statement); ok && s.Credited != 0 {
			found = append(found, balances.Listed{Account: s.AccountWindow().Account, Billed: true})
		}
	}
	for _, c := range t.tallies() {
		if c.Window.End <= endingBy && slices.Contains(limits, c.Limit) {
			found = append(found, balances.Listed{Account: c.Account})
		}
	}
	found = slices.DeleteFunc(found, func(a balances.Listed) bool { return !slices.Contains(tenants, a.Tenant) })
	return visitAll(found, err, func(a balances.Listed) error { visit(a); return nil })
}

func (t creditTables) Days(_ context.Context, accounts []ledger.Account, endingBy policy.Instant, visit func(balances.Day)) error {
	err := t.before("Days with credit")
	var days []balances.Day
	for _, c := range t.tallies() {
		if c.Window.End > endingBy || !slices.Contains(accounts, c.Account) {
			continue
		}
		if n := len(days) - 1; n < 0 || days[n].AccountWindow != c.AccountWindow || days[n].Day != c.Day || days[n].Terms != c.Terms {
			days = append(days, balances.Day{AccountWindow: c.AccountWindow, Day: c.Day, Usage: ledger.Usage{Terms: c.Terms}})
		}
		day := &days[len(days)-1]
		if day.Used, day.Granted = day.Used+c.Units, day.Granted+c.Granted; c.Approximate {
			day.Approximate += c.Units
		}
	}
	return visitAll(days, err, func(d balances.Day) error { visit(d); return nil })
}

func (t creditTables) Revisions(_ context.Context, accounts []ledger.Account, visit func(event.Statement)) error {
	err := t.before("Revisions with credit")
	return visitAll(Emitted[*event.Statement](t.Ledger), err, func(s *event.Statement) error {
		if slices.Contains(accounts, s.AccountWindow().Account) {
			visit(*s)
		}
		return nil
	})
}

func (t creditTables) Events(_ context.Context, accounts []ledger.Account, visit func(event.Data)) error {
	err := t.before("Events about grants")
	return visitAll(t.Ledger.Events, err, func(e event.Event) error {
		if name, ok := grantOf(e.Data); ok && slices.Contains(accounts, name.Account()) {
			visit(e.Data)
		}
		return nil
	})
}

func (t creditTables) Expiries(_ context.Context, accounts []ledger.Account, visit func(balances.Expiry)) error {
	err := t.before("Expiries")
	return visitAll(t.Ledger.Expiries, err, func(e balances.Expiry) error {
		if slices.Contains(accounts, e.Account()) {
			visit(e)
		}
		return nil
	})
}

// recordExpiry keeps the first entry of each grant and revision.
func (l *Ledger) recordExpiry(e balances.Expiry) {
	if !slices.ContainsFunc(l.Expiries, func(known balances.Expiry) bool {
		return known.GrantName == e.GrantName && known.Revision == e.Revision
	}) {
		l.Expiries = append(l.Expiries, e)
	}
}
