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
	units := l.Format(l.Units)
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
	values["floor"], values["quota_mode"], values["metadata"] = l.countUnless(l.Floor, 0), unless(l.QuotaMode, false), string(l.Metadata)
	values["deny_when_spent"] = unless(l.DenyWhenSpent, false)
	if l.Exact {
		values["precision"] = "exact"
	}
	if l.Kind == Rate {
		values["burst"], values["algorithm"] = l.countUnless(l.Burst, l.Units), unless(l.Algorithm, Bucket)
	}
	if l.Kind == Concurrency && l.weights != nil {
		values["meter"] = l.Meter
	}
	if l.Currency != "" {
		values["meter"] = l.Meter + " in " + l.Currency
	}
	if l.Hold > 0 {
		values["hold"] = formatSpan(l.Hold)
	}
	if l.Queue.Length > 0 {
		values["queue"] = fmt.Sprintf("{length: %d, wait: %s}", l.Queue.Length, formatSpan(l.Queue.Wait))
	}
	var by string
	if l.TakesBudgets {
		by = "tenant"
	}
	values["adjustable"] = braced(setting{"max", l.countUnless(l.Adjustable, 0)}, setting{"by", by})
	if l.share != nil {
		values["max_share"] = l.Format(l.share.Units)
	}
	values["borrow"] = braced(setting{"max", l.countUnless(l.BorrowMax, 0)}, setting{"price", l.BorrowPrice.describe(l.Currency)})
	values["overage"] = braced(setting{"max", l.countUnless(l.OverageMax, unbounded(l.Currency))}, setting{"price", l.OveragePrice.describe(l.Currency)})
	if l.OveragePrice == nil && l.OverageMax == 0 {
		values["overage"] = ""
	} else if values["overage"] == "" {
		values["overage"] = "{}"
	}
	if l.BillExcess {
		values["excess"] = "bill"
	}
	values["alerts"] = unless(strings.ReplaceAll(fmt.Sprint(l.Alerts), " ", ", "), "[]")
	below := make([]string, len(l.AlertsBelow))
	for i, units := range l.AlertsBelow {
		below[i] = l.Format(units)
	}
	values["alerts_below"] = bracketed(below)
	if l.RolloverWindows > 0 {
		values["rollover"] = braced(setting{"max", l.countUnless(l.RolloverMax, MaxMoney)}, setting{"windows", strconv.Itoa(l.RolloverWindows)})
	}
}

func (l *Limit) countUnless(units, standard int64) string {
	return unless(l.Format(units), l.Format(standard))
}

// describe spells the price of units of a meter that counts in a currency, or else in none.
func (p *Price) describe(code string) string {
	if p == nil {
		return ""
	}
	orZero := func(amount *apd.Decimal) string {
		if amount.IsZero() {
			return "0"
		}
		return money(amount)
	}
	count := func(units, standard int64) string {
		return unless(formatCount(units, code), formatCount(standard, code))
	}
	switch {
	case p.Form == Package:
		return fmt.Sprintf("{package: {size: %s, amount: %s}}", formatCount(p.Per, code), orZero(p.Amount))
	case p.Form == PerUnit && p.Per == one(code):
		return orZero(p.Amount)
	case p.Form == PerUnit:
		return fmt.Sprintf("{amount: %s, per: %s}", orZero(p.Amount), formatCount(p.Per, code))
	}
	tiers := make([]string, len(p.Tiers))
	for i, t := range p.Tiers {
		tiers[i] = braced(
			setting{"up_to", count(t.UpTo, unbounded(code))}, setting{"unit", orZero(t.Unit)}, setting{"per", count(t.Per, one(code))}, setting{"flat", money(t.Flat)})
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
	if len(p.networks) > 0 {
		values = append(values, p.networks.describe())
	}
	if len(values) == 1 {
		return values[0]
	}
	return bracketed(values)
}

func (p *Plan) settings() []setting {
	return []setting{
		{"currency", p.Currency}, {"fee", money(p.Fee)}, {"minimum", money(p.Minimum)},
		{"headers", unless(p.Headers, HeadersExact)}, {"on_change", unless(p.onChange, keepWindows)},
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

// settings leaves out a money meter's terms, which may be thousands, and are compared one by one.
func (d *derivedMeter) settings() []setting {
	sum := setting{key: "sum"}
	if d.currency == "" {
		sum.value = describeSum(d.addends)
	}
	return []setting{{"currency", d.currency}, sum}
}

func describeSum(addends []*Addend) string {
	terms := make([]string, len(addends))
	for i, a := range addends {
		when := make([]setting, len(a.When))
		for j, r := range a.When {
			when[j] = setting{r.Meter, braced(setting{"above", unless(r.Least-1, -1)}, setting{"up_to", unless(r.Most, MaxAmount)})}
		}
		terms[i] = braced(setting{"meter", a.Meter}, setting{"less", bracketed(a.Less)}, setting{"match", describeMatch(a.conditions)},
			setting{"when", braced(when...)}, setting{"times", unless(a.Times, 1)})
	}
	slices.Sort(terms)
	return bracketed(terms)
}

// termSettings spells the terms of a money meter that have one name. There are several only if they overlap.
func termSettings(addends []*Addend) []setting {
	var prices, less []string
	for _, a := range addends {
		prices, less = append(prices, a.Price.describe("")), append(less, a.Less...)
	}
	slices.Sort(prices)
	slices.Sort(less)
	return []setting{{"less", bracketed(less)}, {"price", strings.Join(prices, " + ")}}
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
