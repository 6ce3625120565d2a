package memory

import (
	"context"
	"slices"

	"quotaledger/internal/restate"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// entryTables is a restate.Ledger.
type entryTables struct{ access }

func (t entryTables) Entries(_ context.Context, tenant string, span policy.Window, visit func(*restate.Entry) error) error {
	err := t.before("Entries")
	rows := slices.DeleteFunc(slices.Clone(t.rows), func(r *row) bool { return r.Tenant != tenant || r.At >= span.End })
	count, inSpan := map[string]int{}, map[string]bool{}
	for _, r := range rows {
		if r.Name != "" && r.Kind != restate.Restatement {
			count[r.Name]++
			inSpan[r.Name] = r.At >= span.Start
		}
	}
	var found []*restate.Entry
	for _, r := range rows {
		if repeated := count[r.Name] > 1 && inSpan[r.Name]; repeated || r.At >= span.Start {
			e := t.linked(r)
			e.Repeated, found = repeated, append(found, e)
		}
	}
	return visitAll(found, err, visit)
}

// linked returns a copy of an entry, with what other entries say of it.
func (l *Ledger) linked(r *row) *restate.Entry {
	e := r.Entry
	switch e.Kind {
	case restate.Settlement:
		id, _ := ledger.ParseEntryID(e.Reference) // No entry has the zero id.
		if i := slices.IndexFunc(l.rows, func(other *row) bool { return other.ID == id }); i >= 0 {
			e.Settled = &l.rows[i].Entry
		}
	case restate.Import:
		e.Voided = slices.ContainsFunc(l.rows, func(other *row) bool {
			return other.At == e.At && other.Tenant == e.Tenant && other.Name == restate.VoidName(e.Name)
		})
		e.Restated = slices.ContainsFunc(l.rows, func(other *row) bool {
			return other.At == restate.HourOf(e.At) && other.Tenant == e.Tenant && other.Kind == restate.Restatement
		})
	}
	return &e
}

// ExpiredUntil returns 0, since no entry expires here.
func (t entryTables) ExpiredUntil(context.Context, string, policy.Window) (policy.Instant, error) {
	return 0, t.before("ExpiredUntil")
}

func (t entryTables) Rows(_ context.Context, which restate.Rows, visit func(*restate.Entry) error) error {
	err := t.before("Rows")
	var found []*restate.Entry
	for _, r := range t.rows {
		if r.Kind == restate.Import && (r.ID.Stream == which.Stream || r.Tenant == which.Tenant && slices.Contains(which.IDs, r.Reference)) {
			found = append(found, t.linked(r))
		}
	}
	slices.SortFunc(found, func(a, b *restate.Entry) int { return compareIDs(a.ID, b.ID) })
	return visitAll(found, err, visit)
}

func (t entryTables) Records(_ context.Context, since policy.Instant, tenants ...string) ([]restate.Record, error) {
	err := t.before("Records")
	var found []restate.Record
	for _, r := range t.records {
		if r.stamp > since && r.Restates && (tenants == nil || slices.Contains(tenants, r.Tenant)) {
			found = append(found, r.Record)
		}
	}
	return found, err
}

func (t entryTables) Groups(_ context.Context, which restate.Groups, visit func(restate.Group)) error {
	err := t.before("Groups")
	var groups []restate.Group
	for _, r := range t.rows {
		if r.stamp <= which.StoredAfter || r.At < which.From || which.Tenants != nil && !slices.Contains(which.Tenants, r.Tenant) {
			continue
		}
		i := slices.IndexFunc(groups, func(g restate.Group) bool { return g.Basis == r.Basis && g.Tenant == r.Tenant && g.Kind == r.Kind })
		if i < 0 {
			i, groups = len(groups), append(groups, restate.Group{Tenant: r.Tenant, Basis: r.Basis, Kind: r.Kind, First: r.At, FirstSent: r.sent})
		}
		groups[i].Last, groups[i].FirstSent = r.At, min(groups[i].FirstSent, r.sent)
	}
	return visitAll(groups, err, func(g restate.Group) error { visit(g); return nil })
}

// hour is one of a tenant's.
type hour struct {
	tenant string
	start  policy.Instant
}

func (t entryTables) RestatedHours(_ context.Context, since policy.Instant, visit func(string, policy.Instant)) error {
	if err := t.before("RestatedHours"); err != nil {
		return err
	}
	changed := map[hour]bool{}
	for _, r := range t.rows {
		if r.stamp > since && (r.Kind == restate.Restatement || r.Kind == restate.Void) {
			changed[hour{r.Tenant, restate.HourOf(r.At)}] = true
		}
	}
	for _, r := range t.rows {
		if h := (hour{r.Tenant, r.At}); r.Kind == restate.Restatement && changed[h] {
			delete(changed, h)
			visit(h.tenant, h.start)
		}
	}
	return nil
}

func (t entryTables) RepeatedHours(_ context.Context, since policy.Instant, visit func(string, policy.Instant)) error {
	if err := t.before("RepeatedHours"); err != nil {
		return err
	}
	named, restated := map[ledger.AccountWindow]bool{}, map[hour]bool{}
	for _, r := range t.rows {
		for _, c := range r.Charges {
			if r.stamp > since && c.Tally != "" && r.Kind != restate.Restatement {
				named[c.AccountWindow] = true
			}
		}
	}
	for _, r := range t.rows {
		if r.Kind == restate.Restatement && slices.ContainsFunc(r.Charges, func(c restate.Charge) bool { return named[c.AccountWindow] }) {
			restated[hour{r.Tenant, r.At}] = true
		}
	}
	for _, r := range t.rows {
		if r.stamp <= since || r.Name == "" {
			continue
		}
		for _, other := range t.rows {
			if other != r && other.Name == r.Name && other.Tenant == r.Tenant && restated[hour{r.Tenant, restate.HourOf(other.At)}] {
				visit(r.Tenant, restate.HourOf(r.At))
				visit(r.Tenant, restate.HourOf(other.At))
			}
		}
	}
	return nil
}

func (t entryTables) DisputedHours(_ context.Context, since policy.Instant, visit func(string, policy.Instant)) error {
	for _, r := range t.rows {
		if r.stamp <= since || r.Kind != restate.Import {
			continue
		}
		for _, other := range t.rows {
			if other.Name == r.Name && other.Tenant == r.Tenant && (other.At != r.At || !slices.Equal(other.Units, r.Units) || !slices.Equal(other.Values, r.Values)) {
				visit(r.Tenant, restate.HourOf(r.At))
				visit(r.Tenant, restate.HourOf(other.At))
			}
		}
	}
	return nil
}
