package restate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"quotaledger/internal/breakdown"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// matcher works out what one tenant's entries would have been charged under the history.
//
// Where a quota selects calls as the one of its name did then, the recorded units are kept and only their
// window and terms change. So a limit on the path, which no entry holds, can still move to another plan.
// For any other quota the entry's facts are matched again.
type matcher struct {
	history *policy.History
	tenant  string
	// plans holds the limits of each plan that has come up, and moves how entries get from one plan to a quota.
	plans map[datedPlan][]*policy.Limit
	moves map[move]verdict
	// sums says whether two releases add up a meter in the same way.
	sums map[meterMove]bool
	// day is the tenant's day of the latest call, and daySpan its span.
	day     policy.Day
	daySpan policy.Window
	// unmoved is Outcome.Unmoved.
	unmoved int

	match  policy.Match
	result []Charge
}

// datedPlan is a plan as a release defines it on a day.
type datedPlan struct {
	name    string
	version uint32
	day     policy.Day
}

type move struct {
	from, to datedPlan
	// keptBy is the release that chose the entry's attributes, or 0 if it has none.
	keptBy uint32
	quota  *policy.Limit
}

type meterMove struct {
	meter    string
	from, to uint32
}

type verdict struct {
	sameSelection bool
	// unkept names a fact that the quota needs and that such entries lack.
	unkept string
}

func newMatcher(history *policy.History, tenant string) *matcher {
	return &matcher{history: history, tenant: tenant, plans: map[datedPlan][]*policy.Limit{}, moves: map[move]verdict{}, sums: map[meterMove]bool{}}
}

// charges returns a slice that the next call overwrites. Its error completes a sentence about the entry.
func (m *matcher) charges(e *Entry) ([]Charge, error) {
	if e.Kind == Void || e.restates() {
		return nil, nil
	}
	// call has the facts. A settlement is rated as its decision is, and stays as it is until that has arrived.
	call := e
	if e.Kind == Settlement {
		if call = e.Settled; call == nil {
			return e.Charges, nil
		}
	}
	now := m.history.Basis(m.tenant, call.At)
	switch {
	case e.Digest == now.Digest:
		return e.Charges, nil
	case e.Kind == Adjustment:
		return m.adjustment(e), nil
	case call.Version != 0 && m.history.Release(call.Version) == nil:
		return nil, fmt.Errorf("is under release %d, which was not known when this began; run it again", call.Version)
	case now.Plan == "" && slices.ContainsFunc(e.Charges, func(c Charge) bool { return c.billed(m.tenant) }):
		return nil, errors.New("is from a time when the tenant now has no plan")
	}
	if !m.daySpan.Contains(call.At) {
		m.day, m.daySpan = m.history.Day(m.tenant, call.At)
	}
	m.result = m.result[:0]
	var rematched []string
	for _, l := range m.limitsOf(datedPlan{now.Plan, now.Version, m.day}) {
		quota, ok := m.history.Quota(m.tenant, l.Name, call.At)
		if !ok || quota.Limit.Mode == policy.Shadow {
			continue
		}
		v, carried := m.verdict(call, now, l), len(m.result)
		// Until its window ends, an earlier form counts the calls that this one matches.
		if earlier := quota.Limit; earlier != l {
			v.sameSelection = v.sameSelection && earlier.Meter == l.Meter && slices.Equal(earlier.Per, l.Per)
			v.unkept = cmp.Or(v.unkept, m.verdict(call, now, earlier).unkept)
		}
		known := v.unkept == "" && !call.Ambiguous
		switch {
		// A call's correction is charged to every quota, even at no units, so that its other settlements count in none.
		case e.corrects() && known:
			rematched = append(rematched, l.Name)
		// It never changes the call's requests, so a quota on those alone can do without the facts.
		case e.corrects() && !slices.ContainsFunc(e.Meters, func(meter string) bool { return meter != policy.Requests && quota.Limit.Counts(meter) }):
		// An entry with no charge may have been passed over by an earlier form, which its facts tell if it has them.
		case !e.corrects() && v.sameSelection && m.sameSum(e, quota) && m.carryOver(e, quota, call.At) && (len(m.result) > carried || !known):
		case !e.corrects() && !counts(quota.Limit, e) && !counts(quota.Limit, call):
		case v.unkept != "":
			return nil, fmt.Errorf("lacks %s, and the quota %q of plan %q needs it", v.unkept, l.Name, now.Plan)
		case call.Ambiguous:
			return nil, fmt.Errorf("holds only one of its descriptors, and the quota %q of plan %q needs them all", l.Name, now.Plan)
		default:
			rematched = append(rematched, l.Name)
		}
	}
	err := m.rematch(e, call, rematched)
	return m.result, err
}

// limitsOf returns nil for no plan, and for a release that the history lacks.
func (m *matcher) limitsOf(p datedPlan) []*policy.Limit {
	limits, known := m.plans[p]
	if release := m.history.Release(p.version); !known && release != nil && p.name != "" {
		limits = release.Policy.On(p.day).Limits(p.name, m.tenant)
		m.plans[p] = limits
	}
	return limits
}

func (m *matcher) verdict(call *Entry, now policy.Basis, quota *policy.Limit) verdict {
	then := datedPlan{call.Plan, call.Version, m.day}
	// A row that the first release imported names its plan only in its charges.
	if i := slices.IndexFunc(call.Charges, func(c Charge) bool { return c.billed(m.tenant) }); i >= 0 && then.version == 0 {
		then.name, then.version = call.Charges[i].Terms.Plan, call.Charges[i].Terms.PolicyVersion
	}
	key := move{then, datedPlan{now.Plan, now.Version, m.day}, call.Version, quota}
	v, known := m.moves[key]
	if known {
		return v
	}
	before, after := m.limitsOf(key.from), m.limitsOf(key.to)
	v.sameSelection = slices.ContainsFunc(before, func(l *policy.Limit) bool {
		return l.Name == quota.Name && l.Kind == policy.Quota && !l.Unlimited && l.Selection(before) == quota.Selection(after)
	})
	var under *policy.Policy
	if release := m.history.Release(call.Version); release != nil {
		under = release.Policy
	}
	v.unkept = m.history.Release(now.Version).Policy.Unkept(quota, after, under)
	m.moves[key] = v
	return v
}

// sameSum reports whether the entry's charges to a quota have the prices or weights that it now has. The plans do not
// tell, since a form that waits for its boundary keeps those of its own release.
func (m *matcher) sameSum(e *Entry, quota policy.Applied) bool {
	for _, c := range e.Charges {
		key := meterMove{c.Meter, c.Terms.PolicyVersion, quota.Terms.PolicyVersion}
		if !c.billed(m.tenant) || c.Limit != quota.Limit.Name || key.from == key.to {
			continue
		}
		same, known := m.sums[key]
		if !known {
			from, to := m.history.Release(key.from), m.history.Release(key.to)
			same = from != nil && to != nil && from.Policy.SameMeter(key.meter, to.Policy)
			m.sums[key] = same
		}
		if !same {
			return false
		}
	}
	return true
}

// carryOver gives the entry's charges to a quota that quota's present window and terms. It adds nothing, and
// returns false, if they were made to an earlier form of it.
func (m *matcher) carryOver(e *Entry, quota policy.Applied, at policy.Instant) bool {
	before := len(m.result)
	for _, c := range e.Charges {
		if !c.billed(m.tenant) || c.Limit != quota.Limit.Name {
			continue
		}
		if c.Meter != quota.Limit.Meter || (c.Subject == "") != (len(quota.Limit.Per) == 0) {
			m.result = m.result[:before]
			return false
		}
		account, _ := m.history.Account(m.tenant, c.Limit, c.Subject, at)
		c.Window, c.Day, c.Terms = account.Window, account.Day, account.Terms
		m.result = append(m.result, c)
	}
	return true
}

// adjustment moves a top-up or a usage correction to the quota of the same name, or else leaves it where it is.
func (m *matcher) adjustment(e *Entry) []Charge {
	if len(e.Charges) == 0 {
		return nil
	}
	m.result = m.result[:0]
	if quota, ok := m.history.Quota(m.tenant, e.Charges[0].Limit, e.At); ok && m.carryOver(e, quota, e.At) {
		return m.result
	}
	m.unmoved++
	return e.Charges
}

func counts(l *policy.Limit, e *Entry) bool {
	for i, meter := range e.Meters {
		if e.Units[i] != 0 && l.Counts(meter) {
			return true
		}
	}
	return false
}

// rematch adds the entry's charges to the named quotas, from the call's facts.
func (m *matcher) rematch(e, call *Entry, quotas []string) error {
	// The first release kept a key only in its charges, so without any, a retry is known only by its flag.
	// A settlement that has no requests is of a ticket for slots alone.
	if len(quotas) == 0 || call.Repeat && call.Name == "" || e != call && !slices.Contains(e.Meters, policy.Requests) {
		return nil
	}
	first := len(m.result)
	add := func(usage map[string]int64, sign int64) error {
		request := policy.Request{
			Tenant: m.tenant, App: call.App, Endpoint: call.Endpoint, Method: call.Method,
			Attributes: make(map[string]string, len(call.Keys)), Usage: usage, Hashed: true,
		}
		for i, key := range call.Keys {
			request.Attributes[key] = call.Values[i]
		}
		if err := m.history.Match(&request, call.At, &m.match); err != nil {
			return fmt.Errorf("cannot be matched: %w", err)
		}
		for _, a := range m.match.Limits {
			// A settlement of no units is charged too, so that its repeats do not count.
			if a.Limit.Shared || !slices.Contains(quotas, a.Limit.Name) || a.Units == 0 && len(a.Priced) == 0 && e == call {
				continue
			}
			place := Place{
				AccountWindow: ledger.AccountWindow{Account: ledger.Account{Tenant: m.tenant, Limit: a.Limit.Name, Subject: a.Subject}, Window: a.Window},
				Day:           a.Day, Meter: a.Limit.Meter, Region: e.Region, Terms: a.Terms, Approximate: call.Degraded,
			}
			i := slices.IndexFunc(m.result[first:], func(c Charge) bool { return c.Place == place })
			if i < 0 {
				i, m.result = len(m.result)-first, append(m.result, Charge{Place: place})
			}
			c := &m.result[first+i]
			c.Units, c.Priced = c.Units+sign*a.Units, breakdown.Add(c.Priced, sign, a.Priced...)
		}
		return nil
	}
	err := add(e.usage(1), 1)
	switch {
	case err != nil:
	case e != call:
		err = add(call.usage(1), -1)
	case slices.Min(e.Units) < 0:
		err = add(e.usage(-1), -1)
	}
	for i := first; e.Expired && i < len(m.result); i++ {
		if c := &m.result[i]; c.Units < 0 {
			// As in the enforcer's settlement, what has no price stays on record.
			c.Units, c.Priced = 0, slices.DeleteFunc(c.Priced, func(p policy.Priced) bool {
				return p.Quantity < 0 || !strings.HasPrefix(p.Term, policy.UnpricedPrefix)
			})
		}
	}
	return err
}

// usage returns the entry's amounts of one sign, without it. An Envoy refund has negative ones.
func (e *Entry) usage(sign int64) map[string]int64 {
	usage := map[string]int64{policy.Requests: 0}
	for i, meter := range e.Meters {
		usage[meter] = max(0, sign*e.Units[i])
	}
	return usage
}
