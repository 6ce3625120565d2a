package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"quotaledger/policy/internal/yamldoc"
)

// Finding is something that a valid policy very likely does not mean.
type Finding struct {
	// Blocks is set for an error, which must stop a release. Otherwise the finding is a warning.
	Blocks       bool
	File         string
	Line, Column int
	Message      string
}

// Severity returns "error" or "warning".
func (f Finding) Severity() string {
	if f.Blocks {
		return "error"
	}
	return "warning"
}

// String returns FILE:LINE:COLUMN: SEVERITY: MESSAGE.
func (f Finding) String() string {
	return fmt.Sprintf("%s:%d:%d: %s: %s", f.File, f.Line, f.Column, f.Severity(), f.Message)
}

type linter struct {
	*Policy
	findings []Finding
	// peers holds each layer's enforced limits by their `match`.
	peers map[*limitSet]map[string][]*Limit
	// costliest is the endpoint with the highest cost, or nil.
	costliest *endpoint
}

func (x *linter) report(blocks bool, at yamldoc.Position, format string, args ...any) {
	x.findings = append(x.findings, Finding{blocks, at.File, at.Line, at.Column, fmt.Sprintf(format, args...)})
}

func (x *linter) warn(at yamldoc.Position, format string, args ...any) {
	x.report(false, at, format, args...)
}

// Lint returns the policy's findings, in the file's order.
func (p *Policy) Lint() []Finding {
	x := &linter{Policy: p, findings: slices.Clone(p.doubtfulValues), peers: map[*limitSet]map[string][]*Limit{}}
	x.lintEndpoints()
	for _, name := range sortedKeys(p.meters) {
		x.lintMeter(p.meters[name])
	}
	x.lintBudgets()
	for _, layer := range p.layers() {
		for _, l := range layer.own {
			x.lintMatch(l)
			x.lintPeers(layer, l)
			x.lintScope(l)
			if l.Adjustable > 0 && l.Adjustable <= l.planned() && !l.TakesBudgets {
				x.warn(l.at, "the `adjustable` of limit %q raises nothing, since the limit already admits %s; an override may lower it without the key", l.Name, l.Format(l.Adjustable))
			}
			if !l.Shared && p.shared.find(l.Name) != nil {
				x.warn(l.at, "limit %q has the name of a shared limit, so headers and `denied_by` cannot tell them apart; rename one", l.Name)
			}
		}
	}
	for _, name := range sortedKeys(p.privateAt) {
		if used := sortedKeys(p.used); !p.used[name] {
			if hint := yamldoc.Suggest(name, slices.DeleteFunc(used, func(other string) bool { return p.kept[other] })); strings.Contains(hint, "did you mean") {
				x.warn(p.privateAt[name], "no limit uses the private attribute %q, while a like-named one is logged unhashed%s", name, hint)
			}
		}
	}
	// What is inherited, or read again for a date, is found more than once.
	seen := map[Finding]bool{}
	x.findings = slices.DeleteFunc(x.findings, func(f Finding) bool {
		repeated := seen[f]
		seen[f] = true
		return repeated
	})
	slices.SortStableFunc(x.findings, func(a, b Finding) int { return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column)) })
	return x.findings
}

// lintScope finds a limit whose scope does not do what its author is likely to expect of it.
func (x *linter) lintScope(l *Limit) {
	if len(x.Regions) < 2 || l.Unlimited {
		return
	}
	most := l.Units + l.BorrowMax + l.OverageMax
	bare := slices.IndexFunc(x.Regions, func(r Region) bool { return x.Regions.Share(r.Name).Of(most) == 0 })
	switch {
	case l.Scope == ScopeGlobal && most > 0 && bare >= 0:
		x.warn(l.at, "limit %q is too small to split: region %q opens with none of it; give it `scope: home`", l.Name, x.Regions[bare].Name)
	case l.Scope == ScopeRegion && l.Kind == Quota && (l.OveragePrice != nil || l.BorrowMax > 0):
		x.warn(l.at, "limit %q gives each region the whole quota, but a statement includes it once and counts the rest as borrowed or overage; give it `scope: global`", l.Name)
	}
}

func (l *Limit) condition(of field) *condition {
	if i := slices.IndexFunc(l.conditions, func(c condition) bool { return c.field == of }); i >= 0 {
		return &l.conditions[i]
	}
	return nil
}

// namedEndpoints returns the endpoints that a limit's match lists, and false if it may match others too.
func (l *Limit) namedEndpoints() ([]string, bool) {
	if c := l.condition(endpointField); c != nil && c.is != nil {
		return c.is.exact, c.is.onlyExact()
	}
	return nil, false
}

// lintMatch finds a limit that no call can match, or that denies every call to an endpoint.
func (x *linter) lintMatch(l *Limit) {
	for _, c := range l.conditions {
		var why string
		switch {
		case c.missing && c.is != nil:
			why = "must have a value, and must be absent"
		case c.missing && slices.Contains(l.Per, c.name):
			why = "is a `per` key, and must be absent"
		case c.missing && c.field == tenantField && !l.Shared:
			why = "must be absent, but a plan's limits apply only to tenants"
		case c.is != nil && c.is.onlyExact() && !slices.ContainsFunc(c.is.exact, c.holds):
			why = "has each of its values under `not` too"
		default:
			continue
		}
		x.report(true, l.at, "limit %q can never match: %q %s", l.Name, c.name, why)
	}
	names, only := l.namedEndpoints()
	costliest, method := x.costliest, l.condition(methodField)
	if len(l.conditions) > 0 || slices.ContainsFunc(l.per, func(k key) bool { return k.field == notAField }) {
		// Calls to the costliest endpoint may well lack what the limit asks for.
		costliest = nil
	}
	reachable := !only || method == nil
	for _, name := range names {
		e := x.endpoints[name]
		if e == nil && len(x.endpoints) > 0 {
			x.warn(l.at, "limit %q matches endpoint %q, which is not under `endpoints`, so no method and path lead to it%s",
				l.Name, name, x.suggestEndpoint(name))
		}
		if e != nil && (costliest == nil || e.cost > costliest.cost) {
			costliest = e
		}
		reachable = reachable || e == nil || len(e.routes) == 0 || slices.ContainsFunc(e.routes, func(r route) bool {
			return r.method == "" || method.holds(r.method) || r.method == "GET" && method.holds("HEAD")
		})
	}
	if !reachable {
		x.warn(l.at, "limit %q can never match by route: none of its endpoints has a method that it matches", l.Name)
	}
	if costliest != nil && l.denies() && l.weights != nil && l.Meter == Requests && l.Units > 0 && costliest.cost > l.atOnce() {
		x.warn(l.at, "limit %q admits at most %d at once, so it denies every call to endpoint %q, which costs %d", l.Name, l.atOnce(), costliest.name, costliest.cost)
	}
}

func (x *linter) suggestEndpoint(name string) string {
	// Each suggestion reads every endpoint's name, so none is made once there are many findings.
	const suggested = 20
	if len(x.findings) > suggested {
		return ""
	}
	return yamldoc.Suggest(name, sortedKeys(x.endpoints))
}

func (l *Limit) denies() bool { return l.Mode == Enforce && !l.Unlimited && !l.QuotaMode }

// takesCredit reports whether lasting grants can add to what the limit admits.
func (l *Limit) takesCredit() bool {
	return l.Kind == Quota && !l.Shared && l.Scope != ScopeLocal && l.Window != Minute && l.Window != Hour
}

// atOnce is the most units that a fresh account admits.
func (l *Limit) atOnce() int64 {
	if l.Kind == Rate {
		return l.Burst
	}
	return min(unbounded(l.Currency), l.Units+l.BorrowMax+l.OverageMax)
}

// lintPeers compares a limit with those that apply to every call that it does.
func (x *linter) lintPeers(set *limitSet, l *Limit) {
	if l.Unlimited {
		return
	}
	for _, wider := range x.widerThan(set, l) {
		switch {
		case slices.Contains(wider.Replaces, l.Name):
			x.warn(l.at, "limit %q never applies: limit %q replaces it in every call that it matches", l.Name, wider.Name)
		case !l.denies() || !wider.denies() || x.replaceable[wider.Name] || wider.Scope != l.Scope:
			continue
		case neverBinds(l, wider):
			x.warn(l.at, "limit %q (%s) can never bind: limit %q (%s) admits less", l.Name, l.amount(), wider.Name, wider.amount())
		case l.Kind == Rate && l.Meter == Requests && wider.Kind == Concurrency && l.Burst > wider.Units+int64(wider.Queue.Length):
			x.warn(l.at, "limit %q lets %d calls in at once, but limit %q behind it holds %d and queues %d; the rest of a burst is denied",
				l.Name, l.Burst, wider.Name, wider.Units, wider.Queue.Length)
		default:
			continue
		}
		return
	}
}

// widerThan returns the limits, other than shadow ones, that count every call that l does in one
// account: they have l's match or none, and no `per` key that l lacks.
func (x *linter) widerThan(set *limitSet, l *Limit) []*Limit {
	// The bound keeps the work linear where thousands of limits have one match.
	const mostPeers = 32
	var wider []*Limit
	for layer := set; layer != nil; layer = layer.parent {
		if x.peers[layer] == nil {
			x.peers[layer] = map[string][]*Limit{}
			for _, peer := range layer.own {
				if match := describeMatch(peer.conditions); peer.Mode != Shadow && len(x.peers[layer][match]) < mostPeers {
					x.peers[layer][match] = append(x.peers[layer][match], peer)
				}
			}
		}
		for _, match := range slices.Compact([]string{"", describeMatch(l.conditions)}) {
			for _, peer := range x.peers[layer][match] {
				finer := slices.ContainsFunc(peer.Per, func(key string) bool { return !slices.Contains(l.Per, key) })
				if peer != l && !finer && set.find(peer.Name) == peer {
					wider = append(wider, peer)
				}
			}
		}
	}
	return wider
}

// neverBinds reports whether wider, at its most generous, admits less than l does.
func neverBinds(l, wider *Limit) bool {
	if l.Meter != wider.Meter || (l.weights == nil) != (wider.weights == nil) {
		return false
	}
	// The policy does not have the numbers that credit and overrides will give them.
	if wider.takesCredit() || wider.Adjustable > 0 || l.Adjustable > 0 {
		return false
	}
	switch {
	case l.Kind == Concurrency || wider.Kind == Concurrency:
		return l.Kind == wider.Kind && wider.Units < l.Units
	case l.Kind == Quota && wider.Kind == Quota && l.Window == wider.Window:
		return wider.atOnce() < l.Units
	case l.Kind == Rate && l.Algorithm == Bucket && wider.Kind == Rate && wider.Algorithm == Bucket:
		slower := float64(wider.Units)/wider.Every.Seconds() < float64(l.Units)/l.Every.Seconds()
		return slower && wider.Burst <= l.Burst
	}
	_, longest := l.spanSeconds()
	shortest, _ := wider.spanSeconds()
	refill := wider.atOnce()
	if wider.Kind == Rate {
		refill = wider.Units
	}
	// A span of l may begin and end inside spans of wider. Floats are exact enough for a warning.
	spans := longest / shortest
	if wider.Algorithm != Bucket {
		spans++
	}
	room := l.Units
	if l.Kind == Rate {
		room = min(l.Units, l.Burst)
	}
	return float64(wider.atOnce())+spans*float64(refill) < float64(room)
}

// spanSeconds returns the least and the most that a limit's span lasts, given daylight saving and short months.
func (l *Limit) spanSeconds() (shortest, longest float64) {
	const hour, day = 3600, 24 * 3600
	if l.Kind == Rate {
		return l.Every.Seconds(), l.Every.Seconds()
	}
	span := map[WindowUnit][2]float64{
		Minute: {60, 60}, Hour: {hour, hour}, Daily: {day - hour, day + hour}, Week: {7*day - hour, 7*day + hour},
		Month: {28*day - hour, 31*day + hour}, Quarter: {89*day - hour, 92*day + hour}, Year: {365*day - hour, 366*day + hour},
		Lifetime: {float64(Forever) / 1e6, float64(Forever) / 1e6},
	}[l.Window]
	return span[0], span[1]
}
