package policy

import (
	"slices"
	"strings"
)

// Outcome is whether a request gets as far as its limits. Its values are reasons of the check API.
type Outcome string

// The outcomes.
const (
	OK              Outcome = "ok"
	TenantSuspended Outcome = "suspended"
	UnknownTenant   Outcome = "unknown_tenant"
	NoPolicy        Outcome = "no_policy"
	// Unpriced is never the Outcome of a Match, since usage that has happened is charged for what has a price. See Applied.Unpriced.
	Unpriced Outcome = "unpriced"
)

// Attribute is one of a request's attributes.
type Attribute struct{ Key, Value string }

// Amount is a number of units of one meter.
type Amount struct {
	Meter string
	Units int64
}

// Match is what a policy says of one request. History.Match reuses its slices, and its strings
// may be the request's own.
type Match struct {
	Outcome Outcome
	// Unmatched marks an UnknownTenant outcome of a request with no tenant that no limit matches.
	Unmatched bool
	Version   uint32
	// Basis is the Digest of the tenant's Basis.
	Basis uint64
	// Tenant and App are the request's, normalized.
	Tenant, App          string
	Plan, Endpoint, Home string
	Headers              HeaderStyle
	// Regions are those of the release.
	Regions Regions
	// Risk is that of the endpoint, or of the method.
	Risk Risk
	// Attributes are those that the log keeps, sorted by key, with private values hashed.
	Attributes []Attribute
	// Usage is sorted by meter, and always holds Requests.
	Usage []Amount
	// Limits are the tenant's and then the shared ones, in the policy's order. A suspended tenant's are listed too.
	Limits []Applied
	// Unlimited are the limits that match and count nothing.
	Unlimited []*Limit

	fields     [len(fieldNames)]string
	blank      [len(fieldNames)]bool
	attributes []attribute
	segments   []string
	candidates []*Limit
	weights    []Amount
	addends    []*Addend
	formulas   []Formula
	priced     []Priced
}

// attribute is one of the request's attributes.
type attribute struct {
	name string
	// raw is the value that limits match on. It is never stored if the attribute is private.
	raw string
	// shown is the value that subjects and the log hold: raw, or its hash for a private attribute.
	shown  string
	hashed bool
}

// Applied is a limit that applies to a request, with the account that it counts in.
type Applied struct {
	Limit *Limit
	// Tenant is empty for a shared limit.
	Tenant string
	// Subject is like "app=billing,user=u1", with keys sorted and any of ",=%" escaped as in a URL.
	Subject string
	// Units is 0 if the request names no amount for the limit's meter.
	Units int64
	// Risk is the higher of the limit's and the request's.
	Risk Risk
	// Weights say how Units follows from the usage: the sum of each meter's amount times its Units
	// here. There are none where a call takes one slot. With `less` or `when`, other usage may have other weights.
	Weights []Amount
	// Formula is set for a derived meter, and rates other usage of the same call.
	Formula *Formula
	// Priced and Unpriced are those of a money meter's Rating. Usage that is free or has no price
	// is in Priced too, so it may have elements where Units is 0.
	Priced   []Priced
	Unpriced string
	// Window, Day and Terms are set for quotas.
	Window Window
	Day    Day
	Terms  Terms
	// Credit is set for a quota that may have lasting grants to draw on.
	Credit Credit
	// Ceiling is set for a quota that has an override or a budget, and Room is what resets have given its window.
	// Terms include what either admits beyond the plan's cap. A rate's or a concurrency's override is in Limit.
	Ceiling Ceiling
	Room    int64
	// Generation names the counter of a rate or a concurrency since its latest reset. It is empty without one.
	Generation string
}

// Match validates a request and fills m. A fault of the request is a *FieldError.
func (h *History) Match(req *Request, at Instant, m *Match) error {
	if err := req.Validate(); err != nil {
		return err
	}
	m.reset(req)
	rs := h.releases.Load()
	if len(rs.list) == 0 {
		m.Outcome, m.Risk = NoPolicy, (*endpoint)(nil).riskOf(m.fields[methodField])
		m.readUsage(req, 1)
		return nil
	}
	v := h.viewOf(rs, h.tenant(m.Tenant), m.Tenant, at)
	s, p := &v.segment, v.segment.release.Policy
	m.Version, m.Basis, m.Home, m.Regions = s.release.Version, v.basis, s.home, p.Regions
	m.readEndpoint(req, p)
	m.readBlanks(req, p)
	if err := m.readAttributes(req, p, h.hasher); err != nil {
		return err
	}
	if t := rs.running; t != nil && t.Contains(at) {
		m.keepForOtherRelease(req, t, h.hasher)
	}
	if s.status == Suspended || s.status == Closed {
		m.Outcome = TenantSuspended
	}
	switch {
	case m.Tenant == "":
	case s.plan != nil:
		m.Plan, m.Headers = s.plan.Name, s.plan.Headers
		if err := h.apply(m, v, at); err != nil {
			return err
		}
	case !p.allowUnmatched:
		if m.Outcome == OK {
			m.Outcome = UnknownTenant
		}
		return nil
	}
	if s.shared {
		if err := h.apply(m, h.viewOf(rs, &h.shared, "", at), at); err != nil {
			return err
		}
	}
	if m.Tenant == "" && len(m.Limits)+len(m.Unlimited) == 0 && !p.allowUnmatched {
		m.Outcome, m.Unmatched = UnknownTenant, true
	}
	DropReplaced([]*Match{m})
	return nil
}

func (m *Match) reset(req *Request) {
	*m = Match{
		Outcome: OK, Headers: HeadersExact, Tenant: Normalize(req.Tenant), App: Normalize(req.App), Endpoint: Normalize(req.Endpoint),
		Attributes: m.Attributes[:0], Usage: m.Usage[:0], Limits: m.Limits[:0], Unlimited: m.Unlimited[:0],
		attributes: m.attributes[:0], segments: m.segments[:0], candidates: m.candidates, weights: m.weights[:0],
		addends: m.addends[:0], formulas: m.formulas[:0], priced: m.priced[:0],
	}
	m.fields = [...]string{m.Tenant, m.App, m.Endpoint, strings.ToUpper(req.Method), Normalize(req.Path)}
}

func (m *Match) readEndpoint(req *Request, p *Policy) {
	var e *endpoint
	if m.Endpoint != "" {
		e = p.endpoints[m.Endpoint]
	} else if req.Path != "" && len(p.endpoints) > 0 {
		m.segments = appendSegments(m.segments, req.Path)
		e = p.routes.find(m.fields[methodField], m.segments)
	}
	cost := int64(1)
	if e != nil {
		m.Endpoint, m.fields[endpointField], cost = e.name, e.name, e.cost
	}
	m.Risk = e.riskOf(m.fields[methodField])
	m.readUsage(req, cost)
}

func (m *Match) readBlanks(req *Request, p *Policy) {
	for _, name := range req.Blank {
		if f := field(slices.Index(fieldNames[:], name)); f != notAField && m.fields[f] == "" && (f != tenantField || p.allowUnmatched) {
			m.fields[f], m.blank[f] = BlankValue, true
		}
	}
}

func (m *Match) readUsage(req *Request, cost int64) {
	m.Usage = append(m.Usage, Amount{Requests, cost})
	if len(req.Usage) == 0 {
		return
	}
	for meter, units := range req.Usage {
		if meter == Requests {
			m.Usage[0].Units = units
		} else {
			m.Usage = append(m.Usage, Amount{Normalize(meter), units})
		}
	}
	slices.SortFunc(m.Usage, func(a, b Amount) int { return strings.Compare(a.Meter, b.Meter) })
}

func (m *Match) readAttributes(req *Request, p *Policy, hasher *hasher) (err error) {
	if len(req.Attributes) == 0 {
		return nil
	}
	for name, value := range req.Attributes {
		if value == "" {
			continue
		}
		name, value = Normalize(name), Normalize(value)
		a := attribute{name: name, raw: value, shown: value, hashed: req.Hashed}
		private, kept := p.kept[name]
		if private && !a.hashed {
			if a.shown, err = hasher.hash(name, value); err != nil {
				return err
			}
			a.hashed = true
		}
		m.attributes = append(m.attributes, a)
		if kept {
			m.Attributes = append(m.Attributes, Attribute{name, a.shown})
		}
	}
	slices.SortFunc(m.Attributes, func(a, b Attribute) int { return strings.Compare(a.Key, b.Key) })
	return nil
}

// Given returns the method, the path and every attribute that the request had, with private values
// hashed. Unlike Attributes and Limits, it is the same whatever the tenant's plan or the running trial.
func (m *Match) Given() []Attribute {
	var given []Attribute
	for _, a := range m.attributes {
		given = append(given, Attribute{a.name, a.shown})
	}
	slices.SortFunc(given, func(a, b Attribute) int { return strings.Compare(a.Key, b.Key) })
	for _, f := range []field{methodField, pathField} {
		if m.fields[f] != "" {
			given = append(given, Attribute{fieldNames[f], m.fields[f]})
		}
	}
	return given
}

// lookUp returns the zero attribute for a key that the request lacks.
func (m *Match) lookUp(k *key) attribute {
	if k.field != notAField {
		return attribute{raw: m.fields[k.field], shown: m.fields[k.field]}
	}
	for i := range m.attributes {
		if m.attributes[i].name == k.name {
			return m.attributes[i]
		}
	}
	return attribute{}
}

func (m *Match) satisfies(conditions []condition) bool {
	for i := range conditions {
		c := &conditions[i]
		value := m.lookUp(&c.key).raw
		if (c.present || c.missing) && c.field != notAField && m.blank[c.field] {
			value = ""
		}
		if !c.holds(value) {
			return false
		}
	}
	return true
}

// apply adds the view's limits that apply to the request.
func (h *History) apply(m *Match, v *view, at Instant) error {
	for _, l := range v.segment.limits.matching(m) {
		if l.Unlimited {
			if m.hasKeys(l) {
				m.Unlimited = append(m.Unlimited, l)
			}
			continue
		}
		if err := h.applyLimit(m, v, l, at); err != nil {
			return err
		}
		if l.share != nil && m.Tenant != "" {
			if err := h.applyLimit(m, v, l.share, at); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *History) applyLimit(m *Match, v *view, l *Limit, at Instant) (err error) {
	m.Limits = append(m.Limits, Applied{})
	a := &m.Limits[len(m.Limits)-1]
	h.resolve(v, l, at, a)
	if l = a.Limit; !m.hasKeys(l) {
		m.Limits = m.Limits[:len(m.Limits)-1]
		return nil
	}
	if !l.Shared {
		a.Tenant = m.Tenant
	}
	a.Risk = max(l.Risk, m.Risk)
	if len(l.per) > 0 {
		if a.Subject, err = m.subject(l, h.hasher); err != nil {
			return err
		}
	}
	a.Credit = h.creditOf(v, a)
	h.controlsOf(a.Tenant).apply(a, at)
	return m.weigh(a)
}

func (m *Match) hasKeys(l *Limit) bool {
	for i := range l.per {
		if m.lookUp(&l.per[i]).raw == "" {
			return false
		}
	}
	return true
}

func (m *Match) subject(l *Limit, hasher *hasher) (_ string, err error) {
	subject := make([]byte, 0, 128)
	for i := range l.per {
		k := &l.per[i]
		a := m.lookUp(k)
		switch {
		case k.private && !a.hashed:
			// The limit is an older release's, in which the attribute was private.
			if a.shown, err = hasher.hash(k.name, a.raw); err != nil {
				return "", err
			}
		case k.field == pathField:
			// A subject reaches Redis and the log, and a raw path may hold a secret.
			a.shown = pathDigest(a.raw)
		}
		if i > 0 {
			subject = append(subject, ',')
		}
		subject = appendEscaped(append(appendEscaped(subject, k.name), '='), a.shown)
	}
	return string(subject), nil
}

func appendEscaped(to []byte, text string) []byte {
	const digits = "0123456789ABCDEF"
	for i := range len(text) {
		if c := text[i]; c == ',' || c == '=' || c == '%' {
			to = append(to, '%', digits[c>>4], digits[c&0xf])
		} else {
			to = append(to, c)
		}
	}
	return to
}

// DropReplaced applies `replaces` across the matches of one call's descriptors. A shadow limit
// replaces only shadow limits, since trying a limit out must not lift one that is enforced.
func DropReplaced(matches []*Match) {
	var replacing []*Limit
	for _, m := range matches {
		for i := range m.Limits {
			if l := m.Limits[i].Limit; len(l.Replaces) > 0 {
				replacing = append(replacing, l)
			}
		}
		for _, l := range m.Unlimited {
			if len(l.Replaces) > 0 {
				replacing = append(replacing, l)
			}
		}
	}
	if len(replacing) == 0 {
		return
	}
	for _, m := range matches {
		m.Limits = slices.DeleteFunc(m.Limits, func(a Applied) bool {
			l := a.Limit
			if l.Pool != nil {
				l = l.Pool
			}
			return slices.ContainsFunc(replacing, func(by *Limit) bool {
				return slices.Contains(by.Replaces, l.Name) && (by.Mode != Shadow || l.Mode == Shadow)
			})
		})
	}
}
