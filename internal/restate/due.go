package restate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
	"time"

	"quotaledger/policy"
)

const (
	// byItself is the actor of a restatement that nobody asked for.
	byItself = "biller"
	// propagation is ample time for a record to reach a healthy enforcer.
	propagation = 10 * time.Second
	// longestOverhang is how long before a month's start one of its weeks can have begun.
	longestOverhang = 7 * 24 * time.Hour
)

// Due is what may need restating.
type Due struct {
	Scopes map[string]*Scope
	// Records are those that the scopes take account of.
	Records []Record
	// Rerate has the earliest time of each tenant's new restatements, some of which have no charges.
	Rerate map[string]policy.Instant
}

// DueSince finds what follows from the rows stored after an instant: new records, entries that arrived under
// a stale basis or that repeat a restated one, copies of a row that differ, and restatements, which another may have raced. Nothing that the
// first release wrote starts one. catchUp must bring the history up to date.
func (r Restater) DueSince(ctx context.Context, since policy.Instant, catchUp func(context.Context) error) (Due, error) {
	due := Due{Scopes: map[string]*Scope{}, Rerate: map[string]policy.Instant{}}
	records, err := r.Ledger.Records(ctx, since)
	if err != nil {
		return due, err
	}
	due.Records = slices.DeleteFunc(records, func(r Record) bool { return !r.Restates })
	// A history that lags as an enforcer's did would take that enforcer's entries for right.
	if err := catchUp(ctx); err != nil {
		return due, err
	}
	due.Records = r.withReleasesByTenant(due.Records)
	if err := r.addRecords(ctx, due, due.Records); err != nil {
		return due, err
	}
	var corrected, used, imported bool
	err = r.Ledger.Groups(ctx, Groups{StoredAfter: max(1, since)}, func(g Group) {
		corrected = corrected || g.Kind == Restatement || g.Kind == Void
		used = used || g.Kind == Decision || g.Kind == Settlement || g.Kind == Import
		imported = imported || g.Kind == Import
		if earliest, ok := due.Rerate[g.Tenant]; g.Kind == Restatement && (!ok || g.First < earliest) {
			due.Rerate[g.Tenant] = g.First
		}
		if from, ok := r.firstStale(g); ok {
			due.from(g.Tenant, from, "usage arrived under terms that no longer held")
		}
	})
	if err == nil && corrected {
		err = r.Ledger.RestatedHours(ctx, since, due.addHour("usage was voided or restated"))
	}
	if err == nil && used {
		err = r.Ledger.RepeatedHours(ctx, since, due.addHour("restated usage was repeated"))
	}
	if err == nil && imported {
		err = r.Ledger.DisputedHours(ctx, since, due.addHour("one id arrived twice, with different content"))
	}
	return due, err
}

// withReleasesByTenant replaces the releases with a copy of the earliest for each of the tenants that have a record
// dated after it. A release can add a change of plan, bring one forward or make it prorate, and so split a window that has usage.
// A tenant whose period it may have ended early gets a copy too, so that the biller closes that period.
func (r Restater) withReleasesByTenant(records []Record) (byTenant []Record) {
	var releases []Record
	for _, record := range records {
		if record.Release == 0 {
			byTenant = append(byTenant, record)
		} else {
			releases = append(releases, record)
		}
	}
	if len(releases) == 0 {
		return byTenant
	}
	release := slices.MinFunc(releases, func(a, b Record) int { return cmp.Compare(a.At, b.At) })
	for _, release.Tenant = range r.History.Tenants() {
		if slices.ContainsFunc(r.History.Records(release.Tenant), func(t policy.TenantRecord) bool { return t.At >= release.At }) ||
			r.History.CutsPeriodShort(release.Tenant, release.At) {
			byTenant = append(byTenant, release)
		}
	}
	return byTenant
}

// DueFor finds what follows from records that the history has, and that need not be stored yet.
func (r Restater) DueFor(ctx context.Context, records []Record) (Due, error) {
	due := Due{Scopes: map[string]*Scope{}, Records: records}
	return due, r.addRecords(ctx, due, records)
}

// Suspects finds all that a restatement might change, whichever release wrote it.
func (r Restater) Suspects(ctx context.Context) (Due, error) {
	records, err := r.Ledger.Records(ctx, 0)
	if err != nil {
		return Due{}, err
	}
	due, ofTenant := Due{Scopes: map[string]*Scope{}, Records: records}, byTenant(records)
	return due, r.Ledger.Groups(ctx, Groups{}, func(g Group) {
		_, stale := r.firstStale(g)
		if stale || g.Kind == Restatement || r.otherPlan(g) || slices.ContainsFunc(ofTenant[g.Tenant], func(record Record) bool { return r.mayPrecede(g, record) }) {
			due.from(g.Tenant, g.First, "")
		}
	})
}

func byTenant(records []Record) map[string][]Record {
	ofTenant := map[string][]Record{}
	for _, record := range records {
		ofTenant[record.Tenant] = append(ofTenant[record.Tenant], record)
	}
	return ofTenant
}

// addRecords adds the entries that new records may have changed. Of a tenant's records that may have, the one signed last
// is the reason, since what the others called for has usually been restated already.
func (r Restater) addRecords(ctx context.Context, due Due, records []Record) error {
	if len(records) == 0 {
		return nil
	}
	ofTenant, earliest := byTenant(records), policy.Forever
	reaches := map[Record]policy.Instant{}
	for _, record := range records {
		reaches[record] = r.reach(record)
		earliest = min(earliest, reaches[record].Add(-record.overhang()))
	}
	lastSigned := map[string]policy.Instant{}
	return r.Ledger.Groups(ctx, Groups{From: max(0, earliest), Tenants: slices.Collect(maps.Keys(ofTenant))}, func(g Group) {
		for _, record := range ofTenant[g.Tenant] {
			reach := reaches[record]
			from, stale := r.firstStale(g)
			// A record may undo another, and so give restated entries their own basis back.
			if g.Kind == Restatement || r.mayPrecede(g, record) {
				from, stale = max(g.First, reach), true
			}
			if reach = reach.Add(-record.overhang()); stale && g.Last >= reach {
				due.from(g.Tenant, max(from, reach), record.String())
				if record.Signed > lastSigned[g.Tenant] {
					lastSigned[g.Tenant], due.Scopes[g.Tenant].Reason = record.Signed, record.String()
				}
			}
		}
	})
}

// reach returns the start of the earliest month, quarter or year that a record can change. A lasting grant moves
// no window, so a top-up has only the usage since its own hour read again.
func (r Restater) reach(record Record) policy.Instant {
	if record.Grant != "" {
		return HourOf(record.At)
	}
	return r.History.OpenSince(record.Tenant, min(record.At, record.Signed))
}

// overhang is how long before its reach a record can change a window.
func (r Record) overhang() time.Duration {
	if r.Grant != "" {
		return 0
	}
	return longestOverhang
}

// mayPrecede reports whether entries without a digest may have been charged before a record that changes them was known.
// No release counts, since the first release's own may be stored again.
func (r Restater) mayPrecede(g Group, record Record) bool {
	return g.Digest == 0 && record.Release == 0 && !record.Absent && g.Kind != Void && g.Last >= r.reach(record) && g.FirstSent < record.Signed.Add(propagation)
}

// otherPlan reports whether decisions without a digest name another plan or release than the history does.
func (r Restater) otherPlan(g Group) bool {
	differs := func(at policy.Instant) bool {
		now := r.History.Basis(g.Tenant, at)
		return now.Plan != g.Plan || now.Version != g.Version
	}
	return g.Digest == 0 && g.Kind == Decision && (differs(g.First) || differs(g.Last))
}

// firstStale returns a time no later than the group's first entry whose digest is not the history's, if it
// may have one. A digest holds for one unbroken span, so the group's ends tell.
func (r Restater) firstStale(g Group) (policy.Instant, bool) {
	stale := func(at policy.Instant) bool { return r.History.Basis(g.Tenant, at).Digest != g.Digest }
	switch {
	case g.Digest == 0:
		return 0, false
	case stale(g.First):
		return g.First, true
	case !stale(g.Last):
		return 0, false
	}
	hour := func(n int) policy.Instant { return HourOf(g.First) + policy.Instant(n)*oneHour }
	// This is the first hour that ends stale, or else the group's last.
	return hour(sort.Search(int((HourOf(g.Last)-HourOf(g.First))/oneHour), func(n int) bool { return stale(hour(n+1) - 1) })), true
}

func (d Due) scope(tenant, reason string) *Scope {
	s := d.Scopes[tenant]
	if s == nil {
		s = &Scope{Tenant: tenant, Actor: byItself, Hours: map[policy.Instant]bool{}}
		d.Scopes[tenant] = s
	}
	s.Reason = cmp.Or(s.Reason, reason)
	return s
}

func (d Due) addHour(reason string) func(tenant string, hour policy.Instant) {
	return func(tenant string, hour policy.Instant) { d.scope(tenant, reason).Hours[hour] = true }
}

// from puts all of a tenant's entries from an instant on in its scope, since a call may be settled at any later time.
func (d Due) from(tenant string, at policy.Instant, reason string) {
	s := d.scope(tenant, reason)
	if s.Span.End == 0 || at < s.Span.Start {
		s.Span = policy.Window{Start: at, End: policy.Forever}
	}
}

// String says what the record is, as the reason of a restatement.
func (r Record) String() string {
	if r.Release != 0 {
		return fmt.Sprintf("%s published release %d", r.By, r.Release)
	}
	if r.Grant != "" {
		return fmt.Sprintf("%s entered the grant %q, dated %s: %s", r.By, r.Grant, r.At, r.Reason)
	}
	if r.IsCorrection {
		return fmt.Sprintf("%s corrected the prices from %s: %s", r.By, r.At, r.Reason)
	}
	return strings.TrimSuffix(fmt.Sprintf("%s entered a tenant record dated %s: %s", r.By, r.At, r.Reason), ": ")
}
