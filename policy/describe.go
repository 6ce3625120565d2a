package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/apd/v3"
)

// setting is one key with its value spelled in one way, so that equal meanings give equal text.
// A default has the empty value.
type setting struct{ key, value string }

func unless[T comparable](value, standard T) string {
	if value == standard {
		return ""
	}
	return fmt.Sprint(value)
}

// braced spells settings as a mapping, and is empty if all have their defaults.
func braced(settings ...setting) string {
	var parts []string
	for _, s := range settings {
		if s.value != "" {
			parts = append(parts, s.key+": "+s.value)
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func bracketed(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return "[" + strings.Join(values, ", ") + "]"
}

// money spells an amount without trailing zeros, and is empty for zero.
func money(amount *apd.Decimal) string {
	reduced, _ := new(apd.Decimal).Reduce(amount)
	return unless(reduced.Text('f'), "0")
}

// amount spells a limit's number with its span, as in "200/second".
func (l *Limit) amount() string {
	units := strconv.FormatInt(l.Units, 10)
	switch l.Kind {
	case Rate:
		for _, name := range []string{"second", "minute", "hour", "day"} {
			if namedSpans[name] == l.Every {
				return units + "/" + name
			}
		}
		return units + "/" + formatSpan(l.Every)
	case Quota:
		return units + "/" + string(l.Window)
	default:
		return units
	}
}

// settings has an element for each of limitKeys, in that order.
func (l *Limit) settings() []setting {
	values := map[string]string{
		"match": describeMatch(l.conditions), "per": bracketed(l.Per), "replaces": bracketed(slices.Sorted(slices.Values(l.Replaces))),
		"unlimited": unless(l.Unlimited, false), "mode": unless(l.Mode, Enforce),
	}
	if !l.Unlimited {
		l.describeCounting(values)
	}
	settings := make([]setting, len(limitKeys))
	for i, key := range limitKeys {
		settings[i] = setting{key, values[key]}
	}
	return settings
}

func (l *Limit) describeCounting(values map[string]string) {
	values[string(l.Kind)] = l.amount()
	values["meter"], values["risk"], values["scope"] = unless(l.Meter, Requests), unless(l.Risk, Low), unless(l.Scope, ScopeGlobal)
	values["floor"], values["quota_mode"], values["metadata"] = unless(l.Floor, 0), unless(l.QuotaMode, false), string(l.Metadata)
	if l.Exact {
		values["precision"] = "exact"
	}
	if l.Kind == Rate {
		values["burst"], values["algorithm"] = unless(l.Burst, l.Units), unless(l.Algorithm, Bucket)
	}
	if l.Kind == Concurrency && l.weights != nil {
		values["meter"] = l.Meter
	}
	if l.Hold > 0 {
		values["hold"] = formatSpan(l.Hold)
	}
	if l.Queue.Length > 0 {
		values["queue"] = fmt.Sprintf("{length: %d, wait: %s}", l.Queue.Length, formatSpan(l.Queue.Wait))
	}
	if l.share != nil {
		values["max_share"] = strconv.FormatInt(l.share.Units, 10)
	}
	values["borrow"] = braced(setting{"max", unless(l.BorrowMax, 0)}, setting{"price", l.BorrowPrice.describe()})
	values["overage"] = braced(setting{"max", unless(l.OverageMax, Unbounded)}, setting{"price", l.OveragePrice.describe()})
	if l.OveragePrice == nil && l.OverageMax == 0 {
		values["overage"] = ""
	} else if values["overage"] == "" {
		values["overage"] = "{}"
	}
	if l.BillExcess {
		values["excess"] = "bill"
	}
	values["alerts"] = unless(strings.ReplaceAll(fmt.Sprint(l.Alerts), " ", ", "), "[]")
}

func (p *Price) describe() string {
	if p == nil {
		return ""
	}
	orZero := func(amount *apd.Decimal) string {
		if amount.IsZero() {
			return "0"
		}
		return money(amount)
	}
	switch {
	case p.Form == Package:
		return fmt.Sprintf("{package: {size: %d, amount: %s}}", p.Per, orZero(p.Amount))
	case p.Form == PerUnit && p.Per == 1:
		return orZero(p.Amount)
	case p.Form == PerUnit:
		return fmt.Sprintf("{amount: %s, per: %d}", orZero(p.Amount), p.Per)
	}
	tiers := make([]string, len(p.Tiers))
	for i, t := range p.Tiers {
		tiers[i] = braced(setting{"up_to", unless(t.UpTo, Unbounded)}, setting{"unit", orZero(t.Unit)}, setting{"per", unless(t.Per, 1)}, setting{"flat", money(t.Flat)})
	}
	basis := setting{key: "basis"}
	if p.BasisUsed {
		basis.value = "used"
	}
	return braced(setting{string(p.Form), bracketed(tiers)}, basis)
}

func describeMatch(conditions []condition) string {
	settings := make([]setting, len(conditions))
	for i, c := range conditions {
		present := setting{key: "present"}
		if c.missing || c.present && c.is == nil {
			present.value = strconv.FormatBool(c.present)
		}
		settings[i] = setting{c.name, c.is.describe()}
		if c.not != nil || present.value != "" {
			settings[i].value = braced(setting{"is", c.is.describe()}, setting{"not", c.not.describe()}, present)
		}
	}
	return braced(settings...)
}

var escapeGlob = strings.NewReplacer(`\`, `\\`, "*", `\*`).Replace

func (p *patterns) describe() string {
	if p == nil {
		return ""
	}
	var values []string
	for _, value := range p.exact {
		values = append(values, escapeGlob(value))
	}
	for _, g := range p.globs {
		parts := make([]string, len(g))
		for i, part := range g {
			parts[i] = escapeGlob(part)
		}
		values = append(values, strings.Join(parts, "*"))
	}
	slices.Sort(values)
	for i, value := range values {
		if strings.ContainsAny(value, `,:[]{}"*`) {
			values[i] = strconv.Quote(value)
		}
	}
	if len(values) == 1 {
		return values[0]
	}
	return bracketed(values)
}

func (p *Plan) settings() []setting {
	return []setting{
		{"currency", p.Currency}, {"fee", money(p.Fee)}, {"minimum", money(p.Minimum)},
		{"headers", unless(p.Headers, HeadersExact)}, {"on_change", unless(p.OnChange, Keep)},
		{"period", unless(p.Period, Month)}, {"negotiable.discount", unless(p.MaxDiscount, 0)},
	}
}

func (l listing) settings() []setting {
	return []setting{
		{"plan", l.Plan}, {"timezone", unless(l.Timezone, "UTC")}, {"billing_day", unless(max(1, l.BillingDay), 1)},
		{"status", unless(l.Status, Active)}, {"home", unless(l.Home, anyHome)},
	}
}

func (e *endpoint) settings() []setting {
	routes := make([]string, len(e.routes))
	for i, r := range e.routes {
		segments := slices.Clone(r.segments)
		for j, segment := range segments {
			if wildcard, ok := map[string]string{anySegment: "*", anyRest: "**"}[segment]; ok {
				segments[j] = wildcard
			}
		}
		routes[i] = strings.TrimSpace(r.method + " /" + strings.Join(segments, "/"))
	}
	slices.Sort(routes)
	risk := setting{key: "risk"}
	if e.riskNamed {
		risk.value = e.risk.String()
	}
	return []setting{{"route", strings.Join(routes, ", ")}, risk, {"cost", unless(e.cost, 1)}}
}

func meterSettings(sum []addend) []setting {
	terms := make([]string, len(sum))
	for i, a := range sum {
		terms[i] = braced(setting{"meter", a.meter}, setting{"match", describeMatch(a.conditions)}, setting{"times", unless(a.times, 1)})
	}
	slices.Sort(terms)
	return []setting{{"sum", bracketed(terms)}}
}

func (p *Policy) settings() []setting {
	var private, kept, regions []string
	for _, name := range sortedKeys(p.kept) {
		if p.kept[name] {
			private = append(private, name)
		} else if !p.used[name] {
			kept = append(kept, name)
		}
	}
	for _, region := range p.Regions {
		regions = append(regions, fmt.Sprintf("%s: {weight: %d}", region.Name, region.Weight))
	}
	unmatched := setting{key: "unmatched"}
	if p.allowUnmatched {
		unmatched.value = "allow"
	}
	return []setting{{"default_plan", p.DefaultPlan}, unmatched, {"private", bracketed(private)}, {"keep", bracketed(kept)}, {"regions", bracketed(regions)}}
}
