package reports

import (
	"maps"
	"slices"

	"quotaledger/internal/tables"
	"quotaledger/policy"
)

// meter has a currency if it counts money.
type meter struct{ name, currency string }

type amount struct {
	meter meter
	units int64
}

// rater says what a tenant's calls come to on derived meters, under the history as it stands. A restatement moves the
// totals of an hour, and does not say whose they were. So each call of that hour is matched again, as package restate did.
type rater struct {
	history *policy.History
	tenant  string
	// currencies has those of the money meters of each release that has come up.
	currencies map[uint32]map[string]string
	// unratable has the meters that an entry lacks the facts for, by its plan and release as they now stand, and the release that kept its facts.
	unratable map[planChange][]string

	match  policy.Match
	result []amount
}

type planChange struct {
	now    policy.Basis
	keptBy uint32
}

func newRater(h *policy.History, tenant string) *rater {
	return &rater{history: h, tenant: tenant, currencies: map[uint32]map[string]string{}, unratable: map[planChange][]string{}}
}

// isDerivedQuota reports whether an account is of a quota of the tenant's plan on a derived meter. A policy with no
// meters differs from the account's in just those that are derived.
func isDerivedQuota(h *policy.History, a policy.Applied) bool {
	if a.Limit.Kind != policy.Quota || a.Limit.Mode == policy.Shadow || a.Terms.Plan == "" {
		return false
	}
	release := h.Release(a.Terms.PolicyVersion)
	return release != nil && !release.Policy.SameMeter(a.Limit.Meter, &noMeters)
}

var noMeters policy.Policy

// meter returns a meter as a release defines it.
func (r *rater) meter(name string, version uint32) meter {
	currencies, known := r.currencies[version]
	if release := r.history.Release(version); !known && release != nil {
		currencies = map[string]string{}
		for _, l := range release.Policy.AllLimits() {
			if l.Currency != "" {
				currencies[l.Meter] = l.Currency
			}
		}
		r.currencies[version] = currencies
	}
	return meter{name, currencies[name]}
}

// amounts returns what a call counts as, in a slice that the next call overwrites. A meter may come more than once.
func (r *rater) amounts(c *tables.DoubtfulCall) []amount {
	r.result = r.result[:0]
	var rated map[meter]int64
	var unratable []string
	if now := r.history.Basis(r.tenant, c.At); now.Digest != c.Basis && !c.Ambiguous {
		rated, unratable = r.rateCall(c), r.unratableMeters(planChange{now, c.KeptBy}, c.At)
	}
	maps.DeleteFunc(rated, func(m meter, _ int64) bool { return slices.Contains(unratable, m.name) })
	for m, units := range rated {
		r.result = append(r.result, amount{m, units})
	}
	ratedMeters := r.result
	for i, name := range c.Recorded.Meters {
		isRated := slices.ContainsFunc(ratedMeters, func(a amount) bool { return a.meter.name == name })
		isGiven := slices.Contains(c.Asked.Meters, name) || slices.Contains(c.Actual.Meters, name)
		if rated == nil || !isRated && (isGiven || slices.Contains(unratable, name)) {
			r.result = append(r.result, amount{r.meter(name, c.Version), c.Recorded.Units[i]})
		}
	}
	return r.result
}

// unratableMeters returns those with a quota that selects calls by a fact which the entries lack. A restatement leaves their units as they were.
func (r *rater) unratableMeters(change planChange, at policy.Instant) []string {
	names, known := r.unratable[change]
	release := r.history.Release(change.now.Version)
	if known || release == nil || change.now.Plan == "" {
		return names
	}
	var under *policy.Policy
	if kept := r.history.Release(change.keptBy); kept != nil {
		under = kept.Policy
	}
	day, _ := r.history.Day(r.tenant, at)
	limits := release.Policy.On(day).Limits(change.now.Plan, r.tenant)
	for _, l := range limits {
		if l.Kind == policy.Quota && !l.Unlimited && l.Mode != policy.Shadow && release.Policy.Unkept(l, limits, under) != "" {
			names = append(names, l.Meter)
		}
	}
	r.unratable[change] = names
	return names
}

// rateCall returns the call's units of each derived meter that a quota counts, or nil if it cannot be matched.
func (r *rater) rateCall(c *tables.DoubtfulCall) map[meter]int64 {
	if len(c.Actual.Meters) == 0 {
		return r.rate(c, c.Asked)
	}
	actual := r.rate(c, c.Actual)
	if c.Expired && actual != nil {
		for m, units := range r.rate(c, c.Asked) {
			actual[m] = max(actual[m], units)
		}
	}
	return actual
}

// rate matches the amounts of each sign apart, since an Envoy refund has negative ones.
func (r *rater) rate(c *tables.DoubtfulCall, usage tables.Amounts) map[meter]int64 {
	request := policy.Request{Tenant: r.tenant, App: c.App, Endpoint: c.Endpoint, Method: c.Method, Attributes: map[string]string{}, Hashed: true}
	for i, key := range c.Keys {
		request.Attributes[key] = c.Values[i]
	}
	rated := map[meter]int64{}
	for _, sign := range []int64{1, -1} {
		if sign < 0 && !slices.ContainsFunc(usage.Units, func(units int64) bool { return units < 0 }) {
			break
		}
		request.Usage = map[string]int64{policy.Requests: 0}
		for i, name := range usage.Meters {
			request.Usage[name] = max(0, sign*usage.Units[i])
		}
		if r.history.Match(&request, c.At, &r.match) != nil {
			return nil
		}
		var counted []string
		for _, a := range r.match.Limits {
			if isDerivedQuota(r.history, a) && !slices.Contains(counted, a.Limit.Meter) {
				counted = append(counted, a.Limit.Meter)
				rated[meter{a.Limit.Meter, a.Limit.Currency}] += sign * a.Units
			}
		}
	}
	return rated
}
