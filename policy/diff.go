package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Change is one difference in meaning between two policies.
type Change struct {
	// Subject is like `plan "pro", limit "daily"`, or "policy".
	Subject string
	// Key is empty where the whole subject was added or removed.
	Key string
	// Old and New are empty for a default, or for a subject that is not there.
	Old, New string
	// Deferred says that the change starts at each account's or tenant's next boundary.
	Deferred bool
	// From is the date under a plan's `from` on which the difference arises, or is empty.
	From string
}

// Starts says in words when the change starts.
func (c Change) Starts() string {
	switch {
	case c.Deferred && c.From != "":
		return "next boundary from " + c.From
	case c.Deferred:
		return "next boundary"
	}
	return cmp.Or(c.From, "at once")
}

func (c Change) name() string { return strings.TrimSuffix(c.Subject+": "+c.Key, ": ") }

// changeIndex holds changes by subject and key.
type changeIndex map[string]map[string]Change

func indexOf(changes []Change) changeIndex {
	x := changeIndex{}
	for _, c := range changes {
		if x[c.Subject] == nil {
			x[c.Subject] = map[string]Change{}
		}
		x[c.Subject][c.Key] = c
	}
	return x
}

// covers reports whether any of the changes is to the same thing as c, to a part of it, or to all that holds it.
func (x changeIndex) covers(c Change) bool {
	owner, _, _ := strings.Cut(c.Subject, `, limit "`)
	return x.has(c.Subject, c.Key) || x.has(c.Subject, "") || x.has(owner, "") || c.Key == "" && x[c.Subject] != nil
}

func (x changeIndex) has(subject, key string) bool {
	_, found := x[subject][key]
	return found
}

// Diff compares what two policies mean, so order, spelling, comments and the use of `extends`
// make no difference. A change to an inherited limit shows in each plan that it reaches.
// After the differences between the policies as they stand come those that their later dates bring.
// Both policies must come from Parse, or be a History's latest.
func Diff(old, next *Policy) []Change {
	changes := diffOnce(old, next)
	dates := slices.Concat(old.dates, next.dates)
	slices.Sort(dates)
	for _, day := range slices.Compact(dates) {
		if day <= max(old.day, next.day) {
			continue
		}
		before, after := indexOf(diffPlans(old.On(day-1), next.On(day-1))), diffPlans(old.On(day), next.On(day))
		// What is added or removed whole is listed once.
		after = slices.DeleteFunc(after, func(c Change) bool {
			known, ok := before[c.Subject][""]
			return ok && c.Key == "" && (known.New == "") == (c.New == "")
		})
		// A date of next may leave no difference to list: it changes what old lacks, or goes back to what old has.
		listed := indexOf(slices.Concat(after, old.changesOn(day)))
		for _, c := range slices.Concat(after, slices.DeleteFunc(next.changesOn(day), listed.covers)) {
			if before[c.Subject][c.Key] != c {
				c.From = day.String()
				changes = append(changes, c)
			}
		}
	}
	return changes
}

// changesOn returns what one of the policy's dates changes.
func (p *Policy) changesOn(day Day) []Change { return diffPlans(p.On(day-1), p.On(day)) }

func diffPlans(old, next *Policy) []Change {
	var d differ
	forms := func(p *Policy) map[string]*Plan {
		plans := make(map[string]*Plan, len(p.plans))
		for name := range p.plans {
			plans[name] = p.Plan(name)
		}
		return plans
	}
	diffSection(&d, "plan", forms(old), forms(next), (*Plan).settings, func(name string) {
		before, after := old.limitsOf(name, ""), next.limitsOf(name, "")
		if next.plans[name] != nil && before != after {
			d.limits(fmt.Sprintf("plan %q, limit", name), before, after, limitNames(before.all(), after.all()))
		}
	})
	return d.changes
}

// diffOnce compares the policies as they stand.
func diffOnce(old, next *Policy) []Change {
	var d differ
	d.compare("policy", old.settings(), next.settings())
	diffSection(&d, "endpoint", old.endpoints, next.endpoints, (*endpoint).settings, nil)
	diffSection(&d, "meter", old.meters, next.meters, (*derivedMeter).settings, func(name string) {
		diffSection(&d, fmt.Sprintf("meter %q, term", name), old.meters[name].named(), next.meters[name].named(), termSettings, nil)
	})
	d.limits("shared limit", old.shared, next.shared, limitNames(old.shared.all(), next.shared.all()))
	d.changes = append(d.changes, diffPlans(old, next)...)
	diffSection(&d, "tenant", old.listed, next.listed, listing.settings, func(name string) {
		names := slices.Concat(old.own[name].names(), next.own[name].names())
		if len(names) > 0 {
			slices.Sort(names)
			d.limits(fmt.Sprintf("tenant %q, limit", name), old.listedLimits(name), next.listedLimits(name), slices.Compact(names))
		}
	})
	return d.changes
}

func (p *Policy) listedLimits(tenant string) *limitSet {
	if own := p.own[tenant]; own != nil {
		return p.limitsOf(own.plan.Name, tenant)
	}
	return p.limitsUnder(p.Plan(p.listed[tenant].Plan), tenant)
}

// names returns the limits that a tenant adds, changes or removes.
func (o *ownLimits) names() []string {
	if o == nil || o.limits == o.plan.limits {
		return nil
	}
	return sortedKeys(o.limits.byName)
}

func limitNames(before, after []*Limit) []string {
	var names []string
	for _, l := range slices.Concat(before, after) {
		names = append(names, l.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

type differ struct{ changes []Change }

// diffSection compares the entries of one section by name. If then is not nil, it is called after each entry.
func diffSection[T any](d *differ, noun string, old, next map[string]T, settings func(T) []setting, then func(name string)) {
	of := func(section map[string]T, name string) []setting {
		if thing, ok := section[name]; ok {
			return settings(thing)
		}
		return nil
	}
	names := slices.Concat(sortedKeys(old), sortedKeys(next))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		d.compare(fmt.Sprintf("%s %q", noun, name), of(old, name), of(next, name))
		if then != nil {
			then(name)
		}
	}
}

func (d *differ) limits(noun string, old, next *limitSet, names []string) {
	for _, name := range names {
		before, after := old.find(name), next.find(name)
		first := len(d.changes)
		var settings [2][]setting
		for i, l := range []*Limit{before, after} {
			if l != nil {
				settings[i] = l.settings()
			}
		}
		d.compare(fmt.Sprintf("%s %q", noun, name), settings[0], settings[1])
		if before.isQuota() && after.isQuota() && !before.sameShape(after) && before.Window != Lifetime {
			for i := range d.changes[first:] {
				change := &d.changes[first+i]
				change.Deferred = change.Key != "match"
			}
		}
	}
}

// compare takes nil settings for a subject that is not there.
func (d *differ) compare(subject string, old, next []setting) {
	if old == nil || next == nil {
		whole := func(settings []setting) string {
			if settings == nil {
				return ""
			}
			return cmp.Or(braced(settings...), "{}")
		}
		if old != nil || next != nil {
			d.changes = append(d.changes, Change{Subject: subject, Old: whole(old), New: whole(next)})
		}
		return
	}
	for i, was := range old {
		if now := next[i]; was != now {
			deferred := was.key == "timezone" || was.key == "billing_day" || was.key == "currency" && was.value != "" && now.value != ""
			d.changes = append(d.changes, Change{Subject: subject, Key: was.key, Old: was.value, New: now.value, Deferred: deferred})
		}
	}
}
